//! Writes records into finished segments that have no unused space, for backups and repairs.

use super::segment::{SegmentLink, WritableSegment};
use super::writer::Writer;
use super::{
    FileKind, NewFile, Result, Segment, SegmentFile, ShardFiles, SnapshotFile, StorageDir,
};
use crate::record::Record;

/// A segment ends once it is this long.
pub const COPIED_SEGMENT_BYTES: u64 = 64 << 20;
const WRITE_BYTES: usize = 1 << 20;

pub struct LogCopy<'f> {
    storage_dir: &'f StorageDir,
    shard: usize,
    generation: u64,
    /// Where the finished segments end.
    link: SegmentLink,
    finished: Vec<SegmentFile>,
    open: Option<(Writer, NewFile)>,
}

impl<'f> LogCopy<'f> {
    /// The first record will follow `link`.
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

    /// Stores an empty segment to go on from `base`, and lists the two as a closed log.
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

    fn writer(&mut self) -> Result<&mut Writer> {
        if self.open.is_none() {
            let (segment, new) = WritableSegment::create_growing(self.storage_dir, self.shard)?;
            let witness = self.link.seal.last.sequence;
            self.open = Some((
                Writer::open_for_copies(segment, self.generation, self.link, witness, u64::MAX),
                new,
            ));
        }
        Ok(&mut self.open.as_mut().expect("see above").0)
    }

    pub fn push(&mut self, record: &Record) -> Result {
        let writer = self.writer()?;
        writer.append(record);
        if writer.pending_bytes() >= WRITE_BYTES {
            let (write, link) = writer.take();
            write.carry_out()?;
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
        write.carry_out()?;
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

    /// Gives the segments, which are durable. A log needs one to say where it stands, so unless
    /// this copy goes on from a segment, it makes one even for no records.
    pub fn finish(mut self) -> Result<Vec<SegmentFile>> {
        if self.link.id == 0 {
            self.writer()?;
        }
        self.end_segment()?;
        Ok(self.finished)
    }
}
