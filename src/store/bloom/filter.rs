//! A `BloomFilter` answers lookups over all its layers, and keeps them within the limits.

use super::layer::Layer;
use crate::record::{BloomEdit, BloomSettings, ItemHash, LayerShape};
use crate::store::limits::STRING_BYTES_MAX;
use crate::store::memory::allocation;

pub const LAYER_BYTES_MAX: u64 = 64 << 20;
/// Layers are limited because a lookup visits every one. Only a filter with an expansion of 1
/// reaches the limit.
const LAYERS_MAX: usize = 1024;

/// A Bloom filter is a set that may report items which were never added. A stored filter has at
/// least one layer, and all layers but the last are full.
pub struct BloomFilter {
    pub(super) settings: BloomSettings,
    pub(super) layers: Vec<Layer>,
    pub(super) extent: Extent,
    pub(super) layers_memory_bytes: usize,
}

/// The extent says how far a filter has grown. A handler can extend a copy to plan several layers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub layers: usize,
    /// The size of the layers' bits, without any overhead.
    pub bytes: u64,
}

impl Extent {
    /// Returns the extent with one more layer, or `None` if that would pass a limit.
    pub fn with(self, shape: LayerShape) -> Option<Self> {
        let layers = self.layers + 1;
        let added = shape.words.saturating_mul(8);
        let bytes = self.bytes.saturating_add(added);
        (added <= LAYER_BYTES_MAX && layers <= LAYERS_MAX && bytes <= STRING_BYTES_MAX as u64)
            .then_some(Self { layers, bytes })
    }
}

impl BloomFilter {
    pub fn contains(&self, item: ItemHash) -> bool {
        // The search starts at the last layer, since later layers hold the most items.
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

    /// Returns the last layer's capacity, and how much of it is left.
    pub fn last_capacity_and_room(&self) -> (u64, u64) {
        let last = self.layers.last().expect("a stored filter has a layer");
        (last.capacity, last.room())
    }

    /// Returns the filter's heap memory, in constant time.
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        allocation(self.layers.capacity() * size_of::<Layer>()) + self.layers_memory_bytes
    }

    /// Emits the edits that rebuild the filter in a missing key.
    pub(in crate::store) fn describe(&self, mut emit: impl FnMut(BloomEdit)) {
        for (index, layer) in self.layers.iter().enumerate() {
            emit(match index {
                0 => BloomEdit::Create(self.settings, layer.shape()),
                _ => BloomEdit::Grow(layer.shape()),
            });
            layer.pieces(|first, bytes| emit(BloomEdit::SetWords { first, bytes }));
            emit(BloomEdit::SetItemCount(layer.item_count));
        }
    }

    /// Passes the filter's facts for the digest to `add`, each as a letter and two parts.
    pub(in crate::store) fn facts(&self, mut add: impl FnMut(u8, &[u8], &[u8])) {
        let mut add = |letter, numbers: &[u64], bytes: &[u8]| {
            let numbers: Vec<_> = numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
            add(letter, &numbers, bytes);
        };
        let rate = self.settings.error_rate;
        let expansion = self.settings.expansion;
        add(b'B', &[rate.to_bits(), expansion.unwrap_or(0)], b"");
        for (index, layer) in (0..).zip(&self.layers) {
            let shape = layer.shape();
            let numbers = [
                index,
                shape.capacity,
                shape.words,
                shape.probes.into(),
                layer.item_count,
            ];
            add(b'L', &numbers, b"");
            layer.pieces(|first, bytes| add(b'W', &[index, first], bytes));
        }
    }
}
