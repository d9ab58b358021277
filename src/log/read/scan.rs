//! `LogScan` checks a shard's whole log, and tells a torn tail from corruption. It changes no file.

use std::ops::Range;

use super::frames::{SegmentFrameReader, find_nonzero_range, highest_in_headers, highest_synced};
use super::segment::Segment;
use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::{Result, StorageError};
use crate::log::format::file_kind::FileKind;
use crate::log::format::position::{FrameBoundary, LogPoint};
use crate::log::format::segment::{FRAMES_AT, OPENING_AT, SegmentLink};
use crate::log::format::shard_files::SegmentFile;
use crate::log::progress::ProgressReporter;

/// `ScannedSegment` holds the extent of the intact frames in one segment.
pub struct ScannedSegment {
    pub listing: SegmentFile,
    pub previous: SegmentLink,
    pub end: FrameBoundary,
}

impl ScannedSegment {
    pub fn start(&self) -> FrameBoundary {
        FrameBoundary {
            end: FRAMES_AT,
            last: self.previous.seal.last,
        }
    }
}

/// `TornRange` is a range of bytes after the intact frames that is not all zeros.
pub struct TornRange {
    pub listing: SegmentFile,
    pub range: Range<u64>,
}

/// `LogScan` is the result of checking one shard's log.
#[derive(Default)]
pub struct LogScan {
    /// The segments that make up the log. Each continues where the one before it ended.
    pub segments: Vec<ScannedSegment>,
    pub torn_ranges: Vec<TornRange>,
    /// The highest record that any frame or the manifest shows as synced.
    pub known_synced: u64,
}

/// How the log ends.
#[derive(Debug, PartialEq, Eq)]
enum TailState {
    /// The log ends after a whole write, as after a clean stop, a kill, or a power cut that lost
    /// only whole writes.
    Clean,
    /// A write was under way. Intact frames may lie beyond it, since unsynced pages reach the disk
    /// in any order, but none of those was known to be synced.
    Torn,
    /// A record that was once on disk cannot be read, whether other bytes or zeros are in its
    /// place.
    Corrupt,
}

fn classify_tail(last_intact: u64, known_synced: u64, has_torn_bytes: bool) -> TailState {
    match (known_synced > last_intact, has_torn_bytes) {
        (true, _) => TailState::Corrupt,
        (false, true) => TailState::Torn,
        (false, false) => TailState::Clean,
    }
}

impl LogScan {
    /// Checks the log, and fails if it is corrupt.
    pub fn run(log: StoredShard) -> Result<Self> {
        let mut scan = Self::default();
        let fault = scan.walk(log)?;
        scan.conclude(fault)
    }

    /// Checks a log that a server may be writing. A write that comes between two reads looks torn
    /// or corrupt, so such a log is read a second time, which gets further.
    pub fn run_beside_server(log: StoredShard) -> Result<Self> {
        let mut scan = Self::default();
        let mut fault = scan.walk(log)?;
        if scan.tail_state() != TailState::Clean {
            let intact = scan.last().sequence;
            let known_synced = scan.known_synced;
            scan.segments
                .retain(|scanned| scanned.listing.seal.is_some());
            scan.torn_ranges.clear();
            fault = scan.walk(log)?;
            scan.known_synced = known_synced;
            if scan.last().sequence > intact {
                scan.torn_ranges.clear();
            }
        }
        scan.conclude(fault)
    }

    pub fn last(&self) -> LogPoint {
        self.segments
            .last()
            .map(|scanned| scanned.end.last)
            .unwrap_or_default()
    }

    fn tail_state(&self) -> TailState {
        classify_tail(
            self.last().sequence,
            self.known_synced,
            !self.torn_ranges.is_empty(),
        )
    }

    fn conclude(self, fault: StorageError) -> Result<Self> {
        match self.tail_state() {
            TailState::Corrupt => Err(fault.despite_sync(self.known_synced)),
            TailState::Clean | TailState::Torn => Ok(self),
        }
    }

