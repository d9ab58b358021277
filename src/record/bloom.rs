//! These are the changes that a Bloom filter can undergo. As in `op.rs`, the order of variants and
//! fields is the disk format.

use serde::{Deserialize, Serialize};

use super::codec;

/// `BloomEdit` is a change to a Bloom filter. All but `Create` need the filter to exist, and act on
/// its last layer.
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

/// `BloomSettings` holds the settings by which a filter's later layers are sized. `apply` only
/// stores them, and never calculates with them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BloomSettings {
    pub error_rate: f64,
    /// The factor by which each layer grows, or `None` for a filter that does not scale.
    pub expansion: Option<u64>,
}

/// `LayerShape` holds the dimensions of one layer of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerShape {
    /// How many items the layer takes.
    pub capacity: u64,
    /// The layer's size, in words of 64 bits.
    pub words: u64,
    /// How many bits an item sets.
    pub probes: u8,
}

/// `ItemHash` is an item's 128-bit XXH3 hash, little-endian, which is all that a filter knows about
/// the item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ItemHash(pub [u8; 16]);

impl ItemHash {
    pub fn of(item: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(item).to_le_bytes())
    }
}
