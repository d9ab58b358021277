//! Checks a shard's whole log, and tells a torn tail from corruption. It changes nothing.

use std::ops::Range;

use super::reader::{FrameReader, find_junk, highest_in_headers, highest_witness};
use super::segment::{FRAMES_AT, OPENING_AT, SegmentLink};
use super::{
    FileKind, FrameBoundary, LogPoint, ProgressReporter, Result, Segment, SegmentFile,
    StorageError, StoredShard,
};

/// The intact frames of one segment.
pub struct Run {
    pub listing: SegmentFile,
    pub previous: SegmentLink,
    pub end: FrameBoundary,
}

impl Run {
    pub fn start(&self) -> FrameBoundary {
        FrameBoundary {
            end: FRAMES_AT,
            last: self.previous.seal.last,
        }
    }
}

/// Bytes after the intact frames that are not zeros.
pub struct Junk {
    pub listing: SegmentFile,
    pub range: Range<u64>,
}

#[derive(Default)]
pub struct LogScan {
    /// The log: each run goes on where the one before it ended.
    pub runs: Vec<Run>,
    pub torn_ranges: Vec<Junk>,
    /// The highest record that anything says was synced.
    pub witnessed: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum TailState {
    /// A clean stop, a kill, or a power cut that took whole writes.
    Clean,
    /// A write was under way. Intact frames may lie beyond it, since unsynced pages reach the disk
    /// in any order, but nobody was promised those.
    Torn,
    /// A record that was once on disk cannot be read, whether junk or zeros are in its place.
    Corrupt,
}

fn judge(last_intact: u64, witnessed: u64, has_junk: bool) -> TailState {
    match (witnessed > last_intact, has_junk) {
        (true, _) => TailState::Corrupt,
        (false, true) => TailState::Torn,
        (false, false) => TailState::Clean,
    }
}

impl LogScan {
    pub fn run(log: StoredShard) -> Result<Self> {
        let mut scan = Self::default();
        let fault = scan.walk(log)?;
        scan.conclude(fault)
    }

    /// The same, although a server may be writing. What looks torn or corrupt then is a write that
    /// came between two of our reads, and a second look gets further.
    pub fn run_beside_server(log: StoredShard) -> Result<Self> {
        let mut scan = Self::default();
        let mut fault = scan.walk(log)?;
        if scan.ending() != TailState::Clean {
            let (intact, witnessed) = (scan.last().sequence, scan.witnessed);
            scan.runs.retain(|run| run.listing.seal.is_some());
            scan.torn_ranges.clear();
            fault = scan.walk(log)?;
            scan.witnessed = witnessed;
            if scan.last().sequence > intact {
                scan.torn_ranges.clear();
            }
        }
        scan.conclude(fault)
    }

    pub fn last(&self) -> LogPoint {
        self.runs.last().map(|run| run.end.last).unwrap_or_default()
    }

    fn ending(&self) -> TailState {
        judge(
            self.last().sequence,
            self.witnessed,
            !self.torn_ranges.is_empty(),
        )
    }

    fn conclude(self, fault: StorageError) -> Result<Self> {
        match self.ending() {
            TailState::Corrupt => Err(fault.despite_witness(self.witnessed)),
            TailState::Clean | TailState::Torn => Ok(self),
        }
    }

    /// Goes on after the runs so far, and gives what to blame if the log ends too early.
    fn walk(&mut self, log: StoredShard) -> Result<StorageError> {
        self.witnessed = self.witnessed.max(log.files.synced);
        let mut fault =
            StorageError::damaged(&log.storage_dir.listing_path, 0, "it lists no segment");
        let listings = log.files.segments.iter().copied().enumerate();
        let first = self.runs.len();
        let (pace, count) = (ProgressReporter::start(), log.files.segments.len() as u64);
        for (index, listing) in listings.skip(first) {
            pace.tell(log.shard, "checking the log", index as u64, count);
            let mut segment = Segment::open(log, listing)?;
            let opening = segment.opening()?;
            let expected = self.runs.last().map(|run| SegmentLink {
                id: run.listing.id,
                seal: run.end,
            });
            let previous = opening.map(|opening| opening.previous).filter(|previous| {
                index == self.runs.len() && expected.is_none_or(|expected| expected == *previous)
            });
            let Some(previous) = previous else {
                let unlinked = segment
                    .source
                    .damaged(OPENING_AT, "it does not open where the log before it ends");
                if listing.seal.is_some() {
                    return Err(unlinked);
                }
                let is_first_junk = self.torn_ranges.is_empty();
                let has_junk = self.search_tail(&mut segment, OPENING_AT)?;
                if index == first || (has_junk && is_first_junk && opening.is_none()) {
                    fault = unlinked;
                }
                continue;
            };
            let mut run = Run {
                listing,
                previous,
                end: FrameBoundary::default(),
            };
            let mut reader = FrameReader::new(&mut segment, run.start());
            while reader.next_batch()?.is_some() {}
            run.end = reader.place;
            self.witnessed = self.witnessed.max(reader.witness);
            fault = reader.damage();
            match listing.seal {
                Some(seal) if seal != run.end => return Err(fault),
                Some(_) => {}
                None => _ = self.search_tail(&mut segment, run.end.end)?,
            }
            self.runs.push(run);
        }
        Ok(fault)
    }

    /// Notes the junk and the witnesses from `start` on, and says whether there is any junk.
    fn search_tail(&mut self, segment: &mut Segment, start: u64) -> Result<bool> {
        let Some(range) = find_junk(segment, start)? else {
            return Ok(false);
        };
        self.witnessed = self.witnessed.max(highest_witness(segment, start)?);
        let listing = segment.listing;
        self.torn_ranges.push(Junk { listing, range });
        Ok(true)
    }
}

/// Unlisted segments get removed, so this makes sure that none goes on after record `last`, as
/// one does if the manifest is an old one.
pub fn check_strays(log: StoredShard, last: u64) -> Result {
    for id in newer_strays(log)? {
        let mut segment = match Segment::open_stray(log, id) {
            // A server that is starting has removed it.
            Err(_) if newer_strays(log)?.all(|other| other != id) => continue,
            // A full copy from another history had made it, and it has no room for a record.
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
                header.witness
            }
        });
        if proven? > last {
            let cause = format!(
                "it is older than the log: it does not list {}",
                segment.source.path.display()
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

/// The unlisted segments that were made after all listed ones.
pub fn newer_strays(log: StoredShard) -> Result<impl Iterator<Item = u64>> {
    let newest = log.files.segments.iter().map(|listing| listing.id).max();
    let is_newer = move |(kind, id)| (kind == FileKind::Segment && Some(id) > newest).then_some(id);
    Ok(log.strays()?.into_iter().filter_map(is_newer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_witness_past_the_damage_makes_it_corruption() {
        for (witnessed, has_junk, ending) in [
            (9, false, TailState::Clean),
            (10, false, TailState::Clean),
            (9, true, TailState::Torn),
            (10, true, TailState::Torn),
            (11, false, TailState::Corrupt),
            (11, true, TailState::Corrupt),
        ] {
            assert_eq!(judge(10, witnessed, has_junk), ending);
        }
    }
}
