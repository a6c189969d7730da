//! The records that a run sends, built once. Sending a batch costs only its 61-byte header,
//! however large the batch is.

use anyhow::Result;
use bytes::Bytes;
use fastrand::Rng;
use klamm_protocol::batch::{self, Builder, CHECKSUM_AT, CHECKSUM_FROM, HEADER_BYTES, Header};
use klamm_protocol::codec::Decompressor;

use crate::load::{Content, Load};

/// Batches differ, so that a broker's branch predictor can't learn one by heart, but together
/// they stay small enough for the sender's cache.
const MAX_VARIANTS: usize = 61;
const VARIANTS_BYTES: usize = 1024 * 1024;

pub struct Payloads {
    variants: Vec<Payload>,
}

impl Payloads {
    pub fn new(load: &Load) -> Self {
        let mut random = Rng::with_seed(1);
        let count = (VARIANTS_BYTES / load.batch_content_bytes()).clamp(1, MAX_VARIANTS);
        Self {
            variants: (0..load.batches_for_keys().unwrap_or(count))
                .map(|_| Payload::new(load, &mut random))
                .collect(),
        }
    }

    pub fn get(&self, number: usize) -> &Payload {
        &self.variants[number % self.variants.len()]
    }
}

pub struct Payload {
    batch: Bytes,
    header: Header,
    /// What follows the header.
    pub records: Bytes,
    checksum: ChecksumExtension,
}

impl Payload {
    fn new(load: &Load, random: &mut Rng) -> Self {
        let mut builder = Builder::new().codec(load.codec);
        for _ in 0..load.records_per_batch {
            let key = (load.key_bytes > 0).then(|| match load.keys {
                Some(keys) => random_bytes(
                    &mut Rng::with_seed(random.u64(..keys as u64)),
                    load.key_bytes,
                ),
                None => random_bytes(random, load.key_bytes),
            });
            let value = match load.content {
                Content::Random => random_bytes(random, load.value_bytes),
                Content::Json => json_event(random, load.value_bytes),
            };
            builder.push(0, key.as_deref(), Some(&value));
        }
        let batch = builder.finish();
        let header = Header::parse(&batch).expect("the builder writes a valid header");
        let records = batch.slice(HEADER_BYTES..);
        Self {
            batch,
            header,
            checksum: ChecksumExtension::over(&records),
            records,
        }
    }

    /// The header that makes these records a valid batch of this producer's.
    pub fn header(
        &self,
        producer: Identity,
        base_sequence: i32,
        now_ms: i64,
    ) -> [u8; HEADER_BYTES] {
        let header = Header {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence,
            base_timestamp: now_ms,
            max_timestamp: now_ms,
            ..self.header
        };
        let mut bytes = header.encode(0);
        let checksum = self
            .checksum
            .extend(crc32c::crc32c(&bytes[CHECKSUM_FROM..]));
        bytes[CHECKSUM_AT..CHECKSUM_FROM].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    /// Whether `batch` holds these keys and values, also if the broker compressed them anew.
    pub fn matches(&self, header: &Header, batch: &[u8]) -> Result<bool> {
        if header.record_count != self.header.record_count {
            return Ok(false);
        }
        if header.codec() == self.header.codec() && batch[HEADER_BYTES..] == self.records {
            return Ok(true);
        }
        let (mut for_sent, mut for_read) = (Decompressor::default(), Decompressor::default());
        for (sent, read) in
            batch::records(&self.batch, &mut for_sent)?.zip(batch::records(batch, &mut for_read)?)
        {
            let (sent, read) = (sent?, read?);
            if (sent.key, sent.value) != (read.key, read.value) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// What InitProducerId gave.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

/// Carries any CRC-32C on over some fixed bytes, in constant time. That is an affine function
/// of the CRC so far, so its values at zero and at each single bit determine it.
struct ChecksumExtension {
    at_zero: u32,
    change_by_bit: [u32; 32],
}

impl ChecksumExtension {
    fn over(bytes: &[u8]) -> Self {
        let at_zero = crc32c::crc32c(bytes);
        let change_by_bit =
            std::array::from_fn(|bit| crc32c::crc32c_append(1 << bit, bytes) ^ at_zero);
        Self {
            at_zero,
            change_by_bit,
        }
    }

    fn extend(&self, checksum: u32) -> u32 {
        (0..32).fold(self.at_zero, |sum, bit| {
            sum ^ (self.change_by_bit[bit] * (checksum >> bit & 1))
        })
    }
}

pub fn random_bytes(random: &mut Rng, size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    random.fill(&mut bytes);
    bytes
}

/// An event as a web shop might log it, cut or padded with words to exactly `size_bytes`.
fn json_event(random: &mut Rng, size_bytes: usize) -> Vec<u8> {
    const KINDS: [&str; 5] = ["view", "click", "search", "add_to_cart", "purchase"];
    const COUNTRIES: [&str; 6] = ["AT", "BR", "DE", "IN", "JP", "US"];
    const WORDS: [&str; 8] = [
        "red", "large", "cotton", "offer", "garden", "kitchen", "new", "gift",
    ];
    let mut text = format!(
        r#"{{"time":{},"event":"{}","user":{},"session":"{:016x}","page":"/products/{}","country":"{}","price":{}.{:02},"tags":""#,
        1_700_000_000_000 + random.u64(..10_000),
        KINDS[random.usize(..KINDS.len())],
        random.u32(..1_000_000),
        random.u64(..),
        random.u32(..5000),
        COUNTRIES[random.usize(..COUNTRIES.len())],
        random.u32(..200),
        random.u32(..100),
    );
    while text.len() < size_bytes {
        text.extend([WORDS[random.usize(..WORDS.len())], " "]);
    }
    text.truncate(size_bytes.saturating_sub(2));
    text.push_str("\"}");
    text.truncate(size_bytes);
    text.into_bytes()
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;
    use klamm_protocol::batch::{Limits, Validator};

    use super::*;
    use crate::load::Name;

    #[test]
    fn every_loads_batches_pass_validation_unchanged() {
        for &name in Name::value_variants() {
            let payload = Payload::new(&Load::named(name), &mut Rng::with_seed(1));
            for (sequence, now_ms) in [(0, 1), (i32::MAX, 1_700_000_000_123)] {
                let header = payload.header(Identity { id: 9000, epoch: 2 }, sequence, now_ms);
                let batch = Bytes::from([&header[..], &payload.records].concat());
                let checked =
                    Validator::default().validate(batch.clone(), 13, &Limits::default(), now_ms);
                assert!(checked.unwrap().bytes == batch, "{name:?}");
            }
        }
    }

    #[test]
    fn events_are_json_of_the_size_asked() {
        let event = json_event(&mut Rng::with_seed(1), 200);
        assert_eq!(event.len(), 200);
        assert!(
            serde_json::from_slice::<serde_json::Value>(&event)
                .unwrap()
                .is_object()
        );
        assert_eq!(json_event(&mut Rng::with_seed(1), 1).len(), 1);
    }
}
