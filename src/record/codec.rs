//! Everything stored is encoded with the one bincode configuration that is defined here.

use serde::{Deserialize, Serialize, Serializer};

use super::limits::RECORD_BYTES_MAX;
use super::stream_entry::StreamEntry;

const CONFIG: bincode::config::Configuration = bincode::config::standard();
/// The most that `decode_owning` allocates. This is above the largest message, even with its
/// integers counted at their full width.
const CLAIMED_BYTES_MAX: usize = RECORD_BYTES_MAX + (256 << 20);
/// The largest integer that bincode writes as a single byte.
pub const ONE_BYTE_MAX: usize = 250;
// A larger integer is one of these bytes, followed by the integer at that width.
const U16_PREFIX: usize = 251;
const U32_PREFIX: usize = 252;
const U64_PREFIX: usize = 253;
/// The longest encoding of an integer: a prefix and a `u64`.
pub const INTEGER_BYTES_MAX: usize = 9;

/// `DecodeError` is the error for bytes that are not a valid encoding of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("contents that this version cannot decode ({0}); a newer Ruvio may have written them")]
pub struct DecodeError(Box<str>);

impl DecodeError {
    #[cold]
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}

#[inline]
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, CONFIG)
        .expect("stored types have known lengths, and a Vec takes every write");
}

/// Encodes a value that is known to fit into `out`, and returns how many bytes it took.
#[inline]
pub fn encode_short(value: &impl Serialize, out: &mut [u8]) -> usize {
    bincode::serde::encode_into_slice(value, out, CONFIG).expect("the caller has made room")
}

/// Decodes a value from the front of `bytes`, and also returns how many bytes it took.
#[inline]
pub fn decode_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, usize), DecodeError> {
    bincode::serde::borrow_decode_from_slice(bytes, CONFIG).map_err(DecodeError::new)
}

/// Decodes a value that takes up all of `bytes`.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    whole(decode_prefix(bytes)?, bytes)
}

/// Decodes a value that takes up all of `bytes` and may own a `String`. bincode allocates whatever
/// length the bytes claim for a `String`, so this limits the total. Ops own no strings, and use the
/// faster [`decode`].
pub fn decode_owning<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    let limited = CONFIG.with_limit::<CLAIMED_BYTES_MAX>();
    let decoded = bincode::serde::borrow_decode_from_slice(bytes, limited);
    whole(decoded.map_err(DecodeError::new)?, bytes)
}

#[inline]
fn whole<T>((value, used): (T, usize), bytes: &[u8]) -> Result<T, DecodeError> {
    if used == bytes.len() {
        Ok(value)
    } else {
        Err(DecodeError::new("bytes are left over"))
    }
}

/// Iterates over consecutive values, and yields each with its encoding. An error ends the
/// iteration.
///
/// `shortcut` takes a value off the front as bincode would, but several times as fast. Where it
/// fails, bincode decodes the value or reports the error.
#[inline]
pub fn sequence<'a, T: Deserialize<'a>>(
    mut bytes: &'a [u8],
    shortcut: impl Fn(&mut &'a [u8]) -> Option<T>,
) -> impl Iterator<Item = Result<(T, &'a [u8]), DecodeError>> {
    std::iter::from_fn(move || {
        let all = Some(bytes).filter(|all| !all.is_empty())?;
        if let Some(value) = shortcut(&mut bytes) {
            return Some(Ok((value, &all[..all.len() - bytes.len()])));
        }
        bytes = &[];
        Some(decode_prefix(all).map(|(value, used)| {
            bytes = &all[used..];
            (value, &all[..used])
        }))
    })
}

#[inline(always)]
pub(super) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    fn take<const LEN: usize>(bytes: &mut &[u8]) -> Option<[u8; LEN]> {
        bytes.split_off(..LEN)?.try_into().ok()
    }
    match usize::from(*bytes.split_off_first()?) {
        small @ ..=ONE_BYTE_MAX => Some(small as u64),
        U16_PREFIX => take(bytes).map(u16::from_le_bytes).map(u64::from),
        U32_PREFIX => take(bytes).map(u32::from_le_bytes).map(u64::from),
        U64_PREFIX => take(bytes).map(u64::from_le_bytes),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_number(bytes)?;
    bytes.split_off(..len as usize)
}

// serde writes a plain `&[u8]` byte by byte. The functions below produce the same bytes with one
// copy.

struct ByteSlice<'a>(&'a [u8]);

impl Serialize for ByteSlice<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

pub fn bytes<S: Serializer>(value: &&[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(value)
}

pub fn byte_list<S: Serializer>(items: &[&[u8]], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(items.iter().map(|item| ByteSlice(item)))
}

pub fn byte_pairs<S: Serializer>(pairs: &[(&[u8], &[u8])], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(pairs.iter().map(|(a, b)| (ByteSlice(a), ByteSlice(b))))
}

pub fn stream_entries<S: Serializer>(entries: &[StreamEntry], to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Pairs<'a>(#[serde(serialize_with = "byte_pairs")] &'a [(&'a [u8], &'a [u8])]);

    to.collect_seq(entries.iter().map(|(id, pairs)| (id, Pairs(pairs))))
}

pub fn scored<S: Serializer>(members: &[(f64, &[u8])], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(members.iter().map(|(score, name)| (score, ByteSlice(name))))
}
