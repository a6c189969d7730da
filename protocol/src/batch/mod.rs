//! Record batches (magic 2), which are the same bytes on the wire and in a segment.

mod builder;
mod header;
mod record;
mod rewrite;
mod scan;
mod validate;

pub use builder::Builder;
pub use header::{
    CHECKSUM_AT, CHECKSUM_FROM, HEADER_BYTES, Header, NO_TIMESTAMP, checksum_holds, split,
};
pub use record::{BatchError, Record, RecordHeaders, Records};
pub use rewrite::Rewriter;
pub use scan::{first_at_or_after, max_timestamp_from, records};
pub use validate::{CheckedBatch, Limits, RecordError, RecordFault, Rejection, Validator};
