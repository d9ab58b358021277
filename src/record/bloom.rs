//! The changes that a Bloom filter can undergo. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

use super::codec;

/// All but `Create` need the filter to exist, and act on its last layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BloomEdit<'a> {
    /// Creates the key, which must be missing, with one empty layer.
    Create(BloomSettings, LayerShape),
    /// Adds an empty layer after the last, which must be full.
    Grow(LayerShape),
    /// Sets each item's bits, and counts it.
    Add(Vec<ItemHash>),
    /// Overwrites little-endian words, from word `first` on.
    SetWords {
        first: u64,
        #[serde(serialize_with = "codec::bytes")]
        bytes: &'a [u8],
    },
    SetItemCount(u64),
}

/// What further layers are sized by. They are only kept by `apply`, never calculated with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BloomSettings {
    pub error_rate: f64,
    /// `None` for a filter that does not scale.
    pub expansion: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerShape {
    /// How many items it takes.
    pub capacity: u64,
    /// Its size, in words of 64 bits.
    pub words: u64,
    /// How many bits an item sets.
    pub probes: u8,
}

/// All that a filter knows of an item: its 128-bit XXH3 hash, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ItemHash(pub [u8; 16]);

impl ItemHash {
    pub fn of(item: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(item).to_le_bytes())
    }
}
