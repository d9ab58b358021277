//! The string as a whole: `HYLL`, the form, three spare bytes, a cached count, and the body.

use super::{REGISTERS, Ranks, Register, dense, estimate, sparse};
use crate::commands::{CommandError, Result};

const HEADER_BYTES: usize = 16;
const FORM_AT: usize = 4;
/// With the header. This is Redis's default for `hll-sparse-max-bytes`.
const SPARSE_BYTES_MAX: usize = 3000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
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

    pub fn form(self) -> Form {
        match self.0[FORM_AT] {
            0 => Form::Dense,
            _ => Form::Sparse,
        }
    }

    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    /// Only a value that came from Redis has a cached count. The sign bit marks it as stale.
    pub fn count(self) -> Result<i64> {
        let cache = self.0[..HEADER_BYTES].last_chunk().expect("it fits");
        Ok(match (i64::from_le_bytes(*cache), self.form()) {
            (cached @ 0.., _) => cached,
            (_, Form::Dense) => estimate::of_quads(dense::quads(self.body())),
            (_, Form::Sparse) => estimate::of_used(&sparse::decode(self.body())?),
        })
    }

    pub fn merge_into(self, ranks: &mut Ranks) -> Result {
        match self.form() {
            Form::Dense => dense::merge(self.body(), ranks),
            Form::Sparse => raise_all(ranks, &sparse::decode(self.body())?),
        }
        Ok(())
    }

    /// A string with this header, its cached count marked as stale.
    pub fn with_body(self, form: Form, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.0[..HEADER_BYTES], body].concat();
        bytes[FORM_AT] = form as u8;
        bytes[HEADER_BYTES - 1] |= 0x80;
        bytes
    }

    /// The same from the registers that are in use, in order. It is sparse if it can be.
    pub fn with_registers(self, used: &[Register]) -> Vec<u8> {
        match sparse::encode(used) {
            Some(body) if HEADER_BYTES + body.len() <= SPARSE_BYTES_MAX => {
                self.with_body(Form::Sparse, &body)
            }
            _ => {
                let mut ranks = [0; REGISTERS];
                raise_all(&mut ranks, used);
                self.with_body(Form::Dense, &dense::pack(&ranks))
            }
        }
    }
}

fn raise_all(ranks: &mut Ranks, offers: &[Register]) {
    for offer in offers {
        let rank = &mut ranks[usize::from(offer.index)];
        *rank = offer.rank.max(*rank);
    }
}
