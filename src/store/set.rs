//! Sets: packed members while they are few and short, then a table of entries without payload.

use super::apply::Misfit;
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
) -> Result<(), Misfit> {
    if !matches!(entry.value(), Value::Set(_)) {
        return Err(Misfit::WrongType);
    }
    match edit {
        SetEdit::Add(members) => {
            for &member in members {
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
