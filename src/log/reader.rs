//! Reads frames back into records.

use super::frame::{self, HEADER_BYTES, Header, Kind};
use super::segment::{FRAMES_AT, OPENING_AT};
use super::{DataDir, Mark, Result, Seal, Segment, StorageError};
use crate::record::{self, RECORD_BYTES_MAX, Record};

/// Walks one segment's intact frames.
pub struct FrameReader<'s> {
    segment: &'s mut Segment,
    /// After the last batch that was returned.
    pub place: Seal,
    /// The highest witness among the frames so far.
    pub witness: u64,
    /// The offset of the frame that ended the walk, and what is wrong with it.
    fault: (u64, &'static str),
    pieces: Vec<u8>,
}

impl<'s> FrameReader<'s> {
    /// `start` is where the previous segment ended.
    pub fn new(segment: &'s mut Segment, start: Mark) -> Self {
        let place = Seal {
            end: FRAMES_AT,
            last: start,
        };
        Self {
            segment,
            place,
            witness: 0,
            fault: (FRAMES_AT, ""),
            pieces: Vec::new(),
        }
    }

    /// The next run of whole records, which may be empty. `None` where the intact frames end.
    pub fn next_batch(&mut self) -> Result<Option<&[u8]>> {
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
                if checksum != header.mark.checksum {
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
                self.place = Seal {
                    end: body.end,
                    last: header.mark,
                };
                return Ok(Some(if self.pieces.is_empty() {
                    source.read(body)?
                } else {
                    &self.pieces
                }));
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

/// Visits the records after `after` up to `last`, all of which must be there, and checks their
/// numbers. If `visit` finds fault with a record, that is reported as damage at the record's place.
pub fn read_records(
    dir: &DataDir,
    segments: impl IntoIterator<Item = Result<Segment>>,
    after: u64,
    last: Mark,
    mut visit: impl FnMut(Record) -> Result<std::result::Result<(), String>>,
) -> Result {
    let mut segments = segments.into_iter();
    let (mut reached, mut fault) = (after, None);
    while reached < last.sequence {
        let Some(segment) = segments.next() else {
            break;
        };
        let mut segment = segment?;
        let path = segment.source.path.clone();
        let start = segment.opening()?.map(|opening| opening.previous.seal.last);
        let Some(start) = start.filter(|start| start.sequence <= reached) else {
            let cause = format!("it does not go on from record {reached}");
            fault.get_or_insert(StorageError::damaged(&path, OPENING_AT, cause));
            break;
        };
        let mut reader = FrameReader::new(&mut segment, start);
        while reached < last.sequence {
            let Seal {
                end: offset,
                last: before,
            } = reader.place;
            let Some(batch) = reader.next_batch()? else {
                break;
            };
            let damaged = |cause: String| StorageError::damaged(&path, offset, cause);
            let mut sequence = before.sequence;
            for record in record::records(batch) {
                let record = record.map_err(|error| damaged(error.to_string()))?;
                if Some(record.sequence) != sequence.checked_add(1) {
                    return Err(damaged(format!(
                        "record {} follows record {sequence}",
                        record.sequence
                    )));
                }
                sequence = record.sequence;
                if sequence > reached && sequence <= last.sequence {
                    visit(record)?
                        .map_err(|cause| damaged(format!("record {sequence} has {cause}")))?;
                    reached = sequence;
                }
            }
            let mark = reader.place.last;
            if mark.sequence != sequence || (sequence == last.sequence && mark != last) {
                return Err(damaged(
                    "the frame is at odds with the rest of the log".into(),
                ));
            }
        }
        fault = Some(reader.damage());
    }
    if reached >= last.sequence {
        return Ok(());
    }
    let cause = format!("it lists no segment after record {reached}");
    Err(fault.unwrap_or_else(|| StorageError::damaged(&dir.manifest_path(), 0, cause)))
}
