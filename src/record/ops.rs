//! The ops of a record or a snapshot chunk are stored one after the other, each preceded by its
//! length.

use super::codec::{self, DecodeError, ONE_BYTE_MAX};
use super::{Cause, Envelope, Op};

/// `OpBuffer::clear` keeps at most this much memory.
const KEPT_CAPACITY_BYTES: usize = 1 << 20;

/// `OpBuffer` is a buffer of encoded ops.
#[derive(Default)]
pub struct OpBuffer(Vec<u8>);

impl OpBuffer {
    #[inline]
    pub fn push(&mut self, op: &Op) {
        let length_at = self.0.len();
        self.0.push(0);
        codec::encode(op, &mut self.0);
        let end = self.0.len();
        let length = end - length_at - 1;
        if length <= ONE_BYTE_MAX {
            self.0[length_at] = length as u8;
            return;
        }
        // The length needs more than the one byte left for it. It is encoded after the op, and then
        // moved in front of it.
        codec::encode(&length, &mut self.0);
        let mut prefix = [0; codec::INTEGER_BYTES_MAX];
        let prefix = &mut prefix[..self.0.len() - end];
        prefix.copy_from_slice(&self.0[end..]);
        let body_at = length_at + prefix.len();
        self.0.copy_within(length_at + 1..end, body_at);
        self.0[length_at..body_at].copy_from_slice(prefix);
        self.0.truncate(body_at + length);
    }

    pub fn push_raw(&mut self, op: RawOp) {
        self.0.extend_from_slice(op.with_length);
    }

    /// Adds an encoded op with its cause replaced. The cause is the op's first byte.
    pub fn push_with_cause(&mut self, op: RawOp, cause: Cause) {
        self.push_raw(op);
        let body_at = self.0.len() - op.body.len();
        codec::encode_short(&cause, &mut self.0[body_at..=body_at]);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the ops pushed since `len()` was `len`.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Empties the buffer, and frees the memory that an unusually large run of ops took.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(KEPT_CAPACITY_BYTES);
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    /// Splits the ops into runs of up to `bytes_max`. A larger op is a run of its own.
    pub fn runs(&self, bytes_max: usize) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        let mut lengths = self.since(0).map(|op| op.with_length.len()).peekable();
        std::iter::from_fn(move || {
            let mut len = lengths.next()?;
            while let Some(next) = lengths.next_if(|next| len + next <= bytes_max) {
                len += next;
            }
            rest.split_off(..len)
        })
    }

    /// Iterates over the ops pushed since `len()` was `len`.
    #[inline]
    pub fn since(&self, len: usize) -> impl Iterator<Item = RawOp<'_>> {
        ops(&self.0[len..]).map(|op| op.expect("the buffer holds whole ops"))
    }
}

/// `RawOp` is an op that is still encoded.
#[derive(Clone, Copy)]
pub struct RawOp<'a> {
    with_length: &'a [u8],
    body: &'a [u8],
}

impl<'a> RawOp<'a> {
    /// Returns the encoded op, including the length in front of it.
    pub fn bytes(&self) -> &'a [u8] {
        self.with_length
    }

    #[inline(always)]
    pub fn envelope(&self) -> Result<Envelope<'a>, DecodeError> {
        match Envelope::of_command(self.body) {
            Some(envelope) => Ok(envelope),
            None => self.any_envelope(),
        }
    }

    #[inline(never)]
    fn any_envelope(&self) -> Result<Envelope<'a>, DecodeError> {
        codec::decode_prefix(self.body).map(|(envelope, _)| envelope)
    }

    #[inline]
    pub fn decode(&self) -> Result<Op<'a>, DecodeError> {
        codec::decode(self.body)
    }
}

/// Iterates over the ops of a record or of a snapshot chunk.
#[inline]
pub fn ops(bytes: &[u8]) -> impl Iterator<Item = Result<RawOp<'_>, DecodeError>> {
    let items = codec::sequence(bytes, codec::take_bytes);
    items.map(|item| item.map(|(body, with_length)| RawOp { with_length, body }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Expiry, ShardEdit, StringEdit, encoded_records};

    #[test]
    fn ops_come_back_at_every_width_of_length() {
        for size in (235..260).chain(65_520..65_540) {
            let value = &vec![7; size];
            let expiry = Expiry::Never;
            let op = Op {
                cause: Cause::Command,
                db: 3,
                key: b"k",
                change: StringEdit::Set { value, expiry }.into(),
            };
            let mut buffer = OpBuffer::default();
            buffer.push(&op);
            buffer.push(&op);
            let read: Vec<_> = buffer.since(0).map(|raw| raw.decode().unwrap()).collect();
            assert_eq!(read, [op.clone(), op]);
        }
    }

    proptest::proptest! {
        #[test]
        fn the_shortcuts_read_what_bincode_reads(
            front in ([0..=5u8], [248..=255u8, 0..=255]),
            rest in proptest::collection::vec(0..=255u8, 0..300),
        ) {
            let bytes = [&front.0[..], &front.1, &rest].concat();
            if let Some(envelope) = Envelope::of_command(&bytes) {
                assert_eq!(envelope, codec::decode_prefix(&bytes).unwrap().0);
            }
            let walked = ops(&bytes).map(|op| op.ok().map(|op| (op.body, op.with_length)));
            assert!(walked.eq(codec::sequence(&bytes, |_| None).map(Result::ok)));
            let walked = encoded_records(&bytes[1..]).map(Result::ok);
            assert!(walked.eq(codec::sequence(&bytes[1..], |_| None).map(Result::ok)));
        }
    }

    #[test]
    fn the_envelope_tells_a_flush_from_a_write_to_the_empty_key() {
        let mut buffer = OpBuffer::default();

        for change in [
            ShardEdit::Flush.into(),
            StringEdit::Write {
                offset: 0,
                bytes: b"x",
            }
            .into(),
        ] {
            buffer.push(&Op {
                cause: Cause::Command,
                db: 0,
                key: b"",
                change,
            });
        }
        let wide = buffer
            .since(0)
            .map(|op| op.envelope().unwrap().is_shard_wide());
        assert_eq!(wide.collect::<Vec<_>>(), [true, false]);
    }
}
