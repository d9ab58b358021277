//! A layer is one bitset of a Bloom filter. Which bits an item sets is part of the stored format.

use crate::record::{ItemHash, LayerShape};
use crate::store::memory::allocation;

/// A layer is described in pieces of this many words, which is 64 KiB. The digest depends on it.
const PIECE_WORDS: usize = 8 << 10;
const PAGE_BYTES: usize = 4096;

/// A layer takes up to `capacity` items, and sets `probes` bits for each.
pub(super) struct Layer {
    pub words: Box<[u64]>,
    pub capacity: u64,
    pub item_count: u64,
    probes: u8,
}

impl Layer {
    pub fn new(shape: LayerShape) -> Self {
        Self {
            words: vec![0; shape.words as usize].into(),
            capacity: shape.capacity,
            item_count: 0,
            probes: shape.probes,
        }
    }

    pub fn shape(&self) -> LayerShape {
        LayerShape {
            capacity: self.capacity,
            words: self.words.len() as u64,
            probes: self.probes,
        }
    }

    pub fn room(&self) -> u64 {
        self.capacity - self.item_count
    }

    pub fn memory_bytes(&self) -> usize {
        // The allocator rounds a large block up, but the extra pages are never touched and so take
        // no memory.
        let bytes = size_of_val(&*self.words);
        allocation(bytes).min(bytes.next_multiple_of(PAGE_BYTES))
    }

    /// Returns the item's bits, by double hashing. Each step is scrambled before it is scaled to
    /// the layer: plain steps give only `bits²` patterns, too few for a small layer with a low
    /// error rate.
    fn bits_of(&self, item: ItemHash) -> impl Iterator<Item = u32> + use<> {
        let hash = u128::from_le_bytes(item.0);
        let (start, step) = (hash as u64, (hash >> 64) as u64 | 1);
        let bits = self.words.len() as u128 * 64;
        (0..u64::from(self.probes)).map(move |probe| {
            let point = start.wrapping_add(probe.wrapping_mul(step));
            let scrambled = (point ^ (point >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            ((u128::from(scrambled) * bits) >> 64) as u32
        })
    }

    fn is_set(&self, bit: u32) -> bool {
        self.words[bit as usize / 64] >> (bit % 64) & 1 == 1
    }

    pub fn flip(&mut self, bit: u32) {
        self.words[bit as usize / 64] ^= 1 << (bit % 64);
    }

    pub fn contains(&self, item: ItemHash) -> bool {
        self.bits_of(item).all(|bit| self.is_set(bit))
    }

    /// Sets the item's bits, and adds those that were clear to `flipped`.
    pub fn insert(&mut self, item: ItemHash, mut flipped: Option<&mut Vec<u32>>) {
        for bit in self.bits_of(item) {
            if let Some(flipped) = &mut flipped
                && !self.is_set(bit)
            {
                flipped.push(bit);
            }
            self.words[bit as usize / 64] |= 1 << (bit % 64);
        }
        self.item_count += 1;
    }

    /// Visits the pieces that have a bit set, each as the index of its first word and its bytes.
    pub fn pieces(&self, mut visit: impl FnMut(u64, &[u8])) {
        let mut bytes = Vec::new();
        for (index, piece) in self.words.chunks(PIECE_WORDS).enumerate() {
            if piece.iter().any(|word| *word != 0) {
                bytes.clear();
                bytes.extend(piece.iter().map(|word| word.to_le_bytes()));
                visit((index * PIECE_WORDS) as u64, bytes.as_flattened());
            }
        }
    }
}
