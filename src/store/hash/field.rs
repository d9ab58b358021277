//! A `HashField` is one field of a hash, read from either layout.

use crate::store::entry::ElementEntry;
use crate::store::packed::{self, PackedItem};

/// A hash with more fields than this is not packed.
pub const PACKED_LEN_MAX: usize = 64;

/// A field has a name, a value and perhaps a deadline, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashField<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<u64>,
}

impl<'a> HashField<'a> {
    pub(super) fn of_items((name, value): (PackedItem<'a>, PackedItem<'a>)) -> Self {
        Self {
            name: name.bytes,
            value: value.bytes,
            deadline: None,
        }
    }

    pub(super) fn of_entry(entry: &'a ElementEntry) -> Self {
        Self {
            name: entry.key(),
            value: entry.payload(),
            deadline: entry.deadline(),
        }
    }

    /// Returns whether the name and the value are short enough to be packed.
    pub(super) fn is_short(self) -> bool {
        self.name.len().max(self.value.len()) <= packed::ITEM_BYTES_MAX
    }
}
