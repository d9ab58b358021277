//! Finds every intact frame in a damaged log, trusting the files' names and order as little as it can.

use std::collections::HashMap;

use super::frame::{HEADER_BYTES, Kind};
use super::reader::{FrameReader, find_header};
use super::segment::{FRAMES_AT, OPENING_AT, SegmentHeaders};
use super::survey::newer_strays;
use super::{
    FileKind, FrameBoundary, LogPoint, Result, Segment, SegmentFile, StoredShard, unless_damaged,
};

/// How far to jump over what the disk cannot read.
const UNREADABLE_STEP_BYTES: u64 = 64 << 10;

/// Frames that follow each other in one file.
#[derive(Clone, Copy)]
pub struct FrameRun {
    /// The id is that in the file's name, and the seal is where the stretch ends.
    file: SegmentFile,
    pub offset: u64,
    /// `None` if the frame before it is lost. The stretch is then unchecked, and is intact only if
    /// it can be read on from a mark that is known from elsewhere.
    pub start: Option<LogPoint>,
    pub end: LogPoint,
}

impl FrameRun {
    pub fn open(&self, log: StoredShard) -> Result<Segment> {
        let path = log.path(FileKind::Segment, self.file.id);
        Ok(Segment {
            listing: self.file,
            source: log.storage_dir.open(path, 0, log.access)?,
        })
    }
}

#[derive(Default)]
pub struct SalvageScan {
    pub frame_runs: Vec<FrameRun>,
    /// The highest record that anything says was synced.
    pub witnessed: u64,
    /// The highest generation that a segment names.
    pub generation: Option<u64>,
    /// An open segment whose end is gone, so that nothing says how many records it held.
    pub open_ended: Option<u64>,
}

#[derive(Clone, Copy)]
struct Finding {
    is_used: bool,
    shows_its_end: bool,
}

impl SalvageScan {
    /// With `trusts_strays`, it also searches the segments that an old manifest would not list.
    pub fn run(log: StoredShard, trusts_strays: bool) -> Result<Self> {
        let listed = &log.files.segments;
        let seals = listed.iter().filter_map(|listing| listing.seal);
        let mut salvage = Self {
            witnessed: seals.fold(log.files.synced, |all, seal| all.max(seal.last.sequence)),
            ..Self::default()
        };
        let mut findings = HashMap::new();
        let ids = listed.iter().map(|listing| listing.id);
        for id in ids.chain(
            trusts_strays
                .then(|| newer_strays(log))
                .transpose()?
                .into_iter()
                .flatten(),
        ) {
            if let Some((salt, finding)) = unless_damaged(salvage.search(log, id))?.flatten() {
                findings.insert(salt, finding);
            }
        }
        for listing in listed {
            match findings.get(&listing.salt) {
                _ if listing.seal.is_some() || log.files.is_closed => {}
                Some(finding) if finding.shows_its_end => {
                    salvage.open_ended.take_if(|_| finding.is_used);
                }
                _ => salvage.open_ended = Some(listing.id),
            }
        }
        Ok(salvage)
    }

    /// Also gives the salt of the segment that the file turned out to be.
    fn search(&mut self, log: StoredShard, id: u64) -> Result<Option<(u64, Finding)>> {
        let mut source = log
            .storage_dir
            .open(log.path(FileKind::Segment, id), 0, log.access)?;
        let listed = &log.files.segments;
        let provenance = unless_damaged(SegmentHeaders::read(&mut source))?.unwrap_or_default();
        let salt = match provenance.label {
            Some(label)
                if (label.identity, label.shard)
                    != (log.storage_dir.identity, log.shard as u32) =>
            {
                None
            }
            Some(label) => Some(label.salt),
            None => (listed.iter().find(|listing| listing.id == id))
                .map(|listing| listing.salt)
                .or(provenance.opening.map(|opening| opening.salt)),
        };
        let Some(salt) = salt else { return Ok(None) };
        let seal = listed
            .iter()
            .find(|listing| listing.salt == salt)
            .and_then(|listing| listing.seal);
        let len = seal.map_or(source.len, |seal| seal.end.min(source.len));
        let listing = SegmentFile {
            id,
            len,
            salt,
            seal: None,
        };
        let mut segment = Segment { listing, source };

        let opening = provenance.opening.filter(|opening| opening.salt == salt);
        self.generation = self
            .generation
            .max(opening.map(|opening| opening.generation));
        let found_before = self.frame_runs.len();
        let end = self.follow_frames(
            &mut segment,
            opening.map(|opening| opening.previous.seal.last),
        )?;
        let is_used = self.frame_runs.len() > found_before;
        let end = if is_used { end } else { OPENING_AT };
        // Junk before it would be a torn write, so any unused space shows that nothing is cut off.
        let last_bytes = len.saturating_sub(HEADER_BYTES as u64).max(end)..len;
        let has_unused_space = unless_damaged(segment.source.read(last_bytes))?
            .is_some_and(|bytes| bytes == [0; HEADER_BYTES]);
        let is_whole = listed
            .iter()
            .any(|listing| listing.salt == salt && listing.len <= len);
        let shows_its_end = (is_used || provenance.has_any_label) && (is_whole || has_unused_space);
        Ok(Some((
            salt,
            Finding {
                is_used,
                shows_its_end,
            },
        )))
    }

    /// Gives the offset after the last frame.
    fn follow_frames(&mut self, segment: &mut Segment, mut start: Option<LogPoint>) -> Result<u64> {
        let (mut offset, mut end) = (FRAMES_AT, FRAMES_AT);
        let listing = segment.listing;
        let frame_run = |offset, start, end: FrameBoundary| FrameRun {
            file: SegmentFile {
                seal: Some(end),
                ..listing
            },
            offset,
            start,
            end: end.last,
        };
        loop {
            if let Some(last) = start.take() {
                let mut reader = FrameReader::new(segment, FrameBoundary { end: offset, last });
                while unless_damaged(reader.next_batch())?.flatten().is_some() {}
                self.witnessed = self.witnessed.max(reader.witness);
                self.frame_runs
                    .push(frame_run(offset, Some(last), reader.place));
                (offset, end) = (reader.place.end, reader.place.end);
            }
            // A record in pieces starts at the first header found, and ends with a records frame.
            let mut first = None;
            while start.is_none() {
                let (at, header) = match unless_damaged(find_header(segment, offset..u64::MAX))? {
                    Some(Some(found)) => found,
                    Some(None) => return Ok(end),
                    None => {
                        offset += UNREADABLE_STEP_BYTES;
                        continue;
                    }
                };
                self.witnessed = self.witnessed.max(header.witness);
                let first = *first.get_or_insert(at);
                offset = at + HEADER_BYTES as u64 + u64::from(header.body_len);
                if header.kind == Kind::Records {
                    let place = FrameBoundary {
                        end: offset.min(listing.len),
                        last: header.point,
                    };
                    self.frame_runs.push(frame_run(first, None, place));
                    start = Some(header.point);
                }
            }
        }
    }
}
