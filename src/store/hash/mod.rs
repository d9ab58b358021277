//! Hashes: fields and values packed in turn while they are few, short and without deadlines, and
//! otherwise a table of entries.

mod deadlines;
mod edit;
mod large;
#[cfg(test)]
mod tests;

pub(super) use self::edit::{Undo, apply, revert};
pub(super) use self::large::LargeHash;
use super::entry::Entry;
use super::packed::{self, Item};
use super::value::in_batches;
use crate::record::HashEdit;

const PACKED_LEN_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashField<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<u64>,
}

impl<'a> HashField<'a> {
    fn of_items((name, value): (Item<'a>, Item<'a>)) -> Self {
        Self {
            name: name.bytes,
            value: value.bytes,
            deadline: None,
        }
    }

    fn of_entry(entry: &'a Entry) -> Self {
        Self {
            name: entry.key(),
            value: entry.payload(),
            deadline: entry.deadline(),
        }
    }

    fn is_short(self) -> bool {
        self.name.len().max(self.value.len()) <= packed::ITEM_BYTES_MAX
    }
}

#[derive(Clone, Copy)]
pub struct Hash<'a> {
    layout: Layout<'a>,
    /// The time by which fields count as expired. Without one, all that are stored show.
    now: Option<u64>,
}

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a LargeHash),
}

impl<'a> Hash<'a> {
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        let layout = Layout::Packed(payload);
        Self { layout, now: None }
    }

    pub(super) fn large(large: &'a LargeHash) -> Self {
        let layout = Layout::Large(large);
        Self { layout, now: None }
    }

    /// The same hash without the fields that have expired by `now`.
    pub(super) fn at(self, now: u64) -> Self {
        let now = Some(now);
        Self { now, ..self }
    }

    /// It takes a step for each expired field that is still stored.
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
                    self.shown(entry).map(&mut visit);
                })
            }
            // A small hash may change its layout between calls, which no cursor would survive.
            _ => {
                self.fields().for_each(visit);
                0
            }
        }
    }

    /// Picks a field, each with the same chance. The hash must show at least one.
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

    pub(super) fn describe(self, mut emit: impl FnMut(HashEdit<'a>)) {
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
    fn shown(self, entry: &'a Entry) -> Option<HashField<'a>> {
        let field = HashField::of_entry(entry);
        (!field.deadline.is_some_and(|at| self.hides(at))).then_some(field)
    }
}

/// The name and the value of each field.
#[inline]
fn packed_pairs(payload: &[u8]) -> impl Iterator<Item = (Item<'_>, Item<'_>)> {
    let mut items = packed::items(payload);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}

#[inline]
fn find_packed<'a>(payload: &'a [u8], name: &[u8]) -> Option<(Item<'a>, Item<'a>)> {
    packed_pairs(payload).find(|(item, _)| item.bytes == name)
}
