//! `SegmentWriter` frames records for a segment. It only produces the writes, which its caller
//! executes.

use super::segment::WritableSegment;
use crate::log::error::{IoContext, Result};
use crate::log::format::frame::{self, BODY_BYTES_MAX, FrameHeader, FrameKind, HEADER_BYTES};
use crate::log::format::metadata::MetadataBlock;
use crate::log::format::position::{FrameBoundary, LogPoint};
use crate::log::format::segment::{FRAMES_AT, OPENING_AT, SegmentLink, SegmentOpening};
use crate::record::{RECORD_BYTES_MAX, RECORD_HEADER_BYTES_MAX, Record, codec};

/// A new buffer is as large as the last one was, up to this size.
const BUFFER_BYTES_MAX: usize = 1 << 20;

/// `SegmentWrite` is a write of framed bytes to a segment, which has not been executed yet.
pub struct SegmentWrite {
    pub segment: WritableSegment,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl SegmentWrite {
    pub fn execute(&self) -> Result {
        self.segment
            .file
            .write_at(self.offset, &self.bytes)
            .trying_to("write", &self.segment.path)
    }
}

/// Returns the most room that two records with `op_bytes` of ops in all can take, together with an
/// empty frame after them that carries the synced position.
#[inline]
pub fn room_for(op_bytes: usize) -> u64 {
    (op_bytes + 2 * RECORD_HEADER_BYTES_MAX + (op_bytes / BODY_BYTES_MAX + 5) * HEADER_BYTES) as u64
}

/// `SegmentWriter` is a buffer in which the records for one segment are framed.
pub struct SegmentWriter {
    segment: WritableSegment,
    /// Where `buffer` belongs in the file.
    offset: u64,
    buffer: Vec<u8>,
    /// Where in `buffer` the header of the unfinished frame goes.
    open_frame: Option<usize>,
    /// The last record, and the running checksum without the unfinished frame.
    point: LogPoint,
    /// The last record that is known to be synced. Each further frame carries it in its header.
    pub synced_sequence: u64,
}

impl SegmentWriter {
    pub fn open(
        segment: WritableSegment,
        generation: u64,
        previous: SegmentLink,
        synced_sequence: u64,
    ) -> Self {
        Self::open_for_copies(segment, generation, previous, synced_sequence, 0)
    }

    /// Opens a segment whose records up to `copied_to` will be copies of earlier ones.
    pub fn open_for_copies(
        segment: WritableSegment,
        generation: u64,
        previous: SegmentLink,
        synced_sequence: u64,
        copied_to: u64,
    ) -> Self {
        let mut buffer = SegmentOpening {
            salt: segment.listing.salt,
            generation,
            previous,
            copied_to,
        }
        .encode_block();
        buffer.resize((FRAMES_AT - OPENING_AT) as usize, 0);
        Self {
            segment,
            offset: OPENING_AT,
            buffer,
            open_frame: None,
            point: previous.seal.last,
            synced_sequence,
        }
    }

    pub fn segment(&self) -> &WritableSegment {
        &self.segment
    }

    #[inline]
    pub fn room(&self) -> u64 {
        self.segment.listing.len - self.offset - self.buffer.len() as u64
    }

    #[inline]
    pub fn pending_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Returns the last record, and the offset after it.
    pub fn end(&self) -> (u64, u64) {
        (self.point.sequence, self.offset + self.buffer.len() as u64)
    }

    /// Frames a record. The caller has checked `room`.
    #[inline]
    pub fn append(&mut self, record: &Record) {
        assert_eq!(record.sequence, self.point.sequence + 1);
        let len_max = record.ops.len() + RECORD_HEADER_BYTES_MAX;
        if self.open_frame.is_some_and(|start| {
            self.buffer.len() - start - HEADER_BYTES + len_max > BODY_BYTES_MAX
        }) {
            self.close_frame(FrameKind::Records);
        }
        if len_max > BODY_BYTES_MAX {
            return self.append_in_pieces(record, len_max);
        }
        self.open_frame();
        codec::encode(record, &mut self.buffer);
        self.point.sequence = record.sequence;
    }

    #[cold]
    fn append_in_pieces(&mut self, record: &Record, len_max: usize) {
        assert!(
            len_max <= RECORD_BYTES_MAX + BODY_BYTES_MAX,
            "readers would refuse it"
        );
        let mut whole = Vec::with_capacity(len_max);
        codec::encode(record, &mut whole);
        self.buffer.reserve(room_for(len_max) as usize);
        for piece in whole.chunks(BODY_BYTES_MAX) {
            self.close_frame(FrameKind::Piece);
            self.open_frame();
            self.buffer.extend_from_slice(piece);
        }
        self.point.sequence = record.sequence;
        self.close_frame(FrameKind::Records);
    }

    /// Makes sure that the next write has a frame, if only to carry the synced position.
    #[inline]
    pub fn open_frame(&mut self) {
        if self.open_frame.is_none() {
            self.open_frame = Some(self.buffer.len());
            self.buffer.extend_from_slice(&[0; HEADER_BYTES]);
        }
    }

    fn close_frame(&mut self, kind: FrameKind) {
        let Some(start) = self.open_frame.take() else {
            return;
        };
        let (header, body) = self.buffer[start..].split_at_mut(HEADER_BYTES);
        self.point.checksum = frame::extend_checksum(self.point.checksum, body);
        let fields = FrameHeader {
            kind,
            body_len: body.len() as u32,
            point: self.point,
            synced_sequence: self.synced_sequence,
        };
        header
            .copy_from_slice(&fields.encode(self.segment.listing.salt, self.offset + start as u64));
    }

    /// Returns the pending bytes as a write, and the link to where they end.
    pub fn take(&mut self) -> (SegmentWrite, SegmentLink) {
        self.close_frame(FrameKind::Records);
        let next = Vec::with_capacity(self.buffer.len().min(BUFFER_BYTES_MAX).next_power_of_two());
        let bytes = std::mem::replace(&mut self.buffer, next);
        let write = SegmentWrite {
            segment: self.segment.clone(),
            offset: self.offset,
            bytes,
        };
        self.offset += write.bytes.len() as u64;
        assert!(self.offset <= self.segment.listing.len, "room was reserved");
        (
            write,
            SegmentLink {
                id: self.segment.listing.id,
                seal: FrameBoundary {
                    end: self.offset,
                    last: self.point,
                },
            },
        )
    }
}
