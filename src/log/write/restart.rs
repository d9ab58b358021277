//! A running log whose files are damaged or gone starts again, in a new segment after a snapshot.

use super::segment::WritableSegment;
use super::segment_job::SEGMENT_BYTES_MIN;
use super::writer::SegmentWriter;
use crate::log::directory::data_dir::DataDir;
use crate::log::directory::storage_dir::NewFile;
use crate::log::error::Result;
use crate::log::format::file_kind::FileKind;
use crate::log::format::segment::SegmentLink;
use crate::log::format::shard_files::{ShardFiles, SnapshotFile};

/// `RestartedLog` is a snapshot and the empty segment after it, which the manifest lists in place of
/// all earlier files of a shard.
pub struct RestartedLog {
    pub snapshot: SnapshotFile,
    pub(super) writer: SegmentWriter,
    /// The generation that the segment's opening names.
    pub(super) generation: u64,
}

impl RestartedLog {
    /// Replaces the shard's files with one write of the manifest, so that a crash leaves either all
    /// the old files or the new ones. The running log must be suspended.
    pub fn publish(
        dir: &DataDir,
        shard: usize,
        snapshot: SnapshotFile,
        mut snapshot_file: NewFile,
    ) -> Result<Self> {
        dir.finish(shard, FileKind::Snapshot, &mut snapshot_file)?;
        // The smallest segment fits even on a full volume, and the allocator makes the next one.
        let lens = SEGMENT_BYTES_MIN..=SEGMENT_BYTES_MIN;
        let create = |len| WritableSegment::create(dir, shard, len);
        let budget = dir.disk_budget();
        let (segment, segment_file) = budget.allocate_for_deletions(dir, shard, lens, 0, create)?;
        let (listing, generation) = (segment.listing, dir.generation());
        let point = snapshot.position.point;
        let mut writer =
            SegmentWriter::open(segment, generation, SegmentLink::at(point), point.sequence);
        writer.take().0.execute()?;
        let listed = dir.update(shard, Some((FileKind::Segment, segment_file)), |files| {
            *files = ShardFiles {
                synced: point.sequence,
                retained_after: point.sequence,
                snapshots: vec![snapshot],
                segments: vec![listing],
                is_closed: false,
            };
            dir.pins(shard).trim(|_| point.sequence);
        });
        if listed.is_ok() || dir.is_in_doubt() {
            snapshot_file.keep();
        }
        listed.map(|()| Self {
            snapshot,
            writer,
            generation,
        })
    }
}
