//! These messages travel on a backup's link, one in each frame. Each request gets one response.

use serde::{Deserialize, Serialize};

use super::extent::{LogExtent, ShardExtent};
use crate::log::{FileKind, Manifest};
use crate::record::codec;

/// One request reads at most this many bytes.
pub const READ_BYTES_MAX: u64 = 4 << 20;

/// A file id names a segment or a snapshot, which the server's manifest must list.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileId {
    pub shard: usize,
    pub kind: FileKind,
    pub id: u64,
}

/// A request from the tool.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Asks for the listing. The server then keeps the listed log until the link's first `Report`.
    List,
    Measure(FileId),
    Read {
        file: FileId,
        offset: u64,
        len: u64,
    },
    /// Says how much of each shard's log the backup with this name has stored.
    Report {
        name: String,
        shards: Vec<ShardExtent>,
    },
}

impl Request {
    pub const BYTES_MAX: usize = 4 << 10;
}

/// A response from the server.
#[derive(Serialize, Deserialize)]
pub enum Response<'a> {
    Listing(Listing),
    Lengths(FileLengths),
    Bytes(#[serde(serialize_with = "codec::bytes")] &'a [u8]),
    Done,
    /// The server's disk has failed with this error number, as for a listed file that is missing.
    DiskError(i32),
    /// The request cannot be answered now, but a later run of the tool may succeed.
    Unavailable(String),
}

/// A listing is the server's manifest, which lists all records of the extent.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub manifest: Manifest,
    pub extent: LogExtent,
}

/// The lengths of a file, as `DiskFile` gives them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileLengths {
    pub len: u64,
    pub written_len: u64,
}
