//! `klamm repair`: makes the log directories of a stopped node usable again after damage.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use klamm_runtime::{CoreOptions, process};
use klamm_storage::LogDirectory;

use super::sources::Sources;

pub fn run(sources: &Sources) -> Result<()> {
    let (_, plan) = sources.accept()?;
    process::raise_open_file_limit()?;
    let host = plan.start_host()?;
    let mut failures = 0;
    for path in &plan.settings.log_dirs {
        let core = CoreOptions {
            name: "klamm-repair".to_owned(),
            cpu: None,
        };
        let directory = path.clone();
        let (outcome, lines) = host.block_on(core, async move |core| {
            let mut lines = Vec::new();
            let outcome = LogDirectory::repair(&core, &directory, &mut lines).await;
            (outcome, lines)
        })?;
        let mut out = io::stdout();
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        match outcome {
            Ok(()) if lines.is_empty() => writeln!(out, "{path:?}: nothing is damaged")?,
            Ok(()) => writeln!(out, "{path:?}: repaired")?,
            // A dead disk must not keep the others from being repaired.
            Err(error) => {
                writeln!(io::stderr(), "{error}")?;
                failures += 1;
            }
        }
    }
    let total = plan.settings.log_dirs.len();
    ensure!(
        failures == 0,
        "could not repair {failures} of {total} log directories"
    );
    Ok(())
}
