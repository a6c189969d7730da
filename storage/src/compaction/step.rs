//! How far compaction has come in a log, and its steps as the journal records them.

use bytes::{Buf, BufMut};

use crate::codec::{Decoded, get_list, put_list};
use crate::log_state::LogState;
use crate::segment::Summary;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cleaning {
    /// Counts the steps that have been recorded.
    pub serial: u64,
    /// No record below this has an earlier one with its key.
    pub clean_offset: i64,
    /// See [`crate::Log::purged_offset`].
    pub purged_offset: i64,
}

impl Cleaning {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.serial);
        out.put_i64(self.clean_offset);
        out.put_i64(self.purged_offset);
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        Ok(Self {
            serial: input.try_get_u64()?,
            clean_offset: input.try_get_i64()?,
            purged_offset: input.try_get_i64()?,
        })
    }
}

/// One segment takes the place of all from its own base offset to `last_base_offset`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Swap {
    pub summary: Summary,
    pub last_base_offset: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub cleaning: Cleaning,
    pub swap: Option<Swap>,
}

impl Step {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.cleaning.encode(&mut out);
        put_list(&mut out, self.swap.iter(), |out, swap| {
            swap.summary.encode(out);
            out.put_i64(swap.last_base_offset);
        });
        out
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let swap = |input: &mut &[u8]| {
            Ok(Swap {
                summary: Summary::decode(input)?,
                last_base_offset: input.try_get_i64()?,
            })
        };
        Ok(Self {
            cleaning: Cleaning::decode(input)?,
            swap: get_list::<_, Vec<_>>(input, swap)?.pop(),
        })
    }

    /// Applies it to a recorded state, unless that includes it.
    pub fn replay(self, log: &mut LogState) {
        if self.cleaning.serial <= log.facts.cleaning.serial {
            return;
        }
        log.facts.cleaning = self.cleaning;
        if let Some(swap) = self.swap {
            let (segments, base_offset) = (&mut log.segments, swap.summary.base_offset);
            let first = segments.partition_point(|it| it.base_offset < base_offset);
            let end = segments.partition_point(|it| it.base_offset <= swap.last_base_offset);
            segments.splice(first..end, [swap.summary]);
            log.facts.last_swap = Some((self.cleaning.serial, base_offset));
        }
    }
}
