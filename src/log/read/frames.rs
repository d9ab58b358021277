//! `SegmentFrameReader` reads a segment's frames back into records. The functions beside it search
//! the bytes that follow the intact frames.

use std::ops::Range;

use super::segment::Segment;
use crate::log::error::{Result, StorageError};
use crate::log::format::frame::{self, FrameHeader, FrameKind, HEADER_BYTES, MAGIC, MAGIC_AT};
use crate::log::format::position::{FrameBoundary, LogPoint};
use crate::log::format::segment::{FRAMES_AT, OPENING_AT};
use crate::record::RECORD_BYTES_MAX;

/// A search holds this much of a segment in memory at once.
const SEARCH_BYTES: u64 = 64 << 10;

pub(super) const CHECKSUM_MISMATCH: &str = "the checksum of the frame's records does not match";

/// A frame's header and the range of its body, or the reason why there is no frame.
type FrameOrCause = std::result::Result<(FrameHeader, Range<u64>), &'static str>;

/// A `SegmentFrameReader` walks one segment's intact frames.
pub struct SegmentFrameReader<'s> {
    segment: &'s mut Segment,
    /// The boundary after the last batch that was returned.
    pub boundary: FrameBoundary,
    /// The highest synced position among the frames so far.
    pub synced_sequence: u64,
    /// The offset of the frame that ended the walk, and what is wrong with it.
    fault: (u64, &'static str),
    /// The pieces of a large record that have been read so far.
    pieces: Vec<u8>,
}

impl<'s> SegmentFrameReader<'s> {
    /// Creates a reader that starts at `boundary`.
    pub fn new(segment: &'s mut Segment, boundary: FrameBoundary) -> Self {
        Self {
            segment,
            boundary,
            synced_sequence: 0,
            fault: (boundary.end, ""),
            pieces: Vec::new(),
        }
    }

    /// Returns the next batch of whole records, which may be empty, and the point after it. Returns
    /// `None` where the intact frames end.
    pub fn next_batch(&mut self) -> Result<Option<(&[u8], LogPoint)>> {
        let mut offset = self.boundary.end;
        let mut checksum = self.boundary.last.checksum;
        self.pieces.clear();
        let cause = loop {
            let (header, body) = match self.segment.frame_at(offset)? {
                Ok(frame) => frame,
                Err(cause) => break cause,
            };
            let file = &mut self.segment.file;
            self.synced_sequence = self.synced_sequence.max(header.synced_sequence);
            if header.kind != FrameKind::Padding {
                let bytes = file.read(body.clone())?;
                checksum = frame::extend_checksum(checksum, bytes);
                if checksum != header.point.checksum {
                    break CHECKSUM_MISMATCH;
                }
                if header.kind == FrameKind::Piece || !self.pieces.is_empty() {
                    if self.pieces.len() > RECORD_BYTES_MAX + frame::BODY_BYTES_MAX {
                        break "the record is longer than any can be";
                    }
                    self.pieces.extend_from_slice(bytes);
                }
            }
            if header.kind == FrameKind::Records {
                self.boundary = FrameBoundary {
                    end: body.end,
                    last: header.point,
                };
                let records = if self.pieces.is_empty() {
                    self.segment.file.read(body)?
                } else {
                    &self.pieces
                };
                return Ok(Some((records, header.point)));
            }
            offset = body.end;
        };
        self.fault = (offset, cause);
        Ok(None)
    }

    /// Returns the fault that ended the walk, as an error.
    pub fn damage(&self) -> StorageError {
        self.segment.file.damaged(self.fault.0, self.fault.1)
    }
}

impl Segment {
    /// Reads the header of the frame at `offset`. The body is not checked.
    #[inline]
    pub(super) fn frame_at(&mut self, offset: u64) -> Result<FrameOrCause> {
        let Self { listing, file } = self;
        let limit = listing.seal.map_or(listing.len, |seal| seal.end);
        let body_at = offset + HEADER_BYTES as u64;
        if body_at > limit {
            return Ok(Err("the segment ends"));
        }
        let Some(header) = FrameHeader::decode(file.read(offset..body_at)?, listing.salt, offset)
        else {
            return Ok(Err("there is no valid frame header"));
        };
        let body = body_at..body_at + u64::from(header.body_len);
        if body.end > limit {
            return Ok(Err("the frame runs past the end of the segment"));
        }
        Ok(Ok((header, body)))
    }

    /// Checks that the frames reach the seal, or the highest synced position if there is no seal.
    pub fn check(&mut self) -> Result {
        let seal = self.listing.seal;
        let known_synced = match seal {
            Some(_) => 0,
            None => highest_synced(self, OPENING_AT)?,
        };
        if seal.is_none() && known_synced == 0 {
            return Ok(());
        }
        let start = FrameBoundary {
            end: FRAMES_AT,
            last: self.previous()?.seal.last,
        };
        let mut reader = SegmentFrameReader::new(self, start);
        while reader.next_batch()?.is_some() {}
        let end = reader.boundary;
        if seal.is_none_or(|seal| seal == end) && end.last.sequence >= known_synced {
            Ok(())
        } else {
            Err(reader.damage())
        }
    }
}

/// Returns the range from `start` up to the segment's last byte that is not zero.
pub fn find_nonzero_range(segment: &mut Segment, start: u64) -> Result<Option<Range<u64>>> {
    let file = &mut segment.file;
    let mut end = None;
    for at in (start..file.written_len).step_by(SEARCH_BYTES as usize) {
        let mut bytes = file.read(at..file.written_len.min(at + SEARCH_BYTES))?;
        while let Some(rest) = bytes.strip_suffix(&[0; 512]) {
            bytes = rest;
        }
        let last = bytes.iter().rposition(|byte| *byte != 0);
        end = last.map(|last| at + last as u64 + 1).or(end);
    }
    Ok(end.map(|end| start..end))
}

/// Returns the first valid frame header at any offset in `within` or a little past it, together
/// with its offset.
pub fn find_header(
    segment: &mut Segment,
    within: Range<u64>,
) -> Result<Option<(u64, FrameHeader)>> {
    let Segment { listing, file } = segment;
    let limit = listing.len;
    for at in
        (within.start..within.end.min(file.written_len).min(limit)).step_by(SEARCH_BYTES as usize)
    {
        // A header may reach into the next window, or end in zeros that lie in a hole.
        let bytes = file.read(at..limit.min(at + SEARCH_BYTES + HEADER_BYTES as u64))?;
        let found = memchr::memmem::find_iter(bytes, &MAGIC)
            .filter_map(|magic| magic.checked_sub(MAGIC_AT))
            .find_map(|index| {
                let offset = at + index as u64;
                Some((
                    offset,
                    FrameHeader::decode(&bytes[index..], listing.salt, offset)?,
                ))
            });
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Returns the highest synced position in the valid headers from `start` on. A valid header was
/// really written, so its synced position is true even if its body is damaged.
pub fn highest_synced(segment: &mut Segment, start: u64) -> Result<u64> {
    highest_in_headers(segment, start, |header| header.synced_sequence)
}

/// Returns the highest `value_of` a valid header from `start` on, or 0 if there is none.
pub fn highest_in_headers(
    segment: &mut Segment,
    mut start: u64,
    value_of: impl Fn(&FrameHeader) -> u64,
) -> Result<u64> {
    let mut highest = 0;
    while let Some((offset, header)) = find_header(segment, start..u64::MAX)? {
        highest = highest.max(value_of(&header));
        start = offset + HEADER_BYTES as u64;
    }
    Ok(highest)
}
