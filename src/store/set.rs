//! Sets: packed members while they are few and short, then a table of entries without payload.

use super::STRING_BYTES_MAX;
use super::apply::ApplyError;
use super::entry::{Entry, Form};
use super::packed;
use super::table::Table;
use super::value::{Large, Value, in_batches};
use crate::record::SetEdit;

const PACKED_LEN_MAX: usize = 128;

#[derive(Clone, Copy)]
pub struct Set<'a>(Layout<'a>);

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a Table),
}

impl<'a> Set<'a> {
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(payload))
    }

    pub(super) fn large(table: &'a Table) -> Self {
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
            Layout::Large(table) => Box::new(table.iter().map(Entry::key)),
        }
    }

    /// Picks a member, each with the same chance.
    pub fn random(self, rng: &mut fastrand::Rng) -> &'a [u8] {
        let picked = match self.0 {
            Layout::Packed(payload) => {
                let item = packed::items(payload).nth(rng.usize(..self.len()));
                item.map(|item| item.bytes)
            }
            Layout::Large(table) => table.random(rng).map(Entry::key),
        };
        picked.expect("a stored set is not empty")
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A packed set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8])) -> u64 {
        match self.0 {
            Layout::Packed(_) => {
                self.members().for_each(visit);
                0
            }
            Layout::Large(table) => table.scan(cursor, count, |entry| visit(entry.key())),
        }
    }

    pub(super) fn describe(self, mut emit: impl FnMut(SetEdit<'a>)) {
        in_batches(
            self.members(),
            |member| member.len(),
            |members| emit(SetEdit::Add(members)),
        );
    }
}

pub(super) enum Undo {
    Added(Box<[u8]>),
    Removed(Box<[u8]>),
}

pub(super) fn apply(
    entry: &mut Entry,
    edit: &SetEdit,
    mut undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    if !matches!(entry.value(), Value::Set(_)) {
        return Err(ApplyError::WrongType);
    }
    match edit {
        SetEdit::Add(members) => {
            for &member in members {
                if member.len() > STRING_BYTES_MAX {
                    return Err(ApplyError::OutOfRange);
                }
                if add(entry, member)
                    && let Some(undo) = &mut undo
                {
                    undo.push(Undo::Added(member.into()));
                }
            }
        }
        SetEdit::Remove(members) => {
            for &member in members {
                if remove(entry, member)
                    && let Some(undo) = &mut undo
                {
                    undo.push(Undo::Removed(member.into()));
                }
            }
        }
    }
    Ok(())
}

pub(super) fn revert(entry: &mut Entry, undo: Undo) {
    match undo {
        Undo::Added(member) => remove(entry, &member),
        Undo::Removed(member) => add(entry, &member),
    };
}

fn add(entry: &mut Entry, member: &[u8]) -> bool {
    if let Some(Large::Set(table)) = entry.large_mut() {
        return add_to_table(table, member);
    }
    let set = Set::packed(entry.payload());
    if set.contains(member) {
        return false;
    }
    if member.len() <= packed::ITEM_BYTES_MAX && set.len() < PACKED_LEN_MAX {
        packed::push(entry, member);
    } else {
        let mut table = Table::default();
        for member in set.members().chain([member]) {
            add_to_table(&mut table, member);
        }
        entry.set_large(Large::Set(table));
    }
    true
}

fn add_to_table(table: &mut Table, member: &[u8]) -> bool {
    table.edit(member, |slot| {
        let is_new = slot.is_none();
        slot.get_or_insert_with(|| Entry::new(member, Form::String, b"", None));
        is_new
    })
}

fn remove(entry: &mut Entry, member: &[u8]) -> bool {
    if let Some(Large::Set(table)) = entry.large_mut() {
        return table.edit(member, Option::take).is_some();
    }
    let found = packed::items(entry.payload()).find(|item| item.bytes == member);
    found
        .map(|item| item.range)
        .map(|range| entry.splice(range, &[]))
        .is_some()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn view(entry: &Entry) -> Set<'_> {
        match entry.value() {
            Value::Set(set) => set,
            _ => panic!("not a set"),
        }
    }

    fn check(entry: &Entry, model: &BTreeSet<&[u8]>) {
        let set = view(entry);
        assert_eq!(set.len(), model.len());
        assert_eq!(&set.members().collect::<BTreeSet<_>>(), model);
        assert!(model.iter().all(|member| set.contains(member)));
    }

    fn member() -> impl Strategy<Value = Vec<u8>> {
        let len = prop_oneof![500 => 0..3usize, 1 => 64..66usize];
        (0..150u8, len).prop_map(|(byte, len)| vec![byte; len])
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn a_set_follows_a_plain_one_there_and_back(
            steps in vec((prop::bool::weighted(0.7), vec(member(), 1..80)), 1..16),
        ) {
            let empty = || Entry::new(b"key", Form::Set, b"", None);
            let (mut entry, mut model, mut history) = (empty(), BTreeSet::new(), vec![]);
            for (adds, members) in &steps {
                let (before, mut undo) = (model.clone(), vec![]);
                let members: Vec<_> = members.iter().map(Vec::as_slice).collect();
                let edit = if *adds {
                    model.extend(&members);
                    SetEdit::Add(members)
                } else {
                    model.retain(|member| !members.contains(member));
                    SetEdit::Remove(members)
                };
                apply(&mut entry, &edit, Some(&mut undo)).unwrap();
                check(&entry, &model);
                prop_assert_eq!(undo.len(), before.len().abs_diff(model.len()));
                history.push((before, undo));
            }
            let mut rebuilt = empty();
            view(&entry).describe(|edit| apply(&mut rebuilt, &edit, None).unwrap());
            check(&rebuilt, &model);
            for (before, undo) in history.into_iter().rev() {
                undo.into_iter().rev().for_each(|step| revert(&mut entry, step));
                check(&entry, &before);
            }
        }
    }
}
