//! A `Tail` reads a shard's records in order, from any position, and can continue later where it
//! stopped.

use std::path::Path;

use super::frames::{SegmentFrameReader, highest_synced};
use super::seek::boundary_before;
use super::segment::Segment;
use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::{Result, StorageError};
use crate::log::format::frame::extend_checksum;
use crate::log::format::position::{FrameBoundary, LogPoint, Position};
use crate::log::format::segment::{FRAMES_AT, OPENING_AT, SegmentLink};
use crate::record::{Record, encoded_records};

/// `VisitResult` is what a visitor returns for a record. The outer error is the visitor's own. The
/// inner error says what is wrong with the record: it completes "record 7 has ...", and is reported
/// as damage at the record's offset.
pub type VisitResult<E = StorageError> = std::result::Result<std::result::Result<(), String>, E>;

/// `ReadLimit` says where a read of the log stops.
#[derive(Clone, Copy)]
pub struct ReadLimit {
    /// The last record to read.
    pub sequence: u64,
    /// Reading also stops at the end of the frame that takes `Tail::bytes_read` to this.
    pub bytes_read: u64,
}

impl ReadLimit {
    pub const NONE: Self = Self::through(u64::MAX);

    pub const fn through(sequence: u64) -> Self {
        Self {
            sequence,
            bytes_read: u64::MAX,
        }
    }
}

/// `ReadEnd` says why a read of the log stopped.
pub enum ReadEnd {
    AtLimit,
    /// The intact frames end here. The error is the one to report if more records were expected.
    NoMore(StorageError),
    /// The log does not pass through the position that the tail started from.
    Diverged(StorageError),
}

/// `Tail` is a position in a shard's log, from which records can be read.
#[derive(Clone)]
pub struct Tail {
    /// The position after the last record that was visited.
    pub position: Position,
    pub bytes_read: u64,
    /// The salt of the current segment, and a frame boundary in it at or before `position`.
    bookmark: Option<(u64, FrameBoundary)>,
    /// Whether the log has been seen to pass through `position`.
    is_confirmed: bool,
}

impl Tail {
    pub fn after(position: Position) -> Self {
        Self {
            position,
            bytes_read: 0,
            bookmark: None,
            is_confirmed: position.point.sequence == 0,
        }
    }

    /// Returns a tail at record `sequence` or shortly before it. The next record must be synced.
    pub fn near(log: StoredShard, sequence: u64) -> Result<Self> {
        let (salt, boundary) = boundary_before(log, sequence)?;

        Ok(Self {
            bookmark: Some((salt, boundary)),
            ..Self::after(Position {
                point: boundary.last,
                time_micros: 0,
            })
        })
    }

    pub fn sequence(&self) -> u64 {
        self.position.point.sequence
    }

    /// Returns the frame boundary from which the last read of a segment can be continued.
    pub fn bookmark(&self) -> Option<FrameBoundary> {
        self.bookmark.map(|(_, boundary)| boundary)
    }

