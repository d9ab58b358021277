//! `ShardFiles` is one shard's part of the manifest: its segments and snapshots.

use serde::{Deserialize, Serialize};

use super::file_kind::FileKind;
use super::position::{FrameBoundary, Position};

/// `ShardFiles` holds the segments and snapshots of one shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardFiles {
    /// The log was synced at least up to this record. Frames carry such a synced position too.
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

/// `SegmentFile` is a segment's entry in the manifest.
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

/// `SnapshotFile` is a snapshot's entry in the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFile {
    pub id: u64,
    pub len: u64,
    /// The size of the snapshot's ops before compression.
    pub op_bytes: u64,
    pub position: Position,
}

/// `SyncProgress` says how far the running log is synced, which the manifest may not record yet.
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
