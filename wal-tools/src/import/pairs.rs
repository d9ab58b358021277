//! Hashes and stream entries both arrive as pairs of byte strings.

/// A field, a value or a member is a string of arbitrary bytes.
pub type Bytes = Vec<u8>;

/// The fields of a hash or a stream entry are listed with their values.
pub type Pairs = Vec<(Bytes, Bytes)>;

pub fn borrow_pair((field, value): &(Bytes, Bytes)) -> (&[u8], &[u8]) {
    (field, value)
}
