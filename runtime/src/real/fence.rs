//! Keeps a killed process's last writes from landing on top of its successor's.
//!
//! The kernel ends a process, and frees its lock on the directory, without waiting for the direct
//! writes that it gave to io_uring. Each of those does keep its open file alive, and with it any
//! lock on that file. So a direct writer marks its file with a lock on one byte far past the end,
//! which byte naming the process, and opening a file waits until no other process's mark is left.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use super::system;

const MARKS: Range<i64> = 1 << 61..1 << 62;
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

static OWN_MARK: LazyLock<i64> = LazyLock::new(|| MARKS.start + (system::random() >> 3) as i64);

/// Blocks. A file system without locks goes without this protection.
pub(super) fn enter(file: &fs::File, writes_directly: bool) -> io::Result<()> {
    wait_for_others(file, PATIENCE)?;
    if writes_directly && let Err(error) = system::share_lock(file, *OWN_MARK..*OWN_MARK + 1) {
        tracing::debug!("cannot mark a file as being written: {error}");
    }
    Ok(())
}

fn wait_for_others(file: &fs::File, patience: Duration) -> io::Result<()> {
    let deadline = Instant::now() + patience;
    // Finding our own mark means that an earlier open has done the waiting.
    let is_foreign_mark = |start: i64| MARKS.contains(&start) && start != *OWN_MARK;
    while system::find_lock(file, MARKS).is_ok_and(|start| start.is_some_and(is_foreign_mark)) {
        if Instant::now() >= deadline {
            let message = "another process is still writing to the file";
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_process_is_waited_for() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = || fs::File::open(file.path()).unwrap();
        let is_free = || wait_for_others(&open(), Duration::ZERO).is_ok();

        let stranger = open();
        let other_mark = *OWN_MARK ^ 1;
        system::share_lock(&stranger, other_mark..other_mark + 1).unwrap();
        assert!(!is_free());
        drop(stranger);
        assert!(is_free());

        let writer = open();
        enter(&writer, true).unwrap();
        assert_eq!(system::find_lock(&open(), MARKS).unwrap(), Some(*OWN_MARK));
        assert!(is_free());
    }
}
