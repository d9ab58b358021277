//! A stream keeps its entries in chunks.

use std::ops::Range;

use crate::record::{StreamId, codec};
use crate::store::memory::allocation;

/// The size limit of a chunk. Only a chunk of a single entry may be larger.
const CHUNK_BYTES: usize = 4096;

/// A chunk packs neighbouring entries into one buffer. An entry is its id and its number of pairs,
/// followed by its fields and values, all in the encoding of the log.
pub struct StreamChunk {
    /// Ids are stored relative to this time, so that they take about one byte in place of nine.
    base_ms: u64,
    bytes: Vec<u8>,
    /// Where each entry starts, for binary search and for walking backwards.
    starts: Vec<u16>,
}

/// A stream item is a read-only view of one entry of a stream.
#[derive(Clone, Copy)]
pub struct StreamItem<'a> {
    pub id: StreamId,
    pair_count: usize,
    pairs: &'a [u8],
}

impl<'a> StreamItem<'a> {
    /// Returns the entry's fields with their values.
    pub fn pairs(self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.pairs;
        (0..self.pair_count).map(move |_| take(&mut rest))
    }

    pub(super) fn size(&self) -> usize {
        self.pairs.len()
    }
}

fn take<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let (value, used) = codec::decode_prefix(bytes).expect("`push` encoded it");
    *bytes = &bytes[used..];
    value
}

impl StreamChunk {
    pub fn new(base_ms: u64) -> Self {
        Self {
            base_ms,
            bytes: Vec::new(),
            starts: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn memory_bytes(&self) -> usize {
        allocation(self.bytes.capacity()) + allocation(self.starts.capacity() * size_of::<u16>())
    }

    /// Returns where the entry at `index` starts, or the end of the buffer if `index` is one past
    /// the last.
    fn offset(&self, index: usize) -> usize {
        let start = self.starts.get(index);
        start.map_or(self.bytes.len(), |start| usize::from(*start))
    }

    fn decode<'a>(&self, mut bytes: &'a [u8]) -> StreamItem<'a> {
        let (ms, seq, pair_count): (u64, u64, usize) = take(&mut bytes);
        let ms = self.base_ms + ms;
        StreamItem {
            id: StreamId { ms, seq },
            pair_count,
            pairs: bytes,
        }
    }

    pub fn get(&self, index: usize) -> StreamItem<'_> {
        self.decode(&self.bytes[self.offset(index)..self.offset(index + 1)])
    }

    /// Returns how many entries, from the front, have an id that passes `test`.
    pub fn count_while(&self, test: impl Fn(StreamId) -> bool) -> usize {
        let id_at = |start: u16| self.decode(&self.bytes[start.into()..]).id;
        self.starts.partition_point(|start| test(id_at(*start)))
    }

    pub fn has_room_for(&self, pairs: &[(&[u8], &[u8])]) -> bool {
        const NUMBER_BYTES_MAX: usize = 9;
        let text_bytes: usize = pairs.iter().map(|(a, b)| a.len() + b.len()).sum();
        let numbers = 3 + 2 * pairs.len();
        self.bytes.len() + text_bytes + numbers * NUMBER_BYTES_MAX <= CHUNK_BYTES
    }

    /// Appends an entry. The chunk must be empty, or have room for it.
    pub fn push(&mut self, id: StreamId, pairs: &[(&[u8], &[u8])]) {
        self.starts.push(self.bytes.len() as u16);
        codec::encode(
            &(id.ms - self.base_ms, id.seq, pairs.len()),
            &mut self.bytes,
        );
        for text in pairs.iter().flat_map(|(field, value)| [field, value]) {
            codec::encode(&text.len(), &mut self.bytes);
            self.bytes.extend_from_slice(text);
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.starts.shrink_to_fit();
    }

    /// Returns the entries at `indexes`, as a chunk of their own.
    pub fn copy(&self, indexes: Range<usize>) -> Self {
        let (from, to) = (self.offset(indexes.start), self.offset(indexes.end));
        let starts = self.starts[indexes].iter();
        Self {
            base_ms: self.base_ms,
            bytes: self.bytes[from..to].to_vec(),
            starts: starts.map(|start| start - from as u16).collect(),
        }
    }

    pub fn remove(&mut self, indexes: Range<usize>) {
        let (from, to) = (self.offset(indexes.start), self.offset(indexes.end));
        self.bytes.drain(from..to);
        for start in &mut self.starts[indexes.end..] {
            *start -= (to - from) as u16;
        }
        self.starts.drain(indexes);
        if self.bytes.len() < self.bytes.capacity() / 4 {
            self.shrink_to_fit();
        }
    }

    /// Puts back entries that were copied from `index` and then removed.
    pub fn restore(&mut self, index: usize, piece: Self) {
        let at = self.offset(index);
        for start in &mut self.starts[index..] {
            *start += piece.bytes.len() as u16;
        }
        let starts = piece.starts.iter().map(|start| start + at as u16);
        self.starts.splice(index..index, starts);
        self.bytes.splice(at..at, piece.bytes);
    }
}
