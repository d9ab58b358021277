//! On disk the log is a series of frames. Each frame is a checksummed header and a body of records.

use super::position::LogPoint;

pub const HEADER_BYTES: usize = 32;
/// The largest body of a frame. A larger record spans several frames.
pub const BODY_BYTES_MAX: usize = 256 << 10;
/// The magic lets a search for frames skip most bytes without computing a checksum.
pub const MAGIC: [u8; 3] = *b"\xf7RF";

// These are the offsets of a header's fields. The header's own checksum is at offset 0.
pub const MAGIC_AT: usize = 4;
const KIND_AT: usize = 7;
const BODY_LEN_AT: usize = 8;
const RUNNING_CHECKSUM_AT: usize = 12;
const SEQUENCE_AT: usize = 16;
const SYNCED_AT: usize = 24;

/// `FrameKind` says what the body of a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// The body holds whole records, or the last piece of a large record. It is empty in a frame
    /// that only carries a synced position.
    Records = 1,
    /// The body holds a piece of a large record, which the next frame continues.
    Piece = 2,
    /// The body is ignored.
    Padding = 3,
}

/// `FrameHeader` holds the decoded header of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub body_len: u32,
    /// The last whole record and the running checksum, as of the end of this frame's body. The
    /// header's own checksum thereby covers the body.
    pub point: LogPoint,
    /// The *synced position*: the log was synced up to this record when the frame was written.
    /// Recovery uses it to tell corruption from a torn tail.
    pub synced_sequence: u64,
}

impl FrameHeader {
    pub fn encode(&self, salt: u64, offset: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[MAGIC_AT..KIND_AT].copy_from_slice(&MAGIC);
        bytes[KIND_AT] = self.kind as u8;
        bytes[BODY_LEN_AT..RUNNING_CHECKSUM_AT].copy_from_slice(&self.body_len.to_le_bytes());
        bytes[RUNNING_CHECKSUM_AT..SEQUENCE_AT].copy_from_slice(&self.point.checksum.to_le_bytes());
        bytes[SEQUENCE_AT..SYNCED_AT].copy_from_slice(&self.point.sequence.to_le_bytes());
        bytes[SYNCED_AT..].copy_from_slice(&self.synced_sequence.to_le_bytes());
        let checksum = checksum(&bytes, salt, offset);
        bytes[..MAGIC_AT].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Returns `None` unless `bytes` start with a header that was written at this `offset` of the
    /// segment with this `salt`.
    pub fn decode(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let u32_at = |at: usize| Some(u32::from_le_bytes(*bytes[at..].first_chunk()?));
        let u64_at = |at: usize| Some(u64::from_le_bytes(*bytes[at..].first_chunk()?));
        let kind = [FrameKind::Records, FrameKind::Piece, FrameKind::Padding]
            .into_iter()
            .find(|kind| *kind as u8 == bytes[KIND_AT])?;
        let body_len = u32_at(BODY_LEN_AT).filter(|len| *len as usize <= BODY_BYTES_MAX)?;
        let point = LogPoint {
            checksum: u32_at(RUNNING_CHECKSUM_AT)?,
            sequence: u64_at(SEQUENCE_AT)?,
        };
        let header = Self {
            kind,
            body_len,
            point,
            synced_sequence: u64_at(SYNCED_AT)?,
        };
        (u32_at(0)? == checksum(bytes, salt, offset)).then_some(header)
    }
}

/// Computes a header's own checksum. It covers the salt and the offset too, so that stale or
/// foreign bytes never pass for a frame.
fn checksum(header: &[u8; HEADER_BYTES], salt: u64, offset: u64) -> u32 {
    let mut covered = [0; 16 + HEADER_BYTES - MAGIC_AT];
    covered[..8].copy_from_slice(&salt.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&header[MAGIC_AT..]);
    crc32fast::hash(&covered)
}

/// Extends a running checksum with more record bytes.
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
            (salt, offset, sequence, checksum, synced_sequence) in any::<(u64, u32, u64, u32, u64)>(),
            body_len in 0..=BODY_BYTES_MAX as u32,
            kind in prop_oneof![Just(FrameKind::Records), Just(FrameKind::Piece), Just(FrameKind::Padding)],
            bit in 0..HEADER_BYTES * 8,
        ) {
            let offset = u64::from(offset);
            let header = FrameHeader { kind, body_len, point: LogPoint { sequence, checksum }, synced_sequence };
            let mut bytes = header.encode(salt, offset);
            prop_assert_eq!(FrameHeader::decode(&bytes, salt, offset), Some(header));
            prop_assert_eq!(FrameHeader::decode(&bytes, salt ^ 1, offset), None);
            prop_assert_eq!(FrameHeader::decode(&bytes, salt, offset + 1), None);
            bytes[bit / 8] ^= 1 << (bit % 8);
            prop_assert_eq!(FrameHeader::decode(&bytes, salt, offset), None);
        }
    }
}
