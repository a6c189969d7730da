//! Removes a large file a piece at a time.
//!
//! Under the `discard` mount option a device is busy for as long as it takes to free an extent, and
//! a journal's write waits behind it: 10 to 30 ms for 128 MiB. Between pieces that write gets its turn.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use super::system;

/// Blocks.
pub(super) fn discard(path: &Path) -> io::Result<()> {
    let (metadata, piece_bytes) = (fs::symlink_metadata(path)?, piece_bytes()?);
    let is_large = metadata.is_file() && metadata.len() > piece_bytes;
    let held = is_large.then(|| fs::File::options().write(true).open(path));
    fs::remove_file(path)?;
    // Closing it frees whatever is left.
    if let Some(Err(error)) = held.map(|file| shrink(&file?, piece_bytes)) {
        tracing::debug!("{path:?} is freed in one piece: {error}");
    }
    Ok(())
}

/// A huge page, which is the most that the page cache keeps together. Cutting through what it keeps
/// together would zero bytes that a socket has yet to send.
fn piece_bytes() -> io::Result<u64> {
    let page_bytes = system::page_bytes()?;
    Ok(page_bytes * (page_bytes / size_of::<u64>() as u64))
}

/// Leaves alone a file that has another name or another reader, in any process.
fn shrink(file: &fs::File, piece_bytes: u64) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.nlink() == 0 {
        system::require_sole_opener(file)?;
        for pieces in (1..metadata.len().div_ceil(piece_bytes)).rev() {
            file.set_len(pieces * piece_bytes)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_nobody_can_reach_is_cut() {
        let directory = tempfile::tempdir().unwrap();
        let (path, link) = (directory.path().join("a"), directory.path().join("b"));
        let file = fs::File::create(&path).unwrap();
        file.set_len(10_000).unwrap();
        let length_after_shrinking = || {
            drop(shrink(&file, 4096));
            file.metadata().unwrap().len()
        };
        fs::hard_link(&path, &link).unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!(length_after_shrinking(), 10_000);
        let reader = fs::File::open(&link).unwrap();
        fs::remove_file(&link).unwrap();
        assert_eq!(length_after_shrinking(), 10_000);
        drop(reader);
        assert_eq!(length_after_shrinking(), 4096);
    }
}
