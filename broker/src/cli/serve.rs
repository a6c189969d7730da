//! `klamm serve`: runs a node until a signal stops it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use klamm::node::{self, Resources};
use klamm_runtime::process::{self, StopSignals};
use klamm_runtime::{CoreOptions, oneshot};
use klamm_settings::{Finding, Verdict};

use super::sources::{Plan, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// For `klamm cluster`: print a line when ready, and stop when standard input ends
    #[arg(long, hide = true)]
    supervised: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (findings, plan) = arguments.sources.accept()?;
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
    // Later signals stay blocked, so they cannot cut a clean stop short.
    let mut stops = vec![watch("klamm-signals", move || {
        let name = signals.wait().expect("the set holds only valid signals");
        tracing::info!("stopping on {name}");
    })?];
    let supervised = arguments.supervised;
    if supervised {
        stops.push(watch("klamm-input", || {
            drop(io::copy(&mut io::stdin(), &mut io::sink()));
            tracing::info!("stopping with `klamm cluster`");
        })?);
    }
    let stop = async { drop(select_all(stops).await) };
    let ready = move |_: &[SocketAddr]| {
        if supervised {
            // If the supervisor is gone, so is the input.
            let _ = writeln!(io::stdout(), "ready");
        }
    };
    let options = CoreOptions {
        name: "klamm-control".to_owned(),
        cpu: placement.control_cpu,
    };
    let served = host.clone().block_on(options, move |core| {
        node::run(host, core, Arc::new(settings), resources, ready, stop)
    });
    Ok(served.context("cannot start the control core")??)
}

/// Resolves when `wait`, which gets a thread of its own, has returned.
fn watch(name: &str, wait: impl FnOnce() + Send + 'static) -> Result<oneshot::Receiver<()>> {
    let (sender, ended) = oneshot::channel();
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(|| {
        wait();
        sender.send(());
    });
    spawned.context("cannot start a thread")?;
    Ok(ended)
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
