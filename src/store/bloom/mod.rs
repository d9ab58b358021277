//! Bloom filters: layers of bits, of which only the last takes new items.

mod edit;
mod layer;
#[cfg(test)]
mod tests;

pub(super) use edit::{Undo, apply, empty, revert};
use layer::Layer;

use super::STRING_BYTES_MAX;
use super::memory::allocation;
use crate::record::{BloomEdit, BloomSettings, ItemHash, LayerShape};

pub const LAYER_BYTES_MAX: u64 = 64 << 20;
/// A lookup visits every layer. Only a filter with an expansion of 1 gets this far.
const LAYERS_MAX: usize = 1024;

/// A stored filter has at least one layer, and all but its last are full.
pub struct BloomFilter {
    settings: BloomSettings,
    layers: Vec<Layer>,
    extent: Extent,
    layers_memory_bytes: usize,
}

/// How far a filter has grown. A handler can carry one forward to plan several layers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub layers: usize,
    /// Of the bits alone.
    pub bytes: u64,
}

impl Extent {
    /// With one more layer, unless that passes a limit.
    pub fn with(self, shape: LayerShape) -> Option<Self> {
        let (layers, added) = (self.layers + 1, shape.words.saturating_mul(8));
        let bytes = self.bytes.saturating_add(added);
        (added <= LAYER_BYTES_MAX && layers <= LAYERS_MAX && bytes <= STRING_BYTES_MAX as u64)
            .then_some(Self { layers, bytes })
    }
}

impl BloomFilter {
    pub fn contains(&self, item: ItemHash) -> bool {
        // Later layers hold the most.
        self.layers.iter().rev().any(|layer| layer.contains(item))
    }

    pub fn settings(&self) -> BloomSettings {
        self.settings
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.capacity).sum()
    }

    pub fn item_count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.item_count).sum()
    }

    /// The last layer's capacity, and how much of it is left.
    pub fn last_capacity_and_room(&self) -> (u64, u64) {
        let last = self.layers.last().expect("a stored filter has a layer");
        (last.capacity, last.room())
    }

    /// Its heap memory, in constant time.
    pub(super) fn memory_bytes(&self) -> usize {
        allocation(self.layers.capacity() * size_of::<Layer>()) + self.layers_memory_bytes
    }

    /// Gives the edits that rebuild it in a missing key.
    pub(super) fn describe(&self, mut emit: impl FnMut(BloomEdit)) {
        for (index, layer) in self.layers.iter().enumerate() {
            emit(match index {
                0 => BloomEdit::Create(self.settings, layer.shape()),
                _ => BloomEdit::Grow(layer.shape()),
            });
            layer.pieces(|first, bytes| emit(BloomEdit::SetWords { first, bytes }));
            emit(BloomEdit::SetItemCount(layer.item_count));
        }
    }

    /// Gives its facts for the digest, each as a letter and two parts.
    pub(super) fn facts(&self, mut add: impl FnMut(u8, &[u8], &[u8])) {
        let mut add = |letter, numbers: &[u64], bytes: &[u8]| {
            let numbers: Vec<_> = numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
            add(letter, &numbers, bytes);
        };
        let (rate, expansion) = (self.settings.error_rate, self.settings.expansion);
        add(b'B', &[rate.to_bits(), expansion.unwrap_or(0)], b"");
        for (index, layer) in (0..).zip(&self.layers) {
            let (shape, count) = (layer.shape(), layer.item_count);
            let numbers = [
                index,
                shape.capacity,
                shape.words,
                shape.probes.into(),
                count,
            ];
            add(b'L', &numbers, b"");
            layer.pieces(|first, bytes| add(b'W', &[index, first], bytes));
        }
    }
}
