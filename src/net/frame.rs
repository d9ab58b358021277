//! A frame carries one message on a link between two servers. It is a header with checksums,
//! followed by the encoded message.

use bytes::{Buf, BytesMut};
use serde::Serialize;

use crate::record::{RECORD_BYTES_MAX, codec};

/// The largest body of a frame. It has room for the largest record and the records before it.
pub const FRAME_BYTES_MAX: usize = RECORD_BYTES_MAX + (16 << 20);
/// The header is three little-endian `u32`s: the body's length, the body's checksum, and the
/// checksum of those two.
const HEADER_BYTES: usize = 12;

/// Encodes `message` as one frame.
pub fn encode_frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    codec::encode(message, &mut bytes);
    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[4..8].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let checksum = crc32fast::hash(&header[..8]);
    header[8..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Takes the first frame off `input` and returns its body. Returns `None` if the frame is
/// incomplete.
pub fn decode_frame(input: &mut BytesMut, bytes_max: usize) -> Result<Option<BytesMut>, String> {
    let Some(mut header) = input.get(..HEADER_BYTES) else {
        return Ok(None);
    };
    let expected = crc32fast::hash(&header[..8]);
    let [len, checksum, header_checksum] = [(); 3].map(|()| header.get_u32_le());
    let len = len as usize;
    if header_checksum != expected || len > bytes_max {
        return Err("a frame on the link has a damaged header".into());
    }
    if input.len() < HEADER_BYTES + len {
        return Ok(None);
    }
    input.advance(HEADER_BYTES);
    let body = input.split_to(len);
    if crc32fast::hash(&body) != checksum {
        return Err("a frame on the link is damaged".into());
    }
    Ok(Some(body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_comes_whole_and_any_flipped_bit_is_noticed() {
        let bytes = encode_frame(&"some bytes");
        let take = |bytes: &[u8]| decode_frame(&mut bytes.into(), 100);
        assert_eq!(take(&bytes).unwrap().unwrap(), bytes[HEADER_BYTES..]);
        assert!((0..bytes.len()).all(|len| take(&bytes[..len]) == Ok(None)));
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(take(&flipped).is_err());
        }
        assert!(decode_frame(&mut bytes[..].into(), 5).is_err());
    }
}
