//! `klamm check`: says what `serve` would make of the same settings. It touches no data.

use std::io::{self, Write};

use anyhow::{Result, bail};
use klamm_settings::Verdict;

use super::sources::Sources;

pub fn run(sources: &Sources) -> Result<()> {
    let (findings, plan) = sources.review()?;
    let mut out = io::stdout().lock();
    for finding in &findings {
        let word = match finding.verdict {
            Verdict::Used => "used",
            Verdict::Weakens(_) => "WEAKENS",
            Verdict::Ignored(_) | Verdict::Unknown(_) | Verdict::Replaced(_) => "ignored",
            Verdict::Refused(_) => "REFUSED",
        };
        writeln!(out, "{word:<7} {finding}")?;
    }
    let Some(plan) = plan else {
        bail!("a node would not start with these settings");
    };
    writeln!(out, "A node would start with {}.", plan.placement)?;
    let weakened = (findings.iter()).any(|finding| matches!(finding.verdict, Verdict::Weakens(_)));
    let durability = match weakened {
        true => "The settings marked WEAKENS are used, and put acknowledged records at risk.",
        false => "No setting here weakens durability.",
    };
    Ok(writeln!(out, "{durability}")?)
}
