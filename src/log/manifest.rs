//! The manifest lists a data directory's files. A file that is not listed holds no part of the
//! data.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::layout::MANIFEST;
use super::metadata::MetadataBlock;
use super::{Disk, Result, StorageError};

/// The contents of the `MANIFEST` file: the directory's history, and each shard's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// A random value that all copies of one history share.
    pub identity: [u8; 16],
    /// The generations, oldest first. There is at least one.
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

    /// Checks the invariants that the other methods rely on.
    pub fn check(&self, path: &Path) -> Result {
        let fits = |generation: &Generation| generation.forks.len() == self.shards.len();
        let has_base = |files: &ShardFiles| {
            files.oldest().point.sequence == files.retained_after
                && files
                    .snapshots
                    .is_sorted_by_key(|base| base.position.point.sequence)
        };
        let is_consistent = !self.generations.is_empty()
            && self.generations.iter().all(fits)
            && self.shards.iter().all(has_base);
        if !is_consistent {
            return Err(StorageError::damaged(path, 0, "it contradicts itself"));
        }
        Ok(())
    }

    pub fn generation(&self) -> u64 {
        self.generations
            .last()
            .expect("a checked manifest has a generation")
            .number
    }

    pub fn lineage(&self) -> Lineage {
        Lineage {
            identity: self.identity,
            generations: self.generations.clone(),
        }
    }

    /// Returns a manifest of the same files as part of `lineage`, or `None` if the shard counts
    /// differ.
    pub fn with_lineage(&self, lineage: &Lineage) -> Option<Self> {
        (lineage.shard_count() == Some(self.shards.len())).then(|| Self {
            identity: lineage.identity,
            generations: lineage.generations.clone(),
            shards: self.shards.clone(),
        })
    }

    /// Returns the generation in which a record was written.
    pub fn generation_of(&self, shard: usize, sequence: u64) -> u64 {
        let mut generations = self.generations.iter();
        let writer = generations.rfind(|generation| generation.forks[shard] < sequence);
        writer.unwrap_or(&self.generations[0]).number
    }

    /// Returns the last record of `generation` that is still part of this history, or `None` if
    /// that generation is not in this history.
    pub fn kept_of(&self, generation: u64, shard: usize) -> Option<u64> {
        let mut generations = self.generations.iter();
        generations.find(|ours| ours.number == generation)?;
        Some(generations.fold(u64::MAX, |kept, later| kept.min(later.forks[shard])))
    }

    /// Returns the last record that the two histories can have in common.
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

    /// Returns whether `path` names one of the shard's listed files.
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

/// The identity and the generations of a history, which tell it from all other histories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub identity: [u8; 16],
    pub generations: Vec<Generation>,
}

impl Lineage {
    pub fn generation(&self) -> u64 {
        self.generations.last().map_or(0, |last| last.number)
    }

    /// Returns the number of shards, or `None` if there is no generation or the generations
    /// disagree.
    pub fn shard_count(&self) -> Option<usize> {
        let mut counts = self
            .generations
            .iter()
            .map(|generation| generation.forks.len());
        counts
            .next()
            .filter(|first| counts.all(|count| count == *first))
    }

    /// Starts a generation after the records `forks`, numbered above `floor` and its parent.
    pub fn fork(&mut self, forks: Vec<u64>, now_ms: u64, floor: u64) {
        let number = now_ms.max(self.generation().max(floor).saturating_add(1));
        self.generations.push(Generation { number, forks });
    }
}

/// A period of a history in which one line of records was written. A restore, a repair or a
/// promotion starts a new generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// The Unix millisecond in which the generation began.
    pub number: u64,
    /// For each shard, the last record that the generation shares with its parent.
    pub forks: Vec<u64>,
}

/// The segments and snapshots of one shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardFiles {
    /// The log was synced at least up to this record. This is a witness, like those in the frames.
    pub synced: u64,
    /// The segments hold every record after this one. Unless it is 0, there is a snapshot at this
    /// record.
    pub retained_after: u64,
    /// The snapshots, oldest first.
    pub snapshots: Vec<SnapshotFile>,
    /// The segments, in log order. The sealed ones come first.
    pub segments: Vec<SegmentFile>,
    /// Whether the server stopped cleanly, so that no record follows `synced`.
    pub is_closed: bool,
}

