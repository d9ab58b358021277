//! `ResumePlan` makes a recovered log writable again, in a new segment.
//!
//! Records that are not known to be synced are written again, because after a failed sync Linux may
//! serve pages from its cache that never reached the disk.

use std::path::PathBuf;

use super::segment::WritableSegment;
use super::writer::{SegmentWriter, room_for};
use crate::log::directory::data_dir::DataDir;
use crate::log::directory::storage_dir::{NewFile, StoredShard};
use crate::log::error::{IoContext, Result, StorageError};
use crate::log::format::file_kind::FileKind;
use crate::log::format::position::FrameBoundary;
use crate::log::format::segment::{FRAMES_AT, SegmentLink};
use crate::log::format::shard_files::SegmentFile;
use crate::log::read::frames::SegmentFrameReader;
use crate::log::read::scan::{LogScan, TornRange};
use crate::log::read::segment::Segment;
use crate::record;

/// A last segment that is filled to less than one part in this many is copied whole and removed, so
/// that restarts do not pile up nearly empty files.
const KEPT_FROM_ONE_IN: u64 = 4;

/// `ResumePlan` lists the segments that a recovered log keeps, and the records that it writes
/// again.
#[derive(Default)]
pub struct ResumePlan {
    kept: Vec<SegmentFile>,
    /// Where the kept segments end.
    link: SegmentLink,
    /// The encoded records that follow the kept segments.
    to_rewrite: Vec<u8>,
    /// The segments that `to_rewrite` was read from.
    rewritten_paths: Vec<PathBuf>,
    known_synced: u64,
    last: u64,
    /// The torn bytes that are still to be set aside, each with the file and offset that they were
    /// cut from.
    torn: Vec<(PathBuf, u64, Vec<u8>)>,
}

impl ResumePlan {
    pub fn plan(log: StoredShard, scan: LogScan) -> Result<Self> {
        let last = scan.last().sequence;
        let LogScan {
            segments,
            torn_ranges,
            known_synced,
        } = scan;
        let link = segments
            .first()
            .map(|scanned| scanned.previous)
            .unwrap_or_default();
        let mut plan = Self {
            link,
            known_synced,
            last,
            ..Self::default()
        };
        for scanned in segments {
            let listing = scanned.listing;
            let is_rewriting = !plan.rewritten_paths.is_empty();
            if !is_rewriting && (listing.seal.is_some() || scanned.end.last.sequence < known_synced)
            {
                plan.keep(listing, scanned.end);
                continue;
            }
            let mut segment = Segment::open(log, listing)?;
            plan.rewritten_paths.push(segment.file.path.clone());
            let mut reader = SegmentFrameReader::new(&mut segment, scanned.start());
            if !is_rewriting {
                // Nothing after record `known_synced` is known to be on disk, not even an empty
                // frame.
                while reader.boundary.last.sequence < known_synced && reader.next_batch()?.is_some()
                {
                }
                if reader.boundary.end > (listing.len / KEPT_FROM_ONE_IN).max(FRAMES_AT) {
                    plan.keep(listing, reader.boundary);
                } else {
                    reader = SegmentFrameReader::new(&mut segment, scanned.start());
                }
            }
            while let Some((batch, _)) = reader.next_batch()? {
                plan.to_rewrite.extend_from_slice(batch);
            }
            if reader.boundary != scanned.end {
                return Err(reader.damage());
            }
        }
        for TornRange { listing, range } in torn_ranges {
            let mut file = Segment::open(log, listing)?.file;
            let bytes = file.read(range.clone())?.to_vec();
            plan.torn.push((file.path, range.start, bytes));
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

            tracing::warn!(
                "dropped a torn tail of {} bytes from {} at offset {offset}, and kept it in {}",
                bytes.len(),
                path.display(),
                copy.display()
            );
            self.torn.pop();
        }
        Ok(())
    }

    /// Returns the length of the shortest segment that holds the records to be written again.
    pub fn segment_len_min(&self) -> u64 {
        // `room_for` counts on full frames, and these may be only half full.
        FRAMES_AT + room_for(self.to_rewrite.len() + self.to_rewrite.len() / 1024)
    }

    /// Continues the log in the new `segment`, once the torn tail is set aside. The old files stay
    /// unchanged until the single manifest write at the end, so a failed attempt can be repeated.
    pub fn execute(
        &self,
        dir: &DataDir,
        shard: usize,
        segment: WritableSegment,
        new: NewFile,
    ) -> Result<SegmentWriter> {
        let mut writer = SegmentWriter::open_for_copies(
            segment.clone(),
            dir.generation(),
            self.link,
            self.known_synced,
            self.last,
        );
        for (record, sequence) in
            record::records(&self.to_rewrite).zip(self.link.seal.last.sequence + 1..)
        {
            let record = record.ok().filter(|record| record.sequence == sequence);
            let invalid = || {
                StorageError::damaged(
                    &self.rewritten_paths[0],
                    FRAMES_AT,
                    format!("record {sequence} is not valid"),
                )
            };
            writer.append(&record.ok_or_else(invalid)?);
        }
        let (write, end) = writer.take();
        write.execute()?;
        dir.update(shard, Some((FileKind::Segment, new)), |files| {
            // History may have been dropped since the plan was made, to make room.
            let is_listed =
                |kept: &&SegmentFile| files.segments.iter().any(|listed| listed.id == kept.id);
            let kept = self.kept.iter().filter(is_listed).copied();
            files.segments = kept.chain([segment.listing]).collect();
            files.synced = end.seal.last.sequence;
            files.is_closed = false;
        })?;
        writer.synced_sequence = end.seal.last.sequence;
        Ok(writer)
    }

    /// Syncs the old segments. On a full disk this is the best substitute for writing their records
    /// again, before reads may show those records.
    pub fn sync_in_place(&self, dir: &DataDir) -> Result {
        let sync = |path: &PathBuf| {
            dir.disk
                .open(path)
                .and_then(|file| file.sync())
                .trying_to("sync", path)
        };
        self.rewritten_paths.iter().try_for_each(sync)
    }
}
