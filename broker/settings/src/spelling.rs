//! Finds the setting that a wrong name was meant to be.

use std::fmt;

use crate::definition::Definition;

/// No setting's name comes near this length, and comparing costs time in proportion to it.
const MAX_NAME_BYTES: usize = 100;

pub(crate) struct Near {
    name: &'static str,
    /// So close that the writer surely meant it.
    pub is_slip: bool,
    cause: &'static str,
}

impl fmt::Display for Near {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "did you mean {}?{}", self.name, self.cause)
    }
}

pub(crate) fn nearest(wrong: &str, known: impl Iterator<Item = Definition>) -> Option<Near> {
    if wrong.len() > MAX_NAME_BYTES {
        return None;
    }
    let plain = wrong.trim().to_lowercase().replace(['_', '-'], ".");
    let (distance, name) = known
        .map(|definition| {
            (
                strsim::osa_distance(&plain, definition.name),
                definition.name,
            )
        })
        .min()?;
    let cause = match distance {
        0 if wrong.trim() == name => " (the name has spaces around it)",
        0 => " (names are in lower case, with dots between the words)",
        _ => "",
    };
    (distance <= name.len() / 3).then_some(Near {
        name,
        is_slip: distance <= 2,
        cause,
    })
}
