//! The list of a data directory's files. A file that is not listed holds nothing that counts.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::layout::MANIFEST;
use super::metadata::MetadataBlock;
use super::{Disk, Result, StorageError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Random, and shared by all copies of one history.
    pub identity: [u8; 16],
    /// Oldest first, and never empty.
    pub generations: Vec<Generation>,
    pub shards: Vec<ShardFiles>,
}

impl MetadataBlock for Manifest {
    const MAGIC: &[u8; 8] = b"RUVIOMAN";
    const NAME: &str = "manifest";
}

impl Manifest {
    pub fn read(disk: &dyn Disk, root: &Path) -> Result<Self> {
        let path = root.join(MANIFEST);
        let manifest = Self::read_file(disk, &path)?;
        manifest.check(&path).map(|()| manifest)
    }

    /// Checks what the methods count on.
    pub fn check(&self, path: &Path) -> Result {
        let fits = |generation: &Generation| generation.forks.len() == self.shards.len();
        let has_base = |files: &ShardFiles| {
            files.oldest().point.sequence == files.retained_after
                && files
                    .snapshots
                    .is_sorted_by_key(|base| base.position.point.sequence)
        };
        match !self.generations.is_empty()
            && self.generations.iter().all(fits)
            && self.shards.iter().all(has_base)
        {
            true => Ok(()),
            false => Err(StorageError::damaged(path, 0, "it contradicts itself")),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generations.last().expect("it was checked").number
    }

    pub fn lineage(&self) -> Lineage {
        let (identity, generations) = (self.identity, self.generations.clone());
        Lineage {
            identity,
            generations,
        }
    }

    /// The same files as part of that history, if it has this number of shards.
    pub fn with_lineage(&self, lineage: &Lineage) -> Option<Self> {
        (lineage.shard_count() == Some(self.shards.len())).then(|| Self {
            identity: lineage.identity,
            generations: lineage.generations.clone(),
            shards: self.shards.clone(),
        })
    }

    /// The generation in which a record was written.
    pub fn generation_of(&self, shard: usize, sequence: u64) -> u64 {
        let mut generations = self.generations.iter();
        let writer = generations.rfind(|generation| generation.forks[shard] < sequence);
        writer.unwrap_or(&self.generations[0]).number
    }

    /// The last record of a generation that is still part of this history, if it is an ancestor.
    pub fn kept_of(&self, generation: u64, shard: usize) -> Option<u64> {
        let mut generations = self.generations.iter();
        generations.find(|ours| ours.number == generation)?;
        Some(generations.fold(u64::MAX, |kept, later| kept.min(later.forks[shard])))
    }

    /// The last record that the two histories can have in common.
    pub fn shared_with(&self, other: &Self, shard: usize) -> Option<u64> {
        let mut numbers = self.generations.iter().rev().map(|ours| ours.number);
        numbers
            .find_map(|number| {
                Some(
                    self.kept_of(number, shard)?
                        .min(other.kept_of(number, shard)?),
                )
            })
            .filter(|_| self.identity == other.identity)
    }

    /// Whether `path` is that of one of a shard's files.
    pub fn lists(&self, shard: usize, path: &Path) -> bool {
        let file = path
            .file_name()
            .and_then(|name| FileKind::parse(name.to_str()?));
        self.shards[shard]
            .files()
            .any(|listed| Some(listed) == file)
    }

    /// Starts a generation after the records `forks`, numbered above `floor` and its parent.
    pub fn fork(&mut self, forks: Vec<u64>, now_ms: u64, floor: u64) {
        let mut lineage = self.lineage();
        lineage.fork(forks, now_ms, floor);
        self.generations = lineage.generations;
    }
}

/// What tells one history from all others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub identity: [u8; 16],
    pub generations: Vec<Generation>,
}

impl Lineage {
    pub fn generation(&self) -> u64 {
        self.generations.last().map_or(0, |last| last.number)
    }

    /// `None` if it has no generation, or they disagree.
    pub fn shard_count(&self) -> Option<usize> {
        let mut counts = self.generations.iter().map(|it| it.forks.len());
        counts
            .next()
            .filter(|first| counts.all(|count| count == *first))
    }

