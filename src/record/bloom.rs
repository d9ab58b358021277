//! The changes that a Bloom filter can undergo. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BloomEdit<'a> {
    Placeholder(&'a [u8]),
}
