//! The header in front of each piece of the log on disk.

use super::LogPoint;

pub const HEADER_BYTES: usize = 32;
/// A larger record spans several frames.
pub const BODY_BYTES_MAX: usize = 256 << 10;
/// Lets a search for frames pass over most bytes without computing a checksum.
pub const MAGIC: [u8; 3] = *b"\xf7RF";
pub const MAGIC_AT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Whole records, the last piece of a large one, or nothing: a mere witness.
    Records = 1,
    /// A piece of a large record, which the next frame continues.
    Piece = 2,
    /// Its body is ignored.
    Padding = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub body_len: u32,
    /// The last whole record, and the running checksum, with this frame's body taken in. The
    /// header's own checksum thereby covers the body.
    pub point: LogPoint,
    /// The log was synced up to this record when the frame was written.
    pub witness: u64,
}

impl Header {
    pub fn encode(&self, salt: u64, offset: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[MAGIC_AT..7].copy_from_slice(&MAGIC);
        bytes[7] = self.kind as u8;
        bytes[8..12].copy_from_slice(&self.body_len.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.point.checksum.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.point.sequence.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.witness.to_le_bytes());
        let checksum = checksum(&bytes, salt, offset);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// `None` unless `bytes` start with a header that was written to this very place.
    pub fn decode(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let u32_at = |at: usize| Some(u32::from_le_bytes(*bytes[at..].first_chunk()?));
        let u64_at = |at: usize| Some(u64::from_le_bytes(*bytes[at..].first_chunk()?));
        let kind = [Kind::Records, Kind::Piece, Kind::Padding]
            .into_iter()
            .find(|kind| *kind as u8 == bytes[7])?;
        let body_len = u32_at(8).filter(|len| *len as usize <= BODY_BYTES_MAX)?;
        let point = LogPoint {
            checksum: u32_at(12)?,
            sequence: u64_at(16)?,
        };
        let header = Self {
            kind,
            body_len,
            point,
            witness: u64_at(24)?,
        };
        (u32_at(0)? == checksum(bytes, salt, offset)).then_some(header)
    }
}

fn checksum(header: &[u8; HEADER_BYTES], salt: u64, offset: u64) -> u32 {
    let mut covered = [0; 16 + HEADER_BYTES - 4];
    covered[..8].copy_from_slice(&salt.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&header[4..]);
    crc32fast::hash(&covered)
}

/// Takes more record bytes into a running checksum.
pub fn extend_checksum(checksum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(bytes);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_header_is_valid_only_unchanged_and_in_its_place(
            (salt, offset, sequence, checksum, witness) in any::<(u64, u32, u64, u32, u64)>(),
            body_len in 0..=BODY_BYTES_MAX as u32,
            kind in prop_oneof![Just(Kind::Records), Just(Kind::Piece), Just(Kind::Padding)],
            bit in 0..HEADER_BYTES * 8,
        ) {
            let offset = u64::from(offset);
            let header = Header { kind, body_len, point: LogPoint { sequence, checksum }, witness };
            let mut bytes = header.encode(salt, offset);
            prop_assert_eq!(Header::decode(&bytes, salt, offset), Some(header));
            prop_assert_eq!(Header::decode(&bytes, salt ^ 1, offset), None);
            prop_assert_eq!(Header::decode(&bytes, salt, offset + 1), None);
            bytes[bit / 8] ^= 1 << (bit % 8);
            prop_assert_eq!(Header::decode(&bytes, salt, offset), None);
        }
    }
}