    /// As [`Manifest::fork`].
    pub fn fork(&mut self, forks: Vec<u64>, now_ms: u64, floor: u64) {
        let number = now_ms.max(self.generation().max(floor).saturating_add(1));
        self.generations.push(Generation { number, forks });
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// The Unix millisecond in which it began.
    pub number: u64,
    /// For each shard, the last record that it shares with its parent.
    pub forks: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardFiles {
    /// A witness: the log was synced at least up to this record.
    pub synced: u64,
    /// The segments hold every record after this one. Unless it is 0, a snapshot stands there.
    pub retained_after: u64,
    /// Oldest first.
    pub snapshots: Vec<SnapshotFile>,
    /// In log order. The sealed ones come first.
    pub segments: Vec<SegmentFile>,
    /// The server stopped cleanly, so no record follows `synced`.
    pub is_closed: bool,
}

/// A point between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPoint {
    /// The record before it; 0 at the beginning.
    pub sequence: u64,
    /// The CRC-32 of all records up to it, however they were framed.
    pub checksum: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub point: LogPoint,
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
    pub seal: Option<FrameBoundary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameBoundary {
    /// The offset after the last frame. Whatever follows it is not part of the log.
    pub end: u64,
    pub last: LogPoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub id: u64,
    pub len: u64,
    /// The size of its ops before compression.
    pub op_bytes: u64,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Segment,
    Snapshot,
    /// Bytes that were cut from a torn tail, kept for the operator.
    Torn,
    /// Still being written, or left by a crash.
    Temporary,
    /// What a backup has in place of a manifest.
    Catalog,
}

impl FileKind {
    pub fn name(self, id: u64) -> String {
        let extension = match self {
            Self::Segment => "wal",
            Self::Snapshot => "snap",
            Self::Torn => "torn",
            Self::Temporary => "tmp",
            Self::Catalog => "catalog",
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
        let kinds = [
            Self::Segment,
            Self::Snapshot,
            Self::Torn,
            Self::Temporary,
            Self::Catalog,
        ];
        Some((kinds.into_iter().find(|kind| kind.name(id) == name)?, id))
    }
}

/// What the running log knows and the manifest may not know yet.
#[derive(Clone, Default)]
pub struct SyncProgress {
    pub synced: u64,
    pub seals: Vec<(u64, FrameBoundary)>,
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

    /// The size of all files, with their unused space.
    pub fn bytes(&self) -> u64 {
        let segments = self.segments.iter().map(|segment| segment.len);
        let snapshots = self.snapshots.iter().map(|snapshot| snapshot.len);
        segments.chain(snapshots).sum()
    }

    /// The last record that the newest snapshot holds, or 0 if there is none.
    pub fn compacted_through(&self) -> u64 {
        let newest = self.snapshots.last();
        newest.map_or(0, |snapshot| snapshot.position.point.sequence)
    }

    /// The size of the files that a recovery from the newest snapshot does not need.
    pub fn history_bytes(&self) -> u64 {
        let mut needed = self.clone();
        if let Some(newest) = needed.snapshots.len().checked_sub(1) {
            needed.drop_before_snapshot(newest);
        }
        self.bytes() - needed.bytes()
    }

    /// The segments that may hold records after `sequence`.
    pub fn segments_after(&self, sequence: u64) -> impl Iterator<Item = &SegmentFile> {
        self.segments.iter().filter(move |segment| {
            segment
                .seal
                .is_none_or(|seal| seal.last.sequence > sequence)
        })
    }

    /// Where the retained log starts.
    pub fn oldest(&self) -> Position {
        self.bases()
            .next()
            .flatten()
            .map_or(Position::default(), |base| base.position)
    }

    /// What the log can be replayed onto, oldest first. `None` is its very beginning.
    pub fn bases(&self) -> impl DoubleEndedIterator<Item = Option<SnapshotFile>> {
        let beginning = (self.retained_after == 0).then_some(None);
        beginning
            .into_iter()
            .chain(self.snapshots.iter().copied().map(Some))
    }

    /// Makes the snapshot at `index` the start of the retained log.
    pub fn drop_before_snapshot(&mut self, index: usize) {
        self.snapshots.drain(..index);
        self.retained_after = self.snapshots[0].position.point.sequence;
        // The last segment stays in any case: it says where the log stands.
        let kept = self.segments_after(self.retained_after).count().max(1);
        self.segments
            .drain(..self.segments.len().saturating_sub(kept));
    }

    pub fn note(&mut self, progress: &SyncProgress) {
        self.synced = self.synced.max(progress.synced);
        for (id, seal) in &progress.seals {
            if let Some(segment) = self.segments.iter_mut().find(|segment| segment.id == *id) {
                segment.seal = Some(*seal);
            }
        }
    }
}
