//! The messages on a link, which follow the reply to `RUVIO FOLLOW`.

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::log::{Lineage, LogPoint};
use crate::record::{RECORD_BYTES_MAX, codec};

/// The body's length, its checksum, and the checksum of those two.
const HEADER_BYTES: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub lineage: Lineage,
    pub shard: usize,
    pub databases: usize,
    pub is_primary: bool,
    /// Where its shard 0 serves clients, if this port is only for replicas.
    pub client_address: Option<Endpoint>,
    pub retained_after: u64,
    pub synced: u64,
}

#[derive(Serialize, Deserialize)]
pub enum ToReplica<'a> {
    Greeting(Greeting),
    /// The log follows.
    Accepted,
    /// The log does not pass through the replica's mark.
    Diverged,
    Refused(String),
    /// Whole records, or none as a sign of life.
    Records {
        #[serde(serialize_with = "codec::bytes")]
        records: &'a [u8],
        committed: u64,
    },
    /// Or none as a sign of life.
    SnapshotPiece(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    /// If no bytes came before it, the log is whole and there is no need for a snapshot.
    SnapshotEnd,
}

impl ToReplica<'_> {
    pub const BYTES_MAX: usize = RECORD_BYTES_MAX + (16 << 20);
}

#[derive(Serialize, Deserialize)]
pub enum ToPrimary {
    /// `address` is where the replica's shard serves clients.
    Log {
        after: LogPoint,
        address: Endpoint,
    },
    Snapshot {
        at_least: u64,
        address: Endpoint,
    },
    /// The replica has this newer generation of the same history.
    Outranked(u64),
    /// Its last record on disk.
    Synced(u64),
}

impl ToPrimary {
    pub const BYTES_MAX: usize = 1024;
}

pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    codec::encode(message, &mut bytes);
    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[4..8].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let checksum = crc32fast::hash(&header[..8]);
    header[8..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Takes the first frame's body off `input`, if all of it is there.
pub fn unframe(input: &mut BytesMut, bytes_max: usize) -> Result<Option<BytesMut>, String> {
    let Some(mut header) = input.get(..HEADER_BYTES) else {
        return Ok(None);
    };
    let expected = crc32fast::hash(&header[..8]);
    let [len, checksum, own] = [(); 3].map(|()| header.get_u32_le());
    let len = len as usize;
    if own != expected || len > bytes_max {
        return Err("a frame on the link has a damaged header".into());
    }
    if input.len() < HEADER_BYTES + len {
        return Ok(None);
    }
    input.advance(HEADER_BYTES);
    let body = input.split_to(len);
    match crc32fast::hash(&body) == checksum {
        true => Ok(Some(body)),
        false => Err("a frame on the link is damaged".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_comes_whole_and_any_flipped_bit_is_noticed() {
        let bytes = frame(&ToReplica::SnapshotPiece(b"some bytes"));
        let take = |bytes: &[u8]| unframe(&mut bytes.into(), 100);
        assert_eq!(take(&bytes).unwrap().unwrap(), bytes[HEADER_BYTES..]);
        assert!((0..bytes.len()).all(|len| take(&bytes[..len]) == Ok(None)));
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(take(&flipped).is_err());
        }
        assert!(unframe(&mut bytes[..].into(), 5).is_err());
    }
}
