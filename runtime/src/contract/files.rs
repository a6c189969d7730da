//! Files and directories.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::{assert_fails, pattern};
use crate::{Advice, AlignedBuffer, BLOCK_BYTES, Core, Durability, File, OpenOptions};

pub async fn create(core: &Core, path: &Path, bytes: &[u8]) -> File {
    let file = core.open(path, OpenOptions::CREATE).await.unwrap();
    let parts = vec![Bytes::copy_from_slice(bytes)];
    file.write_at(0, parts, Durability::Unsynced).await.unwrap();
    file
}

pub async fn directories(core: &Core, directory: &Path) {
    let top = directory.join("top");
    let (inner, a, b) = (top.join("inner"), top.join("a"), top.join("b"));
    assert_fails(core.create_directory(&inner).await, ErrorKind::NotFound);
    assert_fails(core.list_directory(&top).await, ErrorKind::NotFound);
    core.create_directory(&top).await.unwrap();
    assert_fails(core.create_directory(&top).await, ErrorKind::AlreadyExists);
    core.create_directory(&inner).await.unwrap();
    assert_fails(core.open(&a, OpenOptions::READ).await, ErrorKind::NotFound);
    let replaced = create(core, &b, b"old").await;
    create(core, &a, b"newer").await;
    core.sync_directory(&top).await.unwrap();

    let entries = core.list_directory(&top).await.unwrap();
    let listed = entries.iter().map(|entry| {
        let length = (!entry.is_directory).then_some(entry.length);
        (entry.name.as_str(), length)
    });
    let expected = [("a", Some(5)), ("b", Some(3)), ("inner", None)];
    assert_eq!(listed.collect::<Vec<_>>(), expected);

    core.rename(&a, &b).await.unwrap();
    assert_fails(core.rename(&a, &b).await, ErrorKind::NotFound);
    assert_eq!(replaced.read_at(0, 9).await.unwrap(), "old");
    let moved = directory.join("moved");
    core.rename(&top, &moved).await.unwrap();
    let b = moved.join("b");
    let kept = core.open(&b, OpenOptions::CREATE).await.unwrap();
    let refused = core.remove_directory(&moved).await;
    assert_fails(refused, ErrorKind::DirectoryNotEmpty);
    core.remove_file(&b).await.unwrap();
    assert_fails(core.remove_file(&b).await, ErrorKind::NotFound);
    assert_eq!(kept.read_at(0, 9).await.unwrap(), "newer");
    let large = core.open(&b, OpenOptions::CREATE).await.unwrap();
    large.set_length(5 << 20).await.unwrap();
    core.discard_file(&b).await.unwrap();
    assert_fails(core.discard_file(&b).await, ErrorKind::NotFound);
    assert_eq!(large.length().await.unwrap(), 5 << 20);
    core.remove_directory(&moved.join("inner")).await.unwrap();
    core.remove_directory(&moved).await.unwrap();
    assert_eq!(core.list_directory(directory).await.unwrap(), []);
}

