//! Variable-length integers. A reader takes its bytes off the front of the input, and gives
//! `None` for one that is cut or too long.

use bytes::BufMut;

/// The longest form of a 32-bit integer.
pub(crate) const MAX_32_BYTES: usize = 5;
const MAX_64_BYTES: usize = 10;

/// Nearly every integer in a batch takes one or two bytes, so those cases stay in line.
#[inline(always)]
fn take(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => take_long(input, max_bytes)?,
    };
    *input = rest;
    Some(value)
}

fn take_long(input: &[u8], max_bytes: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub(crate) fn take_u32(input: &mut &[u8]) -> Option<u32> {
    take(input, MAX_32_BYTES).map(|value| value as u32)
}

#[inline(always)]
pub(crate) fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take_u32(input).map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub(crate) fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take(input, MAX_64_BYTES).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub(crate) fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub(crate) fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

/// How many bytes [`put_signed`] writes.
pub(crate) fn signed_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_comes_back() {
        let edges =
            (0..63).flat_map(|bit| [1 << bit, (1 << bit) - 1, -(1 << bit), -(1 << bit) - 1]);
        for value in edges.chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            assert_eq!(bytes.len(), signed_bytes(value));
            let mut input = &bytes[..];
            assert_eq!(take_i64(&mut input), Some(value));
            assert!(input.is_empty());
            assert_eq!(take_i64(&mut &bytes[..bytes.len() - 1]), None);
            if let Ok(narrow) = i32::try_from(value) {
                assert_eq!(take_i32(&mut &bytes[..]), Some(narrow));
            }
        }
    }

    #[test]
    fn endless_integers_are_refused() {
        assert_eq!(take_i32(&mut &[0x80, 0x80, 0x80, 0x80, 0x80, 0][..]), None);
        assert_eq!(take_i64(&mut &[0xff; 20][..]), None);
    }
}
