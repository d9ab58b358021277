//! The list of a data directory's files. A file that is not listed holds nothing that counts.

use serde::{Deserialize, Serialize};

use super::sealed::Sealed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Random, and shared by all copies of one history.
    pub identity: [u8; 16],
    /// Oldest first, and never empty.
    pub generations: Vec<Generation>,
    pub shards: Vec<ShardFiles>,
}

impl Sealed for Manifest {
    const MAGIC: &[u8; 8] = b"RUVIOMAN";
    const NAME: &str = "manifest";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    /// The Unix millisecond in which it began.
    pub number: u64,
    /// For each shard, the last record that it shares with its parent.
    pub forks: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShardFiles {
    /// A witness: the log was synced at least up to this record.
    pub synced: u64,
    /// The segments hold every record after this one. Unless it is 0, a snapshot stands there.
    pub retained_after: u64,
    /// Oldest first.
    pub snapshots: Vec<SnapshotFile>,
    /// In log order. The sealed ones come first.
    pub segments: Vec<SegmentFile>,
}

/// A point between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The record before it; 0 at the beginning.
    pub sequence: u64,
    /// The CRC-32 of all records up to it, however they were framed.
    pub checksum: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub mark: Mark,
    /// The time of the record before the mark.
    pub time_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentFile {
    pub id: u64,
    /// The allocated length.
    pub len: u64,
    pub salt: u64,
    /// Set once the segment has ended and is synced.
    pub seal: Option<Seal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// The offset after the last frame. Whatever follows it is not part of the log.
    pub end: u64,
    pub last: Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub id: u64,
    pub len: u64,
    /// The size of its ops before compression.
    pub op_bytes: u64,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Segment,
    Snapshot,
    /// Bytes that were cut from a torn tail, kept for the operator.
    Torn,
    /// Still being written, or left by a crash.
    Temporary,
}

impl FileKind {
    pub fn name(self, id: u64) -> String {
        let extension = match self {
            Self::Segment => "wal",
            Self::Snapshot => "snap",
            Self::Torn => "torn",
            Self::Temporary => "tmp",
        };
        format!("{id:012}.{extension}")
    }

    pub fn parse(name: &str) -> Option<(Self, u64)> {
        let id = name
            .split_once('.')?
            .0
            .parse()
            .ok()
            .filter(|id| *id < 1 << 63)?;
        let kinds = [Self::Segment, Self::Snapshot, Self::Torn, Self::Temporary];
        Some((kinds.into_iter().find(|kind| kind.name(id) == name)?, id))
    }
}

/// What the running log knows and the manifest may not know yet.
#[derive(Clone, Default)]
pub struct Progress {
    pub synced: u64,
    pub seals: Vec<(u64, Seal)>,
}

impl ShardFiles {
    pub fn files(&self) -> impl Iterator<Item = (FileKind, u64)> {
        let segments = self
            .segments
            .iter()
            .map(|segment| (FileKind::Segment, segment.id));
        segments.chain(
            self.snapshots
                .iter()
                .map(|snapshot| (FileKind::Snapshot, snapshot.id)),
        )
    }

    /// The segments that may hold records after `sequence`.
    pub fn segments_after(&self, sequence: u64) -> impl Iterator<Item = &SegmentFile> {
        self.segments.iter().filter(move |segment| {
            segment
                .seal
                .is_none_or(|seal| seal.last.sequence > sequence)
        })
    }

    pub fn note(&mut self, progress: &Progress) {
        self.synced = self.synced.max(progress.synced);
        for (id, seal) in &progress.seals {
            if let Some(segment) = self.segments.iter_mut().find(|segment| segment.id == *id) {
                segment.seal = Some(*seal);
            }
        }
    }
}
