//! A sketch's string holds `HYLL`, the encoding, three spare bytes, a cached count, and the body.

use super::register::{REGISTERS, Ranks, Register};
use super::{dense, estimate, sparse};
use crate::commands::{CommandError, Result};

const HEADER_BYTES: usize = 16;
const ENCODING_OFFSET: usize = 4;
/// The longest sparse sketch, including its header. This is Redis's default for
/// `hll-sparse-max-bytes`.
const SPARSE_BYTES_MAX: usize = 3000;

/// How the body of a sketch stores its registers. The discriminant is the byte in the header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SketchEncoding {
    Dense = 0,
    Sparse = 1,
}

/// A string with a valid header. A sparse body is checked only when it is read.
#[derive(Clone, Copy)]
pub struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    pub const EMPTY: Self = Self(b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7f\xff");

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        match (bytes, bytes.len().checked_sub(HEADER_BYTES)) {
            ([b'H', b'Y', b'L', b'L', 0, ..], Some(dense::BYTES))
            | ([b'H', b'Y', b'L', b'L', 1, ..], Some(_)) => Ok(Self(bytes)),
            _ => Err(CommandError::fixed(
                "WRONGTYPE Key is not a valid HyperLogLog string value.",
            )),
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn encoding(self) -> SketchEncoding {
        match self.0[ENCODING_OFFSET] {
            0 => SketchEncoding::Dense,
            _ => SketchEncoding::Sparse,
        }
    }

    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    /// Returns the estimated number of elements. Only a value that came from Redis has a cached
    /// count, whose sign bit marks it as stale.
    pub fn count(self) -> Result<i64> {
        let cache = self.0[..HEADER_BYTES].last_chunk().expect("it fits");
        Ok(match (i64::from_le_bytes(*cache), self.encoding()) {
            (cached @ 0.., _) => cached,
            (_, SketchEncoding::Dense) => estimate::of_quads(dense::quads(self.body())),
            (_, SketchEncoding::Sparse) => estimate::of_used(&sparse::decode(self.body())?),
        })
    }

    pub fn merge_into(self, ranks: &mut Ranks) -> Result {
        match self.encoding() {
            SketchEncoding::Dense => dense::merge(self.body(), ranks),
            SketchEncoding::Sparse => raise_all(ranks, &sparse::decode(self.body())?),
        }
        Ok(())
    }

    /// Returns a string with this sketch's header and a new body. The cached count is marked as
    /// stale.
    pub fn with_body(self, encoding: SketchEncoding, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.0[..HEADER_BYTES], body].concat();
        bytes[ENCODING_OFFSET] = encoding as u8;
        bytes[HEADER_BYTES - 1] |= 0x80;
        bytes
    }

    /// Returns a string with this sketch's header and the registers `used`, which must be in order.
    /// The result is sparse if it can be, and its cached count is marked as stale.
    pub fn with_registers(self, used: &[Register]) -> Vec<u8> {
        match sparse::encode(used) {
            Some(body) if HEADER_BYTES + body.len() <= SPARSE_BYTES_MAX => {
                self.with_body(SketchEncoding::Sparse, &body)
            }
            _ => {
                let mut ranks = [0; REGISTERS];
                raise_all(&mut ranks, used);
                self.with_body(SketchEncoding::Dense, &dense::pack(&ranks))
            }
        }
    }
}

fn raise_all(ranks: &mut Ranks, candidates: &[Register]) {
    for candidate in candidates {
        let rank = &mut ranks[usize::from(candidate.index)];
        *rank = candidate.rank.max(*rank);
    }
}
