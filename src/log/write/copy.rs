//! `LogCopy` writes records into sealed segments that have no unused space. Backups, repairs and
//! imports use it.

use super::segment::WritableSegment;
use super::writer::SegmentWriter;
use crate::log::directory::storage_dir::{NewFile, StorageDir};
use crate::log::error::Result;
use crate::log::format::file_kind::FileKind;
use crate::log::format::segment::SegmentLink;
use crate::log::format::shard_files::{SegmentFile, ShardFiles, SnapshotFile};
use crate::log::read::segment::Segment;
use crate::record::Record;

/// A copied segment is ended once it is this long.
pub const COPIED_SEGMENT_BYTES: u64 = 64 << 20;
/// Framed records are written out once this many bytes of them are pending.
const WRITE_BYTES: usize = 1 << 20;

/// `LogCopy` is a copy of one shard's log that is being written. The caller lists its segments
/// afterwards.
pub struct LogCopy<'f> {
    storage_dir: &'f StorageDir,
    shard: usize,
    generation: u64,
    /// Where the finished segments end.
    link: SegmentLink,
    finished: Vec<SegmentFile>,
    open: Option<(SegmentWriter, NewFile)>,
}

impl<'f> LogCopy<'f> {
    /// Starts a copy whose first record follows `link`.
    pub fn new(
        storage_dir: &'f StorageDir,
        shard: usize,
        generation: u64,
        link: SegmentLink,
    ) -> Self {
        Self {
            storage_dir,
            shard,
            generation,
            link,
            finished: Vec::new(),
            open: None,
        }
    }

    /// Stores an empty segment that continues from the snapshot `base`, and returns the two as the
    /// files of a cleanly closed log.
    pub fn empty_after(
        storage_dir: &'f StorageDir,
        shard: usize,
        generation: u64,
        base: Option<SnapshotFile>,
    ) -> Result<ShardFiles> {
        let point = base.map(|base| base.position.point).unwrap_or_default();
        Ok(ShardFiles {
            synced: point.sequence,
            retained_after: point.sequence,
            snapshots: base.into_iter().collect(),
            segments: Self::new(storage_dir, shard, generation, SegmentLink::at(point)).finish()?,
            is_closed: true,
        })
    }

    fn writer(&mut self) -> Result<&mut SegmentWriter> {
        if self.open.is_none() {
            let (segment, new) = WritableSegment::create_growing(self.storage_dir, self.shard)?;
            let synced_sequence = self.link.seal.last.sequence;
            self.open = Some((
                SegmentWriter::open_for_copies(
                    segment,
                    self.generation,
                    self.link,
                    synced_sequence,
                    u64::MAX,
                ),
                new,
            ));
        }
        Ok(&mut self.open.as_mut().expect("a segment is open").0)
    }

    pub fn push(&mut self, record: &Record) -> Result {
        let writer = self.writer()?;
        writer.append(record);
        if writer.pending_bytes() >= WRITE_BYTES {
            let (write, link) = writer.take();
            write.execute()?;
            if link.seal.end >= COPIED_SEGMENT_BYTES {
                self.end_segment()?;
            }
        }
        Ok(())
    }

    fn end_segment(&mut self) -> Result {
        let Some((mut writer, new)) = self.open.take() else {
            return Ok(());
        };
        let (write, link) = writer.take();
        write.execute()?;
        self.storage_dir.store(self.shard, FileKind::Segment, new)?;
        let listing = SegmentFile {
            len: link.seal.end,
            seal: Some(link.seal),
            ..write.segment.listing
        };
        let no_files = ShardFiles::default();
        Segment::open(self.storage_dir.shard(self.shard, &no_files), listing)?.check()?;
        self.finished.push(listing);
        self.link = link;
        Ok(())
    }

    /// Returns the segments, which are durable. A log needs a segment to record its position, so
    /// unless this copy continues from one, an empty copy still gets a segment.
    pub fn finish(mut self) -> Result<Vec<SegmentFile>> {
        if self.link.id == 0 {
            self.writer()?;
        }
        self.end_segment()?;
        Ok(self.finished)
    }
}
