//! A hash that is too big to pack, or that has field deadlines, uses the large layout.

use super::deadlines::FieldDeadlines;
use super::field::{HashField, PACKED_LEN_MAX};
use crate::store::entry::{ElementEntry, Encoding};
use crate::store::table::ElementTable;

/// A large hash is a table of fields, with an index of their deadlines.
#[derive(Default)]
pub struct LargeHash {
    /// An entry for each field, with its value as payload and its deadline as the entry's.
    table: ElementTable,
    deadlines: FieldDeadlines,
    has_outgrown_packing: bool,
}

impl LargeHash {
    /// Returns the earliest field deadline, or `u64::MAX` if there is none.
    #[inline]
    pub fn next_deadline(&self) -> u64 {
        self.deadlines.earliest()
    }

    /// Returns the earliest field deadline that is later than `now`, or `u64::MAX` if there is
    /// none.
    pub fn next_deadline_after(&self, now: u64) -> u64 {
        self.deadlines.earliest_after(now)
    }

    /// Returns whether every field has expired by `now`.
    #[inline]
    pub fn is_expired(&self, now: u64) -> bool {
        self.next_deadline() <= now
            && self.deadlines.len() == self.table.len()
            && self.deadlines.latest().is_some_and(|latest| latest <= now)
    }

    /// Returns the names of the fields that have expired by `now`, earliest first.
    pub fn due_fields(&self, now: u64) -> impl Iterator<Item = &[u8]> {
        self.deadlines()
            .map_while(move |(deadline, name)| (deadline <= now).then_some(name))
    }

    pub fn memory_bytes(&self) -> usize {
        self.table.memory_bytes() + self.deadlines.memory_bytes()
    }

    #[inline]
    pub(in crate::store) fn table(&self) -> &ElementTable {
        &self.table
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.deadlines.iter()
    }

    /// Returns whether the hash has ever been too big to pack. It then keeps its table even if it
    /// shrinks, since a scan may be under way, and a cursor means nothing to another table.
    pub(super) fn has_outgrown_packing(&self) -> bool {
        self.has_outgrown_packing
    }

    pub(super) fn can_be_packed(&self) -> bool {
        !self.has_outgrown_packing && self.deadlines.len() == 0
    }

    pub(super) fn put(&mut self, field: HashField) {
        let HashField {
            name,
            value,
            deadline,
        } = field;
        let old_deadline = self.table.edit(name, |cell| match cell {
            Some(entry) => {
                entry.splice(0..entry.payload().len(), &[value]);
                replace_deadline(entry, deadline)
            }
            None => {
                *cell = Some(ElementEntry::new(name, Encoding::String, value, deadline));
                None
            }
        });
        self.deadlines.change(name, old_deadline, deadline);
        self.has_outgrown_packing |= !field.is_short() || self.table.len() > PACKED_LEN_MAX;
    }

    /// Returns whether the field existed.
    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        let Some(entry) = self.table.edit(name, Option::take) else {
            return false;
        };
        self.deadlines.change(name, entry.deadline(), None);
        true
    }

    /// Returns whether the field exists.
    pub(super) fn set_deadline(&mut self, name: &[u8], deadline: Option<u64>) -> bool {
        let replace =
            |cell: &mut Option<ElementEntry>| Some(replace_deadline(cell.as_mut()?, deadline));
        let Some(old) = self.table.edit(name, replace) else {
            return false;
        };
        self.deadlines.change(name, old, deadline);
        true
    }
}

fn replace_deadline(entry: &mut ElementEntry, deadline: Option<u64>) -> Option<u64> {
    let old = entry.deadline();
    entry.set_deadline(deadline);
    old
}