    /// Scans the segments after those scanned so far. Returns the error to report if the log ends
    /// too early.
    fn walk(&mut self, log: StoredShard) -> Result<StorageError> {
        self.known_synced = self.known_synced.max(log.files.synced);
        let mut fault =
            StorageError::damaged(&log.storage_dir.listing_path, 0, "it lists no segment");
        let listings = log.files.segments.iter().copied().enumerate();
        let first = self.segments.len();
        let reporter = ProgressReporter::start();
        let count = log.files.segments.len() as u64;
        for (index, listing) in listings.skip(first) {
            reporter.report(log.shard, "checking the log", index as u64, count);
            let mut segment = Segment::open(log, listing)?;
            let opening = segment.opening()?;
            let expected = self.segments.last().map(|scanned| SegmentLink {
                id: scanned.listing.id,
                seal: scanned.end,
            });
            let previous = opening.map(|opening| opening.previous).filter(|previous| {
                index == self.segments.len()
                    && expected.is_none_or(|expected| expected == *previous)
            });
            let Some(previous) = previous else {
                let unlinked = segment
                    .file
                    .damaged(OPENING_AT, "it does not open where the log before it ends");
                if listing.seal.is_some() {
                    return Err(unlinked);
                }
                let is_first_torn_range = self.torn_ranges.is_empty();
                let has_torn_bytes = self.search_tail(&mut segment, OPENING_AT)?;
                if index == first || (has_torn_bytes && is_first_torn_range && opening.is_none()) {
                    fault = unlinked;
                }
                continue;
            };
            let mut scanned = ScannedSegment {
                listing,
                previous,
                end: FrameBoundary::default(),
            };
            let mut reader = SegmentFrameReader::new(&mut segment, scanned.start());
            while reader.next_batch()?.is_some() {}
            scanned.end = reader.boundary;
            self.known_synced = self.known_synced.max(reader.synced_sequence);
            fault = reader.damage();
            match listing.seal {
                Some(seal) if seal != scanned.end => return Err(fault),
                Some(_) => {}
                None => {
                    self.search_tail(&mut segment, scanned.end.end)?;
                }
            }
            self.segments.push(scanned);
        }
        Ok(fault)
    }

    /// Notes the torn bytes and the synced positions from `start` on, and returns whether there
    /// are any torn bytes.
    fn search_tail(&mut self, segment: &mut Segment, start: u64) -> Result<bool> {
        let Some(range) = find_nonzero_range(segment, start)? else {
            return Ok(false);
        };
        self.known_synced = self.known_synced.max(highest_synced(segment, start)?);
        let listing = segment.listing;
        self.torn_ranges.push(TornRange { listing, range });
        Ok(true)
    }
}

/// Makes sure that no unlisted segment continues after record `last`, as one does if the manifest
/// is outdated. This matters because unlisted segments get removed.
pub fn check_strays(log: StoredShard, last: u64) -> Result {
    for id in newer_strays(log)? {
        let mut segment = match Segment::open_stray(log, id) {
            // A server that is starting has removed the segment.
            Err(_) if newer_strays(log)?.all(|other| other != id) => continue,
            // A full resync from another history created the segment, which has no room for a
            // record.
            Err(_)
                if log
                    .storage_dir
                    .open(log.path(FileKind::Segment, id), 0, log.access)?
                    .len
                    <= FRAMES_AT =>
            {
                continue;
            }
            segment => segment?,
        };
        // A copy may outlast its original in a power cut. New records go only to listed segments.
        let copied_to = segment
            .opening()?
            .map_or(u64::MAX, |opening| opening.copied_to);
        let proven = highest_in_headers(&mut segment, OPENING_AT, |header| {
            let is_new = header.point.sequence > copied_to;
            if is_new {
                header.point.sequence
            } else {
                header.synced_sequence
            }
        });
        if proven? > last {
            let cause = format!(
                "it is older than the log: it does not list {}",
                segment.file.path.display()
            );
            return Err(StorageError::damaged(
                &log.storage_dir.listing_path,
                0,
                cause,
            ));
        }
    }
    Ok(())
}

/// Returns the ids of the unlisted segments that were created after all listed ones.
pub fn newer_strays(log: StoredShard) -> Result<impl Iterator<Item = u64>> {
    let newest = log.files.segments.iter().map(|listing| listing.id).max();
    let is_newer = move |(kind, id)| (kind == FileKind::Segment && Some(id) > newest).then_some(id);
    Ok(log.strays()?.into_iter().filter_map(is_newer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_synced_position_past_the_damage_makes_it_corruption() {
        for (known_synced, has_torn_bytes, tail_state) in [
            (9, false, TailState::Clean),
            (10, false, TailState::Clean),
            (9, true, TailState::Torn),
            (10, true, TailState::Torn),
            (11, false, TailState::Corrupt),
            (11, true, TailState::Corrupt),
        ] {
            assert_eq!(classify_tail(10, known_synced, has_torn_bytes), tail_state);
        }
    }
}
