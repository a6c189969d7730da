//! `klamm serve`: runs a node until a signal stops it.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use klamm::node::{self, Resources};
use klamm_runtime::process::{self, StopSignals};
use klamm_runtime::{CoreOptions, oneshot};
use klamm_settings::{Finding, Verdict};

use super::sources::{Plan, Sources};

pub fn run(sources: &Sources) -> Result<()> {
    let (findings, plan) = sources.accept()?;
    let signals = StopSignals::block().context("cannot take over SIGTERM")?;
    log_findings(&findings);
    let host = plan.start_host()?;
    let Plan {
        settings,
        placement,
    } = plan;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(
        "Klamm {version} starts on the {} back end with {placement}",
        host.name()
    );

    let memory_bytes = process::memory_limit_bytes().context("cannot learn the memory limit")?;
    let open_files =
        process::raise_open_file_limit().context("cannot raise the limit on open files")?;
    let resources = Resources::new(&settings, placement.shard_cpus, memory_bytes, open_files);
    let stop = watch(signals)?;
    let options = CoreOptions {
        name: "klamm-control".to_owned(),
        cpu: placement.control_cpu,
    };
    let served = host.clone().block_on(options, move |core| {
        node::run(host, core, Arc::new(settings), resources, |_| {}, stop)
    });
    Ok(served.context("cannot start the control core")??)
}

/// Resolves at the first signal. Later ones stay blocked, so they cannot cut a clean stop short.
fn watch(signals: StopSignals) -> Result<impl Future<Output = ()> + Send> {
    let (sender, signal) = oneshot::channel();
    let watcher = thread::Builder::new().name("klamm-signals".to_owned());
    let spawned = watcher.spawn(move || {
        let name = signals.wait().expect("the set holds only valid signals");
        tracing::info!("stopping on {name}");
        sender.send(());
    });
    spawned.context("cannot start a thread")?;
    Ok(async move {
        signal.await;
    })
}

fn log_findings(findings: &[Finding]) {
    let mut ignored = Vec::new();
    for finding in findings {
        match finding.verdict {
            Verdict::Weakens(_) => tracing::warn!("weaker durability with {finding}"),
            Verdict::Unknown(_) => tracing::warn!("ignored {finding}"),
            Verdict::Ignored(_) => ignored.push(finding.name.escape_debug().to_string()),
            Verdict::Used | Verdict::Replaced(_) | Verdict::Refused(_) => {}
        }
    }
    if !ignored.is_empty() {
        let names = ignored.join(", ");
        tracing::info!("ignored these settings (`klamm check` says why): {names}");
    }
}
