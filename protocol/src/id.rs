//! Kafka's text form of a topic, cluster or directory id: 22 characters of URL-safe base64.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::NO_PAD;
use base64::engine::{DecodePaddingMode, GeneralPurpose};
use uuid::Uuid;

/// Reads all that Java's decoder reads: hand-made cluster ids often have stray trailing bits.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    NO_PAD
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn to_text(id: Uuid) -> String {
    BASE64.encode(id.as_bytes())
}

/// `None` unless `text` is the base64 of exactly 16 bytes.
pub fn from_text(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&BASE64.decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_is_kafkas() {
        assert_eq!(to_text(Uuid::from_u128(1)), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!(to_text(Uuid::max()), "_____________________w");
        assert_eq!(from_text("_____________________w"), Some(Uuid::max()));
        assert_eq!(from_text("_____________________z=="), Some(Uuid::max()));
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "AAAA",
            "AAAAAAAAAAAAAAAAAAAAAAAA",
            "AAAAAAAAAAAAAAAAAAAA/Q",
        ] {
            assert_eq!(from_text(text), None, "{text}");
        }
    }
}
