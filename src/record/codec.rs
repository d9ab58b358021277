//! The one bincode configuration that everything stored goes through.

use serde::{Deserialize, Serialize, Serializer};

use super::StreamEntry;

const CONFIG: bincode::config::Configuration = bincode::config::standard();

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

/// For a value that is known to fit. Says how many bytes it took.
#[inline]
pub fn encode_short(value: &impl Serialize, out: &mut [u8]) -> usize {
    bincode::serde::encode_into_slice(value, out, CONFIG).expect("the caller has made room")
}

/// Decodes a value from the front of `bytes`, and says how many of them it took.
#[inline]
pub fn decode_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, usize), DecodeError> {
    bincode::serde::borrow_decode_from_slice(bytes, CONFIG).map_err(DecodeError::new)
}

/// Decodes a value that takes up all of `bytes`.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match decode_prefix(bytes)? {
        (value, used) if used == bytes.len() => Ok(value),
        _ => Err(DecodeError::new("bytes are left over")),
    }
}

/// Walks values that stand back to back, giving each with its encoding. An error ends the walk.
#[inline]
pub fn sequence<'a, T: Deserialize<'a>>(
    mut bytes: &'a [u8],
) -> impl Iterator<Item = Result<(T, &'a [u8]), DecodeError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let all = std::mem::take(&mut bytes);
        Some(decode_prefix(all).map(|(value, used)| {
            bytes = &all[used..];
            (value, &all[..used])
        }))
    })
}

// serde writes a plain `&[u8]` byte by byte. The functions below give the same bytes in one copy.

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

pub fn bytes<S: Serializer>(value: &&[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(value)
}

pub fn byte_list<S: Serializer>(items: &[&[u8]], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(items.iter().map(|item| Bytes(item)))
}

pub fn byte_pairs<S: Serializer>(pairs: &[(&[u8], &[u8])], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(pairs.iter().map(|(a, b)| (Bytes(a), Bytes(b))))
}

pub fn stream_entries<S: Serializer>(entries: &[StreamEntry], to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Pairs<'a>(#[serde(serialize_with = "byte_pairs")] &'a [(&'a [u8], &'a [u8])]);

    to.collect_seq(entries.iter().map(|(id, pairs)| (id, Pairs(pairs))))
}

pub fn scored<S: Serializer>(members: &[(f64, &[u8])], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(members.iter().map(|(score, name)| (score, Bytes(name))))
}
