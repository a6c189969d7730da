//! The file from which a store's recovery starts: its logs, and where to replay its journals from.

use bytes::{Buf, BufMut};

use crate::codec::{Decoded, Envelope};
use crate::disk::Disk;
use crate::draft::Draft;
use crate::error::{Result, StorageError};
use crate::journal::{Cursor, ReplayStart};
use crate::log_state::LogState;
use crate::names::StoreFiles;

/// The version covers the journal that the checkpoint points into, too.
const ENVELOPE: Envelope = Envelope {
    magic: *b"KLAMMCKP",
    version: 2,
};

pub(crate) struct Checkpoint {
    /// `None` after a clean stop: the segments hold everything.
    pub replay: Option<ReplayStart>,
    pub logs: Vec<LogState>,
}

impl Checkpoint {
    pub async fn read(disk: &Disk, files: StoreFiles) -> Result<Self> {
        let path = disk.root.join(files.checkpoint());
        let contents = disk.read_file(&path).await?;
        let contents = contents.ok_or_else(|| StorageError::damaged(&path, "it is missing"))?;
        ENVELOPE.open(&path, &contents, Self::decode)
    }

    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let mut replay = None;
        if input.try_get_u8()? != 0 {
            replay = Some(ReplayStart {
                nonce: input.try_get_u64()?,
                cursors: [Cursor::decode(input)?, Cursor::decode(input)?],
            });
        }
        let mut logs = Vec::new();
        while !input.is_empty() {
            logs.push(LogState::decode(input)?);
        }
        Ok(Self { replay, logs })
    }

    /// The start of a checkpoint, to which the logs' encoded states are appended.
    pub fn begin(disk: &Disk, files: StoreFiles, replay: Option<ReplayStart>) -> Draft<'_> {
        let mut draft = Draft::new(disk, &files.checkpoint(), &ENVELOPE);
        let out = &mut draft.body;
        out.put_u8(replay.is_some().into());
        if let Some(replay) = replay {
            out.put_u64(replay.nonce);
            replay.cursors.iter().for_each(|cursor| cursor.encode(out));
        }
        draft
    }

    pub async fn write(&self, disk: &Disk, files: StoreFiles) -> Result<()> {
        let mut draft = Self::begin(disk, files, self.replay);
        for log in &self.logs {
            log.encode(&mut draft.body);
            draft.spill().await?;
        }
        draft.finish().await.map(drop)
    }
}
