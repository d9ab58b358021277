//! Makes a recovered log writable again, in a new segment.
//!
//! Records that no witness vouches for are written once more, because after a failed sync Linux
//! may serve pages from its cache that never reached the disk.

use std::path::PathBuf;

use super::reader::FrameReader;
use super::segment::{FRAMES_AT, SegmentLink, WritableSegment};
use super::survey::Junk;
use super::writer::{Writer, room_for};
use super::{
    DataDir, FileKind, FrameBoundary, IoContext, LogScan, NewFile, Result, Segment, SegmentFile,
    StorageError, StoredShard,
};
use crate::record;

/// A last segment that is less than this much full is copied whole and removed, so that restarts
/// do not pile up nearly empty files.
const KEPT_FROM_ONE_IN: u64 = 4;

#[derive(Default)]
pub struct ResumePlan {
    kept: Vec<SegmentFile>,
    /// Where the kept segments end.
    link: SegmentLink,
    /// The encoded records after that.
    carried: Vec<u8>,
    carried_from: Vec<PathBuf>,
    witnessed: u64,
    last: u64,
    /// Each with the file and offset that it is cut from.
    torn: Vec<(PathBuf, u64, Vec<u8>)>,
}

impl ResumePlan {
    pub fn plan(log: StoredShard, scan: LogScan) -> Result<Self> {
        let last = scan.last().sequence;
        let LogScan {
            runs,
            torn_ranges,
            witnessed,
        } = scan;
        let link = runs.first().map(|run| run.previous).unwrap_or_default();
        let mut plan = Self {
            link,
            witnessed,
            last,
            ..Self::default()
        };
        for run in runs {
            let (listing, is_cut) = (run.listing, !plan.carried_from.is_empty());
            if !is_cut && (listing.seal.is_some() || run.end.last.sequence < witnessed) {
                plan.keep(listing, run.end);
                continue;
            }
            let mut segment = Segment::open(log, listing)?;
            plan.carried_from.push(segment.source.path.clone());
            let mut reader = FrameReader::new(&mut segment, run.start());
            if !is_cut {
                // Not even a bare witness after the last witnessed record is known to be on disk.
                while reader.place.last.sequence < witnessed && reader.next_batch()?.is_some() {}
                if reader.place.end > (listing.len / KEPT_FROM_ONE_IN).max(FRAMES_AT) {
                    plan.keep(listing, reader.place);
                } else {
                    reader = FrameReader::new(&mut segment, run.start());
                }
            }
            while let Some((batch, _)) = reader.next_batch()? {
                plan.carried.extend_from_slice(batch);
            }
            if reader.place != run.end {
                return Err(reader.damage());
            }
        }
        for Junk { listing, range } in torn_ranges {
            let mut source = Segment::open(log, listing)?.source;
            let bytes = source.read(range.clone())?.to_vec();
            plan.torn.push((source.path, range.start, bytes));
        }
        Ok(plan)
    }

    fn keep(&mut self, listing: SegmentFile, seal: FrameBoundary) {
        self.kept.push(SegmentFile {
            seal: Some(seal),
            ..listing
        });
        self.link = SegmentLink {
            id: listing.id,
            seal,
        };
    }

    /// Copies the torn tail into files of its own, outside the manifest.
    pub fn set_torn_aside(&mut self, dir: &DataDir, shard: usize) -> Result {
        while let Some((path, offset, bytes)) = self.torn.last() {
            let new = dir.create(shard)?;
            new.write_at(0, bytes)?;
            let copy = dir.store(shard, FileKind::Torn, new)?;
            let (len, path, copy) = (bytes.len(), path.display(), copy.display());
            tracing::warn!(
                "dropped a torn tail of {len} bytes from {path} at offset {offset}, and kept it in {copy}"
            );
            self.torn.pop();
        }
        Ok(())
    }

    /// The length of the shortest segment that holds the records to be written again.
    pub fn segment_len_min(&self) -> u64 {
        // `room_for` counts on full frames, and these may be only half full.
        FRAMES_AT + room_for(self.carried.len() + self.carried.len() / 1024)
    }

    /// Goes on in a new segment, once the torn tail is set aside. Until its one manifest write the
    /// old files stand as they are, so it can be tried again.
    pub fn carry_out(
        &self,
        dir: &DataDir,
        shard: usize,
        segment: WritableSegment,
        new: NewFile,
    ) -> Result<Writer> {
        let mut writer = Writer::open_for_copies(
            segment.clone(),
            dir.generation(),
            self.link,
            self.witnessed,
            self.last,
        );
        for (record, sequence) in
            record::records(&self.carried).zip(self.link.seal.last.sequence + 1..)
        {
            let record = record.ok().filter(|record| record.sequence == sequence);
            let invalid = || {
                StorageError::damaged(
                    &self.carried_from[0],
                    FRAMES_AT,
                    format!("record {sequence} is not valid"),
                )
            };
            writer.append(&record.ok_or_else(invalid)?);
        }
        let (write, end) = writer.take();
        write.carry_out()?;
        dir.update(shard, Some((FileKind::Segment, new)), |files| {
            // History may have been dropped since the plan was made, to make room.
            let is_listed = |kept: &&SegmentFile| files.segments.iter().any(|it| it.id == kept.id);
            let kept = self.kept.iter().filter(is_listed).copied();
            files.segments = kept.chain([segment.listing]).collect();
            (files.synced, files.is_closed) = (end.seal.last.sequence, false);
        })?;
        writer.witness = end.seal.last.sequence;
        Ok(writer)
    }

    /// The next best thing on a full disk, before reads may show the carried records.
    pub fn sync_in_place(&self, dir: &DataDir) -> Result {
        let sync = |path: &PathBuf| {
            dir.disk
                .open(path)
                .and_then(|file| file.sync())
                .trying_to("sync", path)
        };
        self.carried_from.iter().try_for_each(sync)
    }
}
