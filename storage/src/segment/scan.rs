//! Walks the batches of a segment while their checksums hold and their offsets continue.

use std::ops::ControlFlow;

use bytes::Bytes;
use klamm_protocol::batch::{HEADER_BYTES, Header, checksum_holds};
use klamm_runtime::Core;

use crate::error::Result;
use crate::options::{KIB, MIB};

/// No batch starts this high, so sums of offsets cannot overflow.
pub(crate) const MAX_OFFSET: i64 = i64::MAX / 2;

/// Reads start small, for a walk that ends soon, and double.
const FIRST_WINDOW_BYTES: u64 = 16 * KIB;
const MAX_WINDOW_BYTES: u64 = MIB;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub position: u64,
    /// Its base offset, if that is known. The checksum does not cover it.
    pub offset: Option<i64>,
}

/// Shows `visit` each good batch from `from` that ends by `limit`. Gives the place of the first
/// batch that is bad, does not fit, or at which `visit` broke off.
pub(crate) async fn scan(
    core: &Core,
    read: impl AsyncFn(u64, usize) -> Result<Bytes>,
    from: Place,
    limit: u64,
    mut visit: impl FnMut(&Header, &[u8]) -> ControlFlow<()>,
) -> Result<Place> {
    let mut place = from;
    let mut needed = HEADER_BYTES as u64;
    let mut window_bytes = FIRST_WINDOW_BYTES;
    while place.position + needed <= limit {
        let length = needed.max(window_bytes).min(limit - place.position);
        let window = read(place.position, length as usize).await?;
        if (window.len() as u64) < needed {
            break;
        }
        window_bytes = (2 * window_bytes).min(MAX_WINDOW_BYTES);
        let mut rest = &window[..];
        loop {
            needed = HEADER_BYTES as u64;
            if rest.len() < HEADER_BYTES {
                break;
            }
            let continues = |header: &Header| {
                (0..MAX_OFFSET).contains(&header.base_offset)
                    && place
                        .offset
                        .is_none_or(|offset| offset == header.base_offset)
            };
            let Some(header) = Header::parse(rest).filter(continues) else {
                return Ok(place);
            };
            needed = header.size_bytes as u64;
            let Some(batch) = rest.split_off(..header.size_bytes) else {
                break;
            };
            if !checksum_holds(batch) || visit(&header, batch).is_break() {
                return Ok(place);
            }
            place = Place {
                position: place.position + needed,
                offset: Some(header.last_offset() + 1),
            };
        }
        core.yield_if_needed().await;
    }
    Ok(place)
}