/// A point between two records, with a checksum that identifies the log up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPoint {
    /// The record before the point, or 0 at the beginning of the log.
    pub sequence: u64,
    /// The CRC-32 of all records up to the point, however they were framed.
    pub checksum: u32,
}

/// A point in the log, together with its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub point: LogPoint,
    /// The time of the record before the point.
    pub time_micros: u64,
}

/// A segment's entry in the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentFile {
    pub id: u64,
    /// The allocated length.
    pub len: u64,
    /// A random value that goes into the checksum of each frame header in this segment.
    pub salt: u64,
    /// Where the segment's frames end. This is set, and the segment is *sealed*, once it has ended
    /// and is synced. Whatever follows that boundary is not part of the log.
    pub seal: Option<FrameBoundary>,
}

/// A place in a segment between two frames, where no record is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameBoundary {
    /// The offset at which the frame before the boundary ends.
    pub end: u64,
    /// The point that the log has reached at the boundary.
    pub last: LogPoint,
}

/// A snapshot's entry in the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub id: u64,
    pub len: u64,
    /// The size of the snapshot's ops before compression.
    pub op_bytes: u64,
    pub position: Position,
}

/// The kind of a numbered file, which its extension shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Segment,
    Snapshot,
    /// Bytes that were cut from a torn tail, kept for the operator.
    Torn,
    /// A file that is still being written, or that a crash left behind.
    Temporary,
    /// A backup's list of files, which takes the place of a manifest.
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
            .filter(|id| *id <= i64::MAX as u64)?;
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

/// How far the running log is synced, which the manifest may not record yet.
#[derive(Clone, Default)]
pub struct SyncProgress {
    pub synced: u64,
    /// The id and the end of each segment that has ended and is synced.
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

    /// Returns the size of all files, including their unused space.
    pub fn bytes(&self) -> u64 {
        let segments = self.segments.iter().map(|segment| segment.len);
        let snapshots = self.snapshots.iter().map(|snapshot| snapshot.len);
        segments.chain(snapshots).sum()
    }

    /// Returns the last record that the newest snapshot holds, or 0 if there is no snapshot.
    pub fn compacted_through(&self) -> u64 {
        let newest = self.snapshots.last();
        newest.map_or(0, |snapshot| snapshot.position.point.sequence)
    }

    /// Returns the size of the files that a recovery from the newest snapshot does not need.
    pub fn history_bytes(&self) -> u64 {
        let mut needed = self.clone();
        if let Some(newest) = needed.snapshots.len().checked_sub(1) {
            needed.drop_before_snapshot(newest);
        }
        self.bytes() - needed.bytes()
    }

    /// Returns the segments that may hold records after `sequence`.
    pub fn segments_after(&self, sequence: u64) -> impl Iterator<Item = &SegmentFile> {
        self.segments.iter().filter(move |segment| {
            segment
                .seal
                .is_none_or(|seal| seal.last.sequence > sequence)
        })
    }

    /// Returns where the retained log starts.
    pub fn oldest(&self) -> Position {
        self.bases()
            .next()
            .flatten()
            .map_or(Position::default(), |base| base.position)
    }

    /// Returns the *bases*, oldest first: the states onto which the log can be replayed. `None`
    /// stands for the empty state at the beginning of the log.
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
        // The last segment always stays, because it records the log's position.
        let kept = self.segments_after(self.retained_after).count().max(1);
        self.segments
            .drain(..self.segments.len().saturating_sub(kept));
    }

    /// Records how far the log is synced, and seals the segments that have ended.
    pub fn note(&mut self, progress: &SyncProgress) {
        self.synced = self.synced.max(progress.synced);
        for (id, seal) in &progress.seals {
            if let Some(segment) = self.segments.iter_mut().find(|segment| segment.id == *id) {
                segment.seal = Some(*seal);
            }
        }
    }
}
