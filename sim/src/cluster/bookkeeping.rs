//! Damage to the files that describe a node's logs: journals, checkpoints and the metadata.
//!
//! The last write to a journal or to the metadata is spared, since damage there cannot be told
//! from a write that never finished.

use std::ops::Range;
use std::path::{Path, PathBuf};

use klamm_runtime::BLOCK_BYTES;

use super::fleet::{Fleet, tell};

/// The part of a write that a checksum covers however short it is.
const HEADER_BYTES: usize = 32;

impl Fleet<'_> {
    /// The node must be down.
    pub fn damage_bookkeeping(&self, id: i32) {
        let (cluster, random) = (self.cluster, &self.random);
        let disk = cluster.node(id).faults.machine.disk();
        let (ending, counted_as) = random.pick(&[
            (".journal", "journals damaged"),
            (".checkpoint", "checkpoints damaged"),
            ("metadata.wal", "metadata files damaged"),
        ]);
        let roots = cluster.mix.log_dirs.split(',').map(Path::new);
        let roots = roots.filter(|root| disk.exists(root));
        let paths = roots.flat_map(|root| disk.list(root).into_iter().map(|name| root.join(name)));
        let paths = paths.filter(|path| {
            let name = path.to_string_lossy();
            name.ends_with(ending) && !name.contains("unsynced")
        });
        let files = Vec::from_iter(paths.filter_map(|path| Some((disk.read(&path)?, path))));
        let mut targets: Vec<(&PathBuf, &[u8], Range<usize>)> = Vec::new();
        for (bytes, path) in &files {
            let ranges = match ending {
                ".journal" => finished_writes(bytes, 0, b"KLJ1", 4..12, Some(12..20)),
                ".checkpoint" => vec![0..bytes.len(); 1],
                _ => finished_writes(bytes, 4, b"KLMD", 8..16, None),
            };
            targets.extend(ranges.into_iter().map(|range| (path, &bytes[..], range)));
        }
        if targets.is_empty() {
            return;
        }
        let (path, bytes, range) = random.pick(&targets);
        cluster.judge.count(counted_as);
        cluster.had_disk_trouble.set(true);
        if ending != ".journal" && random.one_in(4) {
            tell!(self, "removing {path:?} at node{id}");
            return disk.remove(path);
        }
        let position = range.start + random.index(range.len());
        tell!(self, "flipping a bit at {position} of {path:?} at node{id}");
        let flipped = bytes[position] ^ 1 << random.index(8);
        disk.patch(path, position as u64, &[flipped]);
    }
}

/// The headers of the writes that another follows. Those of one run have the same bytes at `run`,
/// and where space is reused, a rising number at `sequence`.
fn finished_writes(
    file: &[u8],
    magic_at: usize,
    magic: &[u8; 4],
    run: Range<usize>,
    sequence: Option<Range<usize>>,
) -> Vec<Range<usize>> {
    let blocks = (0..).step_by(BLOCK_BYTES).zip(file.chunks(BLOCK_BYTES));
    let is_write =
        |block: &[u8]| block.len() >= HEADER_BYTES && block[magic_at..].starts_with(magic);
    let writes = Vec::from_iter(blocks.filter(|(_, block)| is_write(block)));
    let followed = writes.windows(2).filter(|pair| {
        let (one, next) = (pair[0].1, pair[1].1);
        one[run.clone()] == next[run.clone()]
            && (sequence.clone()).is_none_or(|at| one[at.clone()] < next[at])
    });
    Vec::from_iter(followed.map(|pair| pair[0].0..pair[0].0 + HEADER_BYTES))
}
