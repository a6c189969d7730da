//! `klamm repair`: makes the log directories of a stopped node usable again after damage.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use klamm_runtime::{CoreOptions, process};
use klamm_storage::{LogDirectory, StoreOptions};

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
        let options = StoreOptions {
            // Equally durable, and it works on every file system.
            direct: false,
            ..StoreOptions::default()
        };
        let directory = path.clone();
        let repair = async move |core| LogDirectory::repair(&core, &directory, options).await;
        let mut out = io::stdout();
        match host.block_on(core, repair)? {
            Ok(lines) if lines.is_empty() => writeln!(out, "{path:?}: nothing is damaged")?,
            Ok(lines) => writeln!(out, "{}\n{path:?}: repaired", lines.join("\n"))?,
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
