//! `SalvageScan` finds every intact frame in a damaged log, and relies on the files' names and
//! order as little as it can.

use std::collections::HashMap;

use super::frames::{SegmentFrameReader, find_header};
use super::scan::newer_strays;
use super::segment::{Segment, SegmentHeaders};
use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::{Result, unless_damaged};
use crate::log::format::file_kind::FileKind;
use crate::log::format::frame::{FrameKind, HEADER_BYTES};
use crate::log::format::position::{FrameBoundary, LogPoint};
use crate::log::format::segment::{FRAMES_AT, OPENING_AT};
use crate::log::format::shard_files::SegmentFile;

/// The search skips this many bytes when the disk cannot read them.
const UNREADABLE_STEP_BYTES: u64 = 64 << 10;

/// `FrameRun` is a run of consecutive frames in one file.
#[derive(Clone, Copy)]
pub struct FrameRun {
    /// The file, with the id in its name. The seal is where the run ends.
    file: SegmentFile,
    pub offset: u64,
    /// The point at which the run starts, or `None` if the frame before it is lost. The run is then
    /// unchecked, and is intact only if it can be read from a point that is known from elsewhere.
    pub start: Option<LogPoint>,
    pub end: LogPoint,
}

impl FrameRun {
    pub fn open(&self, log: StoredShard) -> Result<Segment> {
        let path = log.path(FileKind::Segment, self.file.id);
        Ok(Segment {
            listing: self.file,
            file: log.storage_dir.open(path, 0, log.access)?,
        })
    }
}

/// `SalvageScan` holds what is left of one shard's damaged log.
#[derive(Default)]
pub struct SalvageScan {
    pub frame_runs: Vec<FrameRun>,
    /// The highest record that any frame, seal or manifest shows as synced.
    pub known_synced: u64,
    /// The highest generation that a segment names.
    pub generation: Option<u64>,
    /// The id of an unsealed segment whose end is lost, so that nothing says how many records it
    /// held.
    pub open_ended: Option<u64>,
}

/// What the search has found out about one segment.
#[derive(Clone, Copy)]
struct SegmentFinding {
    /// Whether the segment has an opening or any frame.
    is_used: bool,
    /// Whether nothing is cut off from the end of the file.
    shows_its_end: bool,
}

impl SalvageScan {
    /// Searches the listed segments. With `trusts_strays`, it also searches the newer segments that
    /// an outdated manifest does not list.
    pub fn run(log: StoredShard, trusts_strays: bool) -> Result<Self> {
        let listed = &log.files.segments;
        let seals = listed.iter().filter_map(|listing| listing.seal);
        let mut salvage = Self {
            known_synced: seals.fold(log.files.synced, |all, seal| all.max(seal.last.sequence)),
            ..Self::default()
        };
        let mut findings = HashMap::new();
        let mut ids = Vec::from_iter(listed.iter().map(|listing| listing.id));
        if trusts_strays {
            ids.extend(newer_strays(log)?);
        }
        for id in ids {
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

    /// Collects the runs in one file. Returns the salt of the segment that the file turned out to
    /// be, and what was found.
    fn search(&mut self, log: StoredShard, id: u64) -> Result<Option<(u64, SegmentFinding)>> {
        let mut file = log
            .storage_dir
            .open(log.path(FileKind::Segment, id), 0, log.access)?;
        let listed = &log.files.segments;
        let headers = unless_damaged(SegmentHeaders::read(&mut file))?.unwrap_or_default();
        let salt = match headers.label {
            Some(label)
                if (label.identity, label.shard)
                    != (log.storage_dir.identity, log.shard as u32) =>
            {
                None
            }
            Some(label) => Some(label.salt),
            None => listed
                .iter()
                .find(|listing| listing.id == id)
                .map(|listing| listing.salt)
                .or(headers.opening.map(|opening| opening.salt)),
        };
        let Some(salt) = salt else { return Ok(None) };
        let seal = listed
            .iter()
            .find(|listing| listing.salt == salt)
            .and_then(|listing| listing.seal);
        let len = seal.map_or(file.len, |seal| seal.end.min(file.len));
        let listing = SegmentFile {
            id,
            len,
            salt,
            seal: None,
        };
        let mut segment = Segment { listing, file };

        let opening = headers.opening.filter(|opening| opening.salt == salt);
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
        // Invalid bytes before unused space would be a torn write, so any unused space shows that
        // nothing is cut off.
        let last_bytes = len.saturating_sub(HEADER_BYTES as u64).max(end)..len;
        let has_unused_space = unless_damaged(segment.file.read(last_bytes))?
            .is_some_and(|bytes| bytes == [0; HEADER_BYTES]);
        let is_whole = listed
            .iter()
            .any(|listing| listing.salt == salt && listing.len <= len);
        let shows_its_end = (is_used || headers.has_any_label) && (is_whole || has_unused_space);
        Ok(Some((
            salt,
            SegmentFinding {
                is_used,
                shows_its_end,
            },
        )))
    }

    /// Collects the runs of frames in a segment, and returns the offset after the last frame.
    fn follow_frames(&mut self, segment: &mut Segment, mut start: Option<LogPoint>) -> Result<u64> {
        let mut offset = FRAMES_AT;
        let mut end = FRAMES_AT;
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
                let mut reader =
                    SegmentFrameReader::new(segment, FrameBoundary { end: offset, last });
                while unless_damaged(reader.next_batch())?.flatten().is_some() {}
                self.known_synced = self.known_synced.max(reader.synced_sequence);
                self.frame_runs
                    .push(frame_run(offset, Some(last), reader.boundary));
                end = reader.boundary.end;
                offset = end;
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
                self.known_synced = self.known_synced.max(header.synced_sequence);
                let first = *first.get_or_insert(at);
                offset = at + HEADER_BYTES as u64 + u64::from(header.body_len);
                if header.kind == FrameKind::Records {
                    let boundary = FrameBoundary {
                        end: offset.min(listing.len),
                        last: header.point,
                    };
                    self.frame_runs.push(frame_run(first, None, boundary));
                    start = Some(header.point);
                }
            }
        }
    }
}
