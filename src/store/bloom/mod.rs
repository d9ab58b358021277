//! A Bloom filter consists of layers of bits, of which only the last takes new items.

mod edit;
mod filter;
mod layer;
#[cfg(test)]
mod tests;

pub(super) use edit::{BloomUndo, apply, empty, revert};
pub use filter::{BloomFilter, Extent, LAYER_BYTES_MAX};
