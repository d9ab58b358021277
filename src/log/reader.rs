//! Reads frames back into records.

use std::ops::Range;

use super::frame::{self, HEADER_BYTES, Header, Kind, MAGIC, MAGIC_AT};
use super::{FrameBoundary, LogPoint, Result, Segment, StorageError};
use crate::record::RECORD_BYTES_MAX;

/// How much of a segment a search holds at once.
const SEARCH_BYTES: u64 = 64 << 10;

/// Walks one segment's intact frames.
pub struct FrameReader<'s> {
    segment: &'s mut Segment,
    /// After the last batch that was returned.
    pub place: FrameBoundary,
    /// The highest witness among the frames so far.
    pub witness: u64,
    /// The offset of the frame that ended the walk, and what is wrong with it.
    fault: (u64, &'static str),
    pieces: Vec<u8>,
}

impl<'s> FrameReader<'s> {
    /// `place` is a frame boundary, with the mark that the log has there.
    pub fn new(segment: &'s mut Segment, place: FrameBoundary) -> Self {
        Self {
            segment,
            place,
            witness: 0,
            fault: (place.end, ""),
            pieces: Vec::new(),
        }
    }

    /// The next run of whole records, which may be empty, and the mark after it. `None` where the
    /// intact frames end.
    pub fn next_batch(&mut self) -> Result<Option<(&[u8], LogPoint)>> {
        let Segment { listing, source } = &mut *self.segment;
        let limit = listing.seal.map_or(listing.len, |seal| seal.end);
        let (mut offset, mut checksum) = (self.place.end, self.place.last.checksum);
        self.pieces.clear();
        let cause = loop {
            let body_at = offset + HEADER_BYTES as u64;
            if body_at > limit {
                break "the segment ends";
            }
            let Some(header) = Header::decode(source.read(offset..body_at)?, listing.salt, offset)
            else {
                break "there is no valid frame header";
            };
            let body = body_at..body_at + u64::from(header.body_len);
            if body.end > limit {
                break "the frame runs past the end of the segment";
            }
            self.witness = self.witness.max(header.witness);
            if header.kind != Kind::Padding {
                let bytes = source.read(body.clone())?;
                checksum = frame::extend_checksum(checksum, bytes);
                if checksum != header.point.checksum {
                    break "the checksum of the frame's records does not match";
                }
                if header.kind == Kind::Piece || !self.pieces.is_empty() {
                    if self.pieces.len() > RECORD_BYTES_MAX + frame::BODY_BYTES_MAX {
                        break "the record is longer than any can be";
                    }
                    self.pieces.extend_from_slice(bytes);
                }
            }
            if header.kind == Kind::Records {
                self.place = FrameBoundary {
                    end: body.end,
                    last: header.point,
                };
                let records = match self.pieces.is_empty() {
                    true => source.read(body)?,
                    false => &self.pieces,
                };
                return Ok(Some((records, header.point)));
            }
            offset = body.end;
        };
        self.fault = (offset, cause);
        Ok(None)
    }

    /// The fault that ended the walk, as an error.
    pub fn damage(&self) -> StorageError {
        self.segment.source.damaged(self.fault.0, self.fault.1)
    }
}

/// The bytes from `start` up to the last one that is not zero.
pub fn find_junk(segment: &mut Segment, start: u64) -> Result<Option<Range<u64>>> {
    let (source, mut end) = (&mut segment.source, None);
    for at in (start..source.written_len).step_by(SEARCH_BYTES as usize) {
        let mut bytes = source.read(at..source.written_len.min(at + SEARCH_BYTES))?;
        while let Some(rest) = bytes.strip_suffix(&[0; 512]) {
            bytes = rest;
        }
        let last = bytes.iter().rposition(|byte| *byte != 0);
        end = last.map(|last| at + last as u64 + 1).or(end);
    }
    Ok(end.map(|end| start..end))
}

/// The first valid frame header at any offset in `within` or a little past it, with that offset.
pub fn find_header(segment: &mut Segment, within: Range<u64>) -> Result<Option<(u64, Header)>> {
    let Segment { listing, source } = segment;
    let limit = listing.len;
    for at in
        (within.start..within.end.min(source.written_len).min(limit)).step_by(SEARCH_BYTES as usize)
    {
        // A header may reach into the next window, or end in zeros that lie in a hole.
        let bytes = source.read(at..limit.min(at + SEARCH_BYTES + HEADER_BYTES as u64))?;
        let found = memchr::memmem::find_iter(bytes, &MAGIC)
            .filter_map(|magic| magic.checked_sub(MAGIC_AT))
            .find_map(|index| {
                let offset = at + index as u64;
                Some((
                    offset,
                    Header::decode(&bytes[index..], listing.salt, offset)?,
                ))
            });
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// A valid header was written, so its witness is true, whatever has become of its body.
pub fn highest_witness(segment: &mut Segment, start: u64) -> Result<u64> {
    highest_in_headers(segment, start, |header| header.witness)
}

pub fn highest_in_headers(
    segment: &mut Segment,
    mut start: u64,
    figure: impl Fn(&Header) -> u64,
) -> Result<u64> {
    let mut highest = 0;
    while let Some((offset, header)) = find_header(segment, start..u64::MAX)? {
        (highest, start) = (highest.max(figure(&header)), offset + HEADER_BYTES as u64);
    }
    Ok(highest)
}
