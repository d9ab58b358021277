//! Frames records into a segment. It only produces the writes; others carry them out.

use super::frame::{self, BODY_BYTES_MAX, HEADER_BYTES, Header, Kind};
use super::metadata::MetadataBlock;
use super::segment::{FRAMES_AT, OPENING_AT, Opening, SegmentLink, WritableSegment};
use super::{FrameBoundary, IoContext, LogPoint, Result};
use crate::record::{RECORD_BYTES_MAX, RECORD_HEADER_BYTES_MAX, Record, codec};

pub struct Write {
    pub segment: WritableSegment,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Write {
    pub fn carry_out(&self) -> Result {
        self.segment
            .file
            .write_at(self.offset, &self.bytes)
            .trying_to("write", &self.segment.path)
    }
}

/// The most room that two records with this many bytes of ops take, and a witness after them.
#[inline]
pub fn room_for(op_bytes: usize) -> u64 {
    (op_bytes + 2 * RECORD_HEADER_BYTES_MAX + (op_bytes / BODY_BYTES_MAX + 5) * HEADER_BYTES) as u64
}

pub struct Writer {
    segment: WritableSegment,
    /// Where `buffer` belongs in the file.
    offset: u64,
    buffer: Vec<u8>,
    /// Where in `buffer` the header of the unfinished frame goes.
    open_frame: Option<usize>,
    /// Its checksum leaves out the unfinished frame.
    point: LogPoint,
    /// What frames from now on say was synced.
    pub witness: u64,
}

impl Writer {
    pub fn open(
        segment: WritableSegment,
        generation: u64,
        previous: SegmentLink,
        witness: u64,
    ) -> Self {
        Self::open_for_copies(segment, generation, previous, witness, 0)
    }

    /// Its records up to `copied_to` will be copies.
    pub fn open_for_copies(
        segment: WritableSegment,
        generation: u64,
        previous: SegmentLink,
        witness: u64,
        copied_to: u64,
    ) -> Self {
        let mut buffer = Opening {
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
            witness,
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

    /// The last record, and the offset after it.
    pub fn end(&self) -> (u64, u64) {
        (self.point.sequence, self.offset + self.buffer.len() as u64)
    }

    /// The caller has checked `room`.
    #[inline]
    pub fn append(&mut self, record: &Record) {
        assert_eq!(record.sequence, self.point.sequence + 1);
        let len_max = record.ops.len() + RECORD_HEADER_BYTES_MAX;
        if self.open_frame.is_some_and(|start| {
            self.buffer.len() - start - HEADER_BYTES + len_max > BODY_BYTES_MAX
        }) {
            self.close_frame(Kind::Records);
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
            self.close_frame(Kind::Piece);
            self.open_frame();
            self.buffer.extend_from_slice(piece);
        }
        self.point.sequence = record.sequence;
        self.close_frame(Kind::Records);
    }

    /// Makes sure that the next write has a frame, if only to carry the witness.
    #[inline]
    pub fn open_frame(&mut self) {
        if self.open_frame.is_none() {
            self.open_frame = Some(self.buffer.len());
            self.buffer.extend_from_slice(&[0; HEADER_BYTES]);
        }
    }

    fn close_frame(&mut self, kind: Kind) {
        let Some(start) = self.open_frame.take() else {
            return;
        };
        let (header, body) = self.buffer[start..].split_at_mut(HEADER_BYTES);
        self.point.checksum = frame::extend_checksum(self.point.checksum, body);
        let fields = Header {
            kind,
            body_len: body.len() as u32,
            point: self.point,
            witness: self.witness,
        };
        header
            .copy_from_slice(&fields.encode(self.segment.listing.salt, self.offset + start as u64));
    }

    /// Hands over all that is pending, with the place where it ends.
    pub fn take(&mut self) -> (Write, SegmentLink) {
        self.close_frame(Kind::Records);
        let next = Vec::with_capacity(self.buffer.len().min(1 << 20).next_power_of_two());
        let bytes = std::mem::replace(&mut self.buffer, next);
        let write = Write {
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
