//! A `Set` reads a set in either layout.

use crate::record::SetEdit;
use crate::store::batches::in_batches;
use crate::store::entry::ElementEntry;
use crate::store::packed;
use crate::store::table::ElementTable;

/// A set is a read-only view of distinct members in no particular order.
#[derive(Clone, Copy)]
pub struct Set<'a>(Layout<'a>);

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a ElementTable),
}

impl<'a> Set<'a> {
    pub(in crate::store) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(payload))
    }

    pub(in crate::store) fn large(table: &'a ElementTable) -> Self {
        Self(Layout::Large(table))
    }

    pub fn len(self) -> usize {
        match self.0 {
            Layout::Packed(payload) => packed::items(payload).count(),
            Layout::Large(table) => table.len(),
        }
    }

    pub fn contains(self, member: &[u8]) -> bool {
        match self.0 {
            Layout::Packed(payload) => packed::items(payload).any(|item| item.bytes == member),
            Layout::Large(table) => table.get(member).is_some(),
        }
    }

    pub fn members(self) -> Box<dyn Iterator<Item = &'a [u8]> + 'a> {
        match self.0 {
            Layout::Packed(payload) => Box::new(packed::items(payload).map(|item| item.bytes)),
            Layout::Large(table) => Box::new(table.iter().map(ElementEntry::key)),
        }
    }

    /// Picks a member, each with the same chance.
    pub fn random(self, rng: &mut fastrand::Rng) -> &'a [u8] {
        let picked = match self.0 {
            Layout::Packed(payload) => {
                let item = packed::items(payload).nth(rng.usize(..self.len()));
                item.map(|item| item.bytes)
            }
            Layout::Large(table) => table.random(rng).map(ElementEntry::key),
        };
        picked.expect("a stored set is not empty")
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A packed set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8])) -> u64 {
        match self.0 {
            Layout::Packed(_) => {
                for member in self.members() {
                    visit(member);
                }
                0
            }
            Layout::Large(table) => table.scan(cursor, count, |entry| visit(entry.key())),
        }
    }

    pub(in crate::store) fn describe(self, mut emit: impl FnMut(SetEdit<'a>)) {
        in_batches(
            self.members(),
            |member| member.len(),
            |members| emit(SetEdit::Add(members)),
        );
    }
}
