//! The changes that a stream's consumer group can undergo. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupEdit<'a> {
    Placeholder(&'a [u8]),
}
