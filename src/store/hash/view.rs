//! A `Hash` reads a hash in either layout, and can leave out the fields that have expired.

use super::field::HashField;
use super::large::LargeHash;
use crate::record::HashEdit;
use crate::store::batches::in_batches;
use crate::store::entry::ElementEntry;
use crate::store::packed::{self, PackedItem};

/// A hash is a read-only view of fields with distinct names.
#[derive(Clone, Copy)]
pub struct Hash<'a> {
    layout: Layout<'a>,
    /// The time by which fields count as expired. If it is `None`, all stored fields are visible.
    now: Option<u64>,
}

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a LargeHash),
}

impl<'a> Hash<'a> {
    pub(in crate::store) fn packed(payload: &'a [u8]) -> Self {
        let layout = Layout::Packed(payload);
        Self { layout, now: None }
    }

    pub(in crate::store) fn large(large: &'a LargeHash) -> Self {
        let layout = Layout::Large(large);
        Self { layout, now: None }
    }

    /// Returns the same hash without the fields that have expired by `now`.
    pub(in crate::store) fn at(self, now: u64) -> Self {
        let now = Some(now);
        Self { now, ..self }
    }

    /// Returns the number of visible fields. This takes a step for each expired field that is still
    /// stored.
    pub fn len(self) -> usize {
        match self.layout {
            Layout::Packed(payload) => packed_pairs(payload).count(),
            Layout::Large(large) => {
                large.table().len() - self.now.map_or(0, |now| large.due_fields(now).count())
            }
        }
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<HashField<'a>> {
        match self.layout {
            Layout::Packed(payload) => find_packed(payload, name).map(HashField::of_items),
            Layout::Large(large) => self.shown(large.table().get(name)?),
        }
    }

    pub fn fields(self) -> Box<dyn Iterator<Item = HashField<'a>> + 'a> {
        match self.layout {
            Layout::Packed(payload) => Box::new(packed_pairs(payload).map(HashField::of_items)),
            Layout::Large(large) => {
                let entries = large.table().iter();
                Box::new(entries.filter_map(move |entry| self.shown(entry)))
            }
        }
    }

    /// Visits about `count` fields from `cursor` on, and returns the next cursor, or 0 at the end.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(HashField<'a>)) -> u64 {
        match self.layout {
            Layout::Large(large) if large.has_outgrown_packing() => {
                large.table().scan(cursor, count, |entry| {
                    if let Some(field) = self.shown(entry) {
                        visit(field);
                    }
                })
            }
            // A small hash may change its layout between calls, which no cursor would survive.
            _ => {
                for field in self.fields() {
                    visit(field);
                }
                0
            }
        }
    }

    /// Picks a field, each with the same chance. At least one field must be visible.
    pub fn random(self, rng: &mut fastrand::Rng) -> HashField<'a> {
        let picked = match self.layout {
            Layout::Packed(payload) => {
                let rank = rng.usize(..self.len());
                packed_pairs(payload).nth(rank).map(HashField::of_items)
            }
            Layout::Large(large) if self.now.is_some_and(|now| large.is_expired(now)) => None,
            Layout::Large(large) => {
                std::iter::from_fn(|| large.table().random(rng)).find_map(|entry| self.shown(entry))
            }
        };
        picked.expect("a hash that a lookup finds has a field")
    }

    pub(in crate::store) fn describe(self, mut emit: impl FnMut(HashEdit<'a>)) {
        in_batches(
            self.fields().map(|field| (field.name, field.value)),
            |(name, value)| name.len() + value.len(),
            |pairs| emit(HashEdit::Set(pairs)),
        );
        let Layout::Large(large) = self.layout else {
            return;
        };
        let deadlines = large.deadlines();
        let mut deadlines = deadlines.skip_while(|(at, _)| self.hides(*at)).peekable();
        while let Some(&(deadline, _)) = deadlines.peek() {
            in_batches(
                std::iter::from_fn(|| Some(deadlines.next_if(|(at, _)| *at == deadline)?.1)),
                |name| name.len(),
                |fields| {
                    let deadline = Some(deadline);
                    emit(HashEdit::SetDeadline { deadline, fields })
                },
            );
        }
    }

    fn hides(self, deadline: u64) -> bool {
        self.now.is_some_and(|now| deadline <= now)
    }

    #[inline]
    fn shown(self, entry: &'a ElementEntry) -> Option<HashField<'a>> {
        let field = HashField::of_entry(entry);
        (!field.deadline.is_some_and(|at| self.hides(at))).then_some(field)
    }
}

/// Returns the name and the value of each field of a packed hash.
#[inline]
fn packed_pairs(payload: &[u8]) -> impl Iterator<Item = (PackedItem<'_>, PackedItem<'_>)> {
    let mut items = packed::items(payload);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}

#[inline]
pub(super) fn find_packed<'a>(
    payload: &'a [u8],
    name: &[u8],
) -> Option<(PackedItem<'a>, PackedItem<'a>)> {
    packed_pairs(payload).find(|(item, _)| item.bytes == name)
}
