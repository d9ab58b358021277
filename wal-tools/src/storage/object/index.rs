//! An object ends with an index of its blocks. The index is a skippable frame, which `zstd -d`
//! ignores.

use std::ops::Range;

/// Every block but the last holds this many bytes of the plain file.
pub const BLOCK_BYTES: u64 = 256 << 10;
/// The trailer holds the plain length, the checksum of the index, and `MAGIC`.
pub const TRAILER_BYTES: u64 = 20;
pub const SKIPPABLE_FRAME_MAGIC: [u8; 4] = 0x184D_2A50_u32.to_le_bytes();
const MAGIC: &[u8; 8] = b"RUVIOBLK";
const FRAME_HEADER_BYTES: u64 = 8;
const ENTRY_BYTES: u64 = 8;

/// The index says where each block's zstd frame lies.
#[derive(Default)]
pub struct Index {
    pub plain_len: u64,
    /// The range and the CRC-32 of each frame.
    pub frames: Vec<(Range<u64>, u32)>,
}

impl Index {
    /// Adds the frame of the next block.
    pub fn push(&mut self, len: u32, checksum: u32) {
        let start = self.frames_len();
        self.frames.push((start..start + u64::from(len), checksum));
    }

    pub fn frames_len(&self) -> u64 {
        self.frames.last().map_or(0, |(range, _)| range.end)
    }

    pub fn encode(&self) -> Vec<u8> {
        let body_len = self.frames.len() as u64 * ENTRY_BYTES + TRAILER_BYTES;
        let mut bytes = [SKIPPABLE_FRAME_MAGIC, (body_len as u32).to_le_bytes()].concat();
        for (range, checksum) in &self.frames {
            bytes.extend(((range.end - range.start) as u32).to_le_bytes());
            bytes.extend(checksum.to_le_bytes());
        }
        bytes.extend(self.plain_len.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.extend(MAGIC);
        bytes
    }

    /// Returns the length of the index that ends with `trailer`.
    pub fn encoded_len(trailer: &[u8]) -> Option<u64> {
        let plain_len = u64::from_le_bytes(*trailer.strip_suffix(MAGIC)?.first_chunk()?);
        Some(FRAME_HEADER_BYTES + plain_len.div_ceil(BLOCK_BYTES) * ENTRY_BYTES + TRAILER_BYTES)
    }

    /// Decodes `encoded_len` bytes, unless they are damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (checked, checksum) = bytes.strip_suffix(MAGIC)?.split_last_chunk()?;
        if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let (entries, plain_len) = checked
            .get(FRAME_HEADER_BYTES as usize..)?
            .split_last_chunk()?;
        let mut index = Self {
            plain_len: u64::from_le_bytes(*plain_len),
            frames: Vec::new(),
        };
        for [len, checksum] in entries.as_chunks().0.as_chunks().0 {
            let len = u32::from_le_bytes(*len);
            if u64::from(len) > 2 * BLOCK_BYTES {
                return None;
            }
            index.push(len, u32::from_le_bytes(*checksum));
        }
        Some(index)
    }
}
