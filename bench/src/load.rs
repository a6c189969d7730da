//! The shape of a load: a named one, with any of its figures replaced.

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use klamm_protocol::codec::Codec;

/// Kafka's default for `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: usize = 100 * 1024 * 1024;
/// All batches are made before the run.
const MAX_KEYED_BYTES: usize = 1 << 30;
/// The ledger has an entry for each pair of a producer and a partition.
const MAX_STREAMS: usize = 10_000_000;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Name {
    /// 64 producers, 16 partitions; one record of 100 B a request
    Small,
    /// 50 producers, 1,000 partitions; one keyed record of 1 KiB for each of 20 partitions
    Keyed,
    /// 8 producers, 16 partitions; 15 records of 1 KiB for each of 4 partitions
    Batched,
    /// 8 producers, 16 partitions; 200 JSON records of 200 B, in lz4, for each of 4 partitions
    Lz4,
    /// 4 producers, 4 partitions; 512 records of 1 KiB for one partition
    Bulk,
    /// 1 producer with one request in flight, 1 partition; one record of 1 KiB
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Content {
    /// Bytes that do not compress
    Random,
    /// Events in JSON
    Json,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Changes to the load")]
pub struct Changes {
    #[arg(long, value_parser = count(10_000))]
    producers: Option<usize>,
    #[arg(long, value_parser = count(100_000))]
    partitions: Option<usize>,
    /// How many partitions get a batch in each request
    #[arg(long, value_parser = count(100_000))]
    batches_per_request: Option<usize>,
    #[arg(long, value_parser = count(1_000_000))]
    records_per_batch: Option<usize>,
    /// 0 for no key
    #[arg(long)]
    key_bytes: Option<u16>,
    /// Draw the keys from this many, as for a compacted topic
    #[arg(long, value_parser = count(100_000_000))]
    keys: Option<usize>,
    #[arg(long, value_parser = count(MAX_REQUEST_BYTES as u64))]
    value_bytes: Option<usize>,
    #[arg(long)]
    content: Option<Content>,
    #[arg(long, value_parser = codec())]
    codec: Option<Codec>,
    /// Requests in flight on each connection
    #[arg(long, value_parser = count(1000))]
    in_flight: Option<usize>,
}

/// Parses a number from 1 to `max`.
pub fn count(max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max)
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name)).try_map(|name| {
        Codec::ALL
            .into_iter()
            .find(|codec| codec.name() == name)
            .ok_or("no such codec")
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub producers: usize,
    pub partitions: usize,
    pub batches_per_request: usize,
    pub records_per_batch: usize,
    pub key_bytes: usize,
    pub keys: Option<usize>,
    pub value_bytes: usize,
    pub content: Content,
    pub codec: Codec,
    pub in_flight: usize,
}

impl Load {
    pub fn named(name: Name) -> Self {
        let plain =
            |producers, partitions, batches_per_request, records_per_batch, value_bytes| Self {
                producers,
                partitions,
                batches_per_request,
                records_per_batch,
                key_bytes: 0,
                keys: None,
                value_bytes,
                content: Content::Random,
                codec: Codec::None,
                in_flight: 5,
            };
        match name {
            Name::Small => plain(64, 16, 1, 1, 100),
            Name::Keyed => Self {
                key_bytes: 16,
                ..plain(50, 1000, 20, 1, 1024)
            },
            Name::Batched => plain(8, 16, 4, 15, 1024),
            Name::Lz4 => Self {
                content: Content::Json,
                codec: Codec::Lz4,
                ..plain(8, 16, 4, 200, 200)
            },
            Name::Bulk => plain(4, 4, 1, 512, 1024),
            Name::Single => Self {
                in_flight: 1,
                ..plain(1, 1, 1, 1, 1024)
            },
        }
    }

    pub fn with(self, changes: &Changes) -> Result<Self> {
        let partitions = changes.partitions.unwrap_or(self.partitions);
        let load = Self {
            producers: changes.producers.unwrap_or(self.producers),
            partitions,
            batches_per_request: changes
                .batches_per_request
                .unwrap_or(self.batches_per_request)
                .min(partitions),
            records_per_batch: changes.records_per_batch.unwrap_or(self.records_per_batch),
            key_bytes: changes.key_bytes.map_or(self.key_bytes, usize::from),
            keys: changes.keys,
            value_bytes: changes.value_bytes.unwrap_or(self.value_bytes),
            content: changes.content.unwrap_or(self.content),
            codec: changes.codec.unwrap_or(self.codec),
            in_flight: changes.in_flight.unwrap_or(self.in_flight),
        };
        ensure!(
            load.batch_content_bytes()
                .saturating_mul(load.batches_per_request)
                <= MAX_REQUEST_BYTES,
            "a request's keys and values may be at most {MAX_REQUEST_BYTES} bytes"
        );
        ensure!(
            load.producers * load.partitions <= MAX_STREAMS,
            "producers times partitions may be at most {MAX_STREAMS}"
        );
        if let Some(batches) = load.batches_for_keys() {
            ensure!(load.key_bytes > 0, "--keys needs --key-bytes");
            ensure!(
                batches.saturating_mul(load.batch_content_bytes()) <= MAX_KEYED_BYTES,
                "two records for each of the keys may take at most {MAX_KEYED_BYTES} bytes"
            );
        }
        Ok(load)
    }

    /// How many different batches hold two records for each key, on average.
    pub fn batches_for_keys(&self) -> Option<usize> {
        Some((2 * self.keys?).div_ceil(self.records_per_batch))
    }

    /// The bytes of one batch's keys and values.
    pub fn batch_content_bytes(&self) -> usize {
        self.records_per_batch * (self.key_bytes + self.value_bytes)
    }
}
