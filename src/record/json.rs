//! The changes that a JSON document can undergo. As in `op.rs`, the order is the format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JsonEdit<'a> {
    Placeholder(&'a [u8]),
}

impl JsonEdit<'_> {
    /// The text of the whole document, if this edit replaces it.
    pub fn whole_document(&self) -> Option<&[u8]> {
        todo!()
    }
}
