//! A footprint estimates the memory that an op takes, for limits that are checked before the op is
//! applied.

use super::json;
use crate::record::{
    BloomEdit, Change, GroupEdit, HashEdit, JsonEdit, KeyEdit, ListEdit, SemaphoreEdit, SetEdit,
    StreamEdit, StringEdit, ZsetEdit,
};

// These are rough sizes of what an element of a large collection takes besides its own bytes.
const LIST_ITEM_BYTES: usize = 4;
const TABLE_ENTRY_BYTES: usize = 24;
const TREE_ENTRY_BYTES: usize = 48;

/// The footprint is the memory that an op adds if everything that it writes is new.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// The bytes that the op carries. They are stored in the record, and again in the data.
    pub payload_bytes: usize,
    /// The memory that the data structure takes on top of the payload.
    pub structure_bytes: usize,
}

impl Footprint {
    /// Returns `None` for an op that only removes data, or only keeps the counts of a removal.
    ///
    /// The zeros that pad a string are left out. They are bounded by `max-value-bytes`, however
    /// many ops of one command write beyond the end.
    #[inline]
    pub fn of(change: &Change) -> Option<Self> {
        Some(match change {
            Change::String(
                StringEdit::Set { value: bytes, .. }
                | StringEdit::SetVersioned { value: bytes, .. }
                | StringEdit::Write { bytes, .. },
            )
            | Change::List(
                ListEdit::Set { item: bytes, .. } | ListEdit::Insert { item: bytes, .. },
            )
            | Change::Json(JsonEdit::Append { suffix: bytes, .. })
            | Change::Bloom(BloomEdit::SetWords { bytes, .. }) => {
                Self::of_elements([bytes.len()], 0)
            }
            Change::Json(
                JsonEdit::Set { value: text, .. } | JsonEdit::Insert { items: text, .. },
            ) => Self {
                payload_bytes: text.len(),
                structure_bytes: json::tree_bytes(text),
            },
            Change::List(ListEdit::Push { items, .. }) => {
                Self::of_elements(items.iter().map(|item| item.len()), LIST_ITEM_BYTES)
            }
            Change::Hash(HashEdit::Set(fields)) => {
                Self::of_elements(fields.iter().map(pair_bytes), TABLE_ENTRY_BYTES)
            }
            Change::Hash(HashEdit::SetDeadline { fields, .. }) => {
                Self::of_elements(fields.iter().map(|name| name.len()), TREE_ENTRY_BYTES)
            }
            Change::Set(SetEdit::Add(members)) => {
                Self::of_elements(members.iter().map(|member| member.len()), TABLE_ENTRY_BYTES)
            }
            Change::Zset(ZsetEdit::Add(members)) => {
                let lengths = members
                    .iter()
                    .map(|(_, member)| size_of::<f64>() + member.len());
                Self::of_elements(lengths, TREE_ENTRY_BYTES)
            }
            Change::Stream(StreamEdit::Add(entries)) => {
                let pairs = entries.iter().flat_map(|(_, pairs)| pairs);
                Self::of_elements(pairs.map(pair_bytes), 2 * LIST_ITEM_BYTES)
            }
            Change::Stream(StreamEdit::Delay(entries)) => Self::of_tree_entries(entries),
            Change::Stream(StreamEdit::Group { edit, .. }) => match edit {
                GroupEdit::Serve { deliveries, .. } => Self::of_tree_entries(deliveries),
                GroupEdit::Defer(entries) => Self::of_tree_entries(entries),
                GroupEdit::Create(_) | GroupEdit::SetPosition(_) => Self::default(),
                _ => return None,
            },
            Change::Semaphore(SemaphoreEdit::Hold(holders)) => Self::of_tree_entries(holders),
            Change::Bloom(BloomEdit::Create(_, shape) | BloomEdit::Grow(shape)) => Self {
                payload_bytes: 0,
                structure_bytes: shape.words.min(u32::MAX.into()) as usize * size_of::<u64>(),
            },
            Change::Bloom(BloomEdit::Add(items)) => Self::of_elements([size_of_val(&**items)], 0),
            Change::Key(KeyEdit::SetDeadline(_)) | Change::Coordination(_) => Self::default(),
            _ => return None,
        })
    }

    /// Returns the memory taken in the data and in the record together.
    #[inline]
    pub fn total_bytes(self) -> usize {
        2 * self.payload_bytes + self.structure_bytes
    }

    #[inline]
    fn of_elements(lengths: impl IntoIterator<Item = usize>, bytes_each: usize) -> Self {
        lengths.into_iter().fold(Self::default(), |sum, len| Self {
            payload_bytes: sum.payload_bytes + len,
            structure_bytes: sum.structure_bytes + bytes_each,
        })
    }

    fn of_tree_entries<T>(entries: &[T]) -> Self {
        Self {
            payload_bytes: size_of_val(entries),
            structure_bytes: entries.len() * TREE_ENTRY_BYTES,
        }
    }
}

fn pair_bytes((name, value): &(&[u8], &[u8])) -> usize {
    name.len() + value.len()
}