pub async fn writes_and_lengths(core: &Core, directory: &Path) {
    let path = directory.join("plain");
    let file = core.open(&path, OpenOptions::CREATE).await.unwrap();
    // More parts than one system call takes, and more bytes than one step of a read.
    let data = Bytes::from(pattern(1_500_000));
    let parts = data.chunks(500).map(|part| data.slice_ref(part));
    let parts = parts.chain([Bytes::new()]).collect();
    file.write_at(7, parts, Durability::Synchronous)
        .await
        .unwrap();
    let nothing = file.write_at(1 << 30, Vec::new(), Durability::Unsynced);
    nothing.await.unwrap();
    let end = 7 + data.len() as u64;
    assert_eq!(file.length().await.unwrap(), end);
    assert_eq!(file.read_at(0, 7).await.unwrap(), [0; 7][..]);

    let reader = core.open(&path, OpenOptions::READ).await.unwrap();
    for advice in [
        Advice::WriteBack(0..end),
        Advice::DropCache,
        Advice::NoReadAhead,
        Advice::DropCache,
        Advice::WillNeed(0..300_000),
    ] {
        file.advise(Advice::DropCache).await.unwrap();
        reader.advise(advice).await.unwrap();
        assert!(reader.read_at(7, data.len() + 100).await.unwrap() == data);
    }
    assert_eq!(reader.read_at(end + 1, 10).await.unwrap(), "");
    assert_eq!(reader.read_at(7, 0).await.unwrap(), "");
    let refused = reader.write_at(0, vec![data.slice(..1)], Durability::Unsynced);
    assert!(refused.await.is_err());

    file.set_length(10).await.unwrap();
    file.allocate(0, 4).await.unwrap();
    assert_eq!(reader.length().await.unwrap(), 10);
    file.allocate(8, 4).await.unwrap();
    file.sync().await.unwrap();
    assert_eq!(reader.read_at(7, 99).await.unwrap(), [1, 2, 3, 0, 0][..]);
}

/// Where direct I/O is refused, the same steps must work through the page cache.
pub async fn direct_files(core: &Core, directory: &Path) {
    let path = directory.join("direct");
    let (file, is_direct) = match core.open(&path, OpenOptions::CREATE.direct(true)).await {
        Ok(file) => (file, true),
        refused => {
            assert_fails(refused, ErrorKind::Unsupported);
            (core.open(&path, OpenOptions::CREATE).await.unwrap(), false)
        }
    };
    let data = pattern(1030 * BLOCK_BYTES);
    let blocks = data.chunks(BLOCK_BYTES).map(|block| {
        let mut buffer = AlignedBuffer::with_capacity(BLOCK_BYTES);
        buffer.append(block);
        buffer.share(0..BLOCK_BYTES)
    });
    let blocks: Vec<_> = blocks.collect();
    let written = file.write_at(0, blocks.clone(), Durability::Synchronous);
    written.await.unwrap();

    // The file now ends inside a block.
    let data = &data[..data.len() - 1000];
    file.set_length(data.len() as u64).await.unwrap();
    let cached = core.open(&path, OpenOptions::READ).await.unwrap();
    let end = data.len();
    for (start, length) in [
        (0, 4096),
        (1, 1),
        (4000, 200),
        (5, end),
        (end - 3, 9),
        (end + 1, 9),
    ] {
        let expected = &data[start.min(end)..end.min(start + length)];
        assert!(file.read_at(start as u64, length).await.unwrap() == expected);
        assert!(cached.read_at(start as u64, length).await.unwrap() == expected);
    }

    // A finished write replaces what the cache held.
    let second = blocks[1].clone();
    let written = file.write_at(0, vec![second.clone()], Durability::Unsynced);
    written.await.unwrap();
    assert!(cached.read_at(0, BLOCK_BYTES).await.unwrap() == second);

    let misplaced = file.write_at(512, vec![second], Durability::Unsynced);
    assert_eq!(misplaced.await.is_err(), is_direct);
}

pub async fn a_dropped_write_goes_on(core: &Core, directory: &Path) {
    let path = directory.join("dropped");
    let file = core.open(&path, OpenOptions::CREATE).await.unwrap();
    let data = pattern(30_000);
    let parts = data.chunks(10).map(Bytes::copy_from_slice).collect();
    file.write_at(0, parts, Durability::Synchronous)
        .now_or_never();
    drop(file);
    let file = core.open(&path, OpenOptions::READ).await.unwrap();
    while file.read_at(0, data.len()).await.unwrap() != data {
        core.sleep(Duration::from_millis(1)).await;
    }
}

pub async fn locks_exclude(core: &Core, directory: &Path) {
    let path = directory.join("lock");
    let lock = core.lock(&path).await.unwrap();
    assert_fails(core.lock(&path).await, ErrorKind::WouldBlock);
    drop(lock);
    core.lock(&path).await.unwrap();
}