    /// Visits the records up to `last`, all of which must exist.
    pub fn read_to<E: From<StorageError>>(
        &mut self,
        log: StoredShard,
        last: LogPoint,
        visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        match self.read(log, ReadLimit::through(last.sequence), visit)? {
            ReadEnd::AtLimit if self.position.point == last => Ok(()),
            ReadEnd::AtLimit => {
                Err(mismatch(&log.storage_dir.listing_path, 0, last.sequence).into())
            }
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.into()),
        }
    }

    /// Visits the records up to `limit`, or else up to the end of the log, and makes sure that this
    /// is the real end and not damage. A server may be writing meanwhile.
    pub fn read_all<E: From<StorageError>>(
        &mut self,
        log: StoredShard,
        limit: ReadLimit,
        mut visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        let mut ending = self.read(log, limit, &mut visit)?;
        let mut known_synced = log.files.synced;
        if let ReadEnd::NoMore(_) = ending {
            known_synced = known_synced.max(self.highest_synced_ahead(log)?);
            // A record is written before the frame that shows it as synced, so a second read must
            // find it.
            if known_synced > self.sequence() {
                ending = self.read(log, limit, visit)?;
            }
        }
        match ending {
            ReadEnd::NoMore(fault) if known_synced > self.sequence() => {
                Err(fault.despite_sync(known_synced).into())
            }
            ReadEnd::NoMore(fault) if !self.is_confirmed => Ok(ReadEnd::Diverged(fault)),
            ending => Ok(ending),
        }
    }

    fn highest_synced_ahead(&self, log: StoredShard) -> Result<u64> {
        let mut highest = 0;
        for listing in &log.files.segments[self.first_index(log)..] {
            if listing.seal.is_none() {
                let boundary = self.bookmark.filter(|(salt, _)| *salt == listing.salt);
                let start = boundary.map_or(OPENING_AT, |(_, boundary)| boundary.end);
                highest = highest.max(highest_synced(&mut Segment::open(log, *listing)?, start)?);
            }
        }
        Ok(highest)
    }

    fn first_index(&self, log: StoredShard) -> usize {
        let mut salts = log.files.segments.iter().map(|listing| listing.salt);
        let bookmarked = |(ours, _)| salts.position(|salt| salt == ours);
        self.bookmark.and_then(bookmarked).unwrap_or(0)
    }

    /// Visits the records up to `limit`, or as far as the intact frames of the open segments go.
    pub fn read<E: From<StorageError>>(
        &mut self,
        log: StoredShard,
        limit: ReadLimit,
        mut visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        let listing_path = &log.storage_dir.listing_path;
        let mut previous = None::<SegmentLink>;
        let mut fault = None;
        for listing in &log.files.segments[self.first_index(log)..] {
            if self.sequence() >= limit.sequence {
                break;
            }
            match listing.seal.map(|seal| seal.last) {
                Some(last) if last == self.position.point => self.is_confirmed = true,
                Some(last) if last.sequence == self.sequence() => {
                    return Ok(ReadEnd::Diverged(mismatch(listing_path, 0, last.sequence)));
                }
                _ => {}
            }
            if let Some(seal) = listing
                .seal
                .filter(|seal| seal.last.sequence <= self.sequence())
            {
                previous = Some(SegmentLink {
                    id: listing.id,
                    seal,
                });
                continue;
            }
            let mut segment = Segment::open(log, *listing)?;
            let Some(start) = self.start_in(&mut segment, previous)? else {
                let cause = format!("it does not go on from record {}", self.sequence());
                let unlinked = segment.file.damaged(OPENING_AT, cause);
                if listing.seal.is_some() {
                    return Err(unlinked.into());
                }
                fault.get_or_insert(unlinked);
                break;
            };
            let ending = self.read_segment(&mut segment, start, limit, &mut visit)?;
            let (ReadEnd::NoMore(end_fault), Some((_, end))) = (&ending, self.bookmark) else {
                return Ok(ending);
            };
            if listing.seal.is_some_and(|seal| seal != end) {
                return Err(end_fault.clone().into());
            }
            fault = listing.seal.is_none().then(|| end_fault.clone());
            previous = Some(SegmentLink {
                id: listing.id,
                seal: end,
            });
        }
        if self.sequence() >= limit.sequence {
            return Ok(ReadEnd::AtLimit);
        }
        Ok(ReadEnd::NoMore(fault.unwrap_or_else(|| {
            let cause = format!("it lists no segment after record {}", self.sequence());
            StorageError::damaged(listing_path, 0, cause)
        })))
    }

    /// Returns where to start reading in `segment`, or `None` if it is unused or does not continue
    /// the segment before it.
    fn start_in(
        &self,
        segment: &mut Segment,
        previous: Option<SegmentLink>,
    ) -> Result<Option<FrameBoundary>> {
        if let Some((salt, boundary)) = self.bookmark
            && salt == segment.listing.salt
        {
            return Ok(Some(boundary));
        }
        let link = segment.opening()?.map(|opening| opening.previous);
        let follows = |link: &SegmentLink| {
            link.seal.last.sequence <= self.sequence() && previous.is_none_or(|end| end == *link)
        };
        Ok(link.filter(follows).map(|link| FrameBoundary {
            end: FRAMES_AT,
            last: link.seal.last,
        }))
    }

    /// Reads one segment, from a frame boundary at or before the tail's position.
    pub fn read_segment<E: From<StorageError>>(
        &mut self,
        segment: &mut Segment,
        start: FrameBoundary,
        limit: ReadLimit,
        visit: &mut impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        let path = segment.file.path.clone();
        let salt = segment.listing.salt;
        let mut reader = SegmentFrameReader::new(segment, start);
        loop {
            let boundary = reader.boundary;
            self.bookmark = Some((salt, boundary));
            if boundary.last.sequence == self.sequence() && !self.confirm(boundary.last) {
                return Ok(ReadEnd::Diverged(mismatch(
                    &path,
                    boundary.end,
                    self.sequence(),
                )));
            }
            if self.sequence() >= limit.sequence || self.bytes_read >= limit.bytes_read {
                return Ok(ReadEnd::AtLimit);
            }
            let Some((batch, end)) = reader.next_batch()? else {
                return Ok(ReadEnd::NoMore(reader.damage()));
            };
            self.bytes_read += batch.len() as u64;
            if end.sequence < self.sequence() {
                continue;
            }
            let damaged = |cause: String| StorageError::damaged(&path, boundary.end, cause);
            // A frame stores the checksum only at its end, so a checksum within it is computed when
            // needed.
            let point_at = |sequence, len| LogPoint {
                sequence,
                checksum: extend_checksum(boundary.last.checksum, &batch[..len]),
            };
            let mut sequence = boundary.last.sequence;
            let mut len = 0;
            let skipped = self.sequence();
            let mut time_micros = self.position.time_micros;
            for item in encoded_records(batch) {
                let (record, bytes) = item.map_err(|error| damaged(error.to_string()))?;
                let next = record.sequence;
                if Some(next) != sequence.checked_add(1) {
                    return Err(damaged(format!("record {next} follows record {sequence}")).into());
                }
                if next > skipped {
                    if next > limit.sequence {
                        let point = point_at(sequence, len);
                        self.position = Position { point, time_micros };
                        return Ok(ReadEnd::AtLimit);
                    }
                    visit(record)?
                        .map_err(|fault| damaged(format!("record {next} has {fault}")))?;
                }
                sequence = next;
                len += bytes.len();
                time_micros = record.time_micros;
                if next == skipped && !self.confirm(point_at(next, len)) {
                    return Ok(ReadEnd::Diverged(mismatch(&path, boundary.end, next)));
                }
            }
            if end.sequence != sequence {
                return Err(mismatch(&path, boundary.end, sequence).into());
            }
            self.position = Position {
                point: end,
                time_micros,
            };
        }
    }

    fn confirm(&mut self, found: LogPoint) -> bool {
        self.is_confirmed = found == self.position.point;
        self.is_confirmed
    }
}

fn mismatch(path: &Path, offset: u64, sequence: u64) -> StorageError {
    let cause = format!("it is at odds with the other files about record {sequence}");
    StorageError::damaged(path, offset, cause)
}
