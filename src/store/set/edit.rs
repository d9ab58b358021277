//! These functions apply edits to a set, move it to the large layout, and undo edits.

use super::view::Set;
use crate::record::SetEdit;
use crate::store::entry::{ElementEntry, Encoding};
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::limits::STRING_BYTES_MAX;
use crate::store::packed;
use crate::store::table::ElementTable;
use crate::store::value::Value;

const PACKED_LEN_MAX: usize = 128;

/// An undo step names a member that an edit has added or removed.
pub(in crate::store) enum SetUndo {
    Added(Box<[u8]>),
    Removed(Box<[u8]>),
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &SetEdit,
    mut undo: Option<&mut Vec<SetUndo>>,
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
                    undo.push(SetUndo::Added(member.into()));
                }
            }
        }
        SetEdit::Remove(members) => {
            for &member in members {
                if remove(entry, member)
                    && let Some(undo) = &mut undo
                {
                    undo.push(SetUndo::Removed(member.into()));
                }
            }
        }
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, undo: SetUndo) {
    match undo {
        SetUndo::Added(member) => remove(entry, &member),
        SetUndo::Removed(member) => add(entry, &member),
    };
}

/// Returns whether the member is new.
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
        let mut table = ElementTable::default();
        for member in set.members().chain([member]) {
            add_to_table(&mut table, member);
        }
        entry.set_large(Large::Set(table));
    }
    true
}

fn add_to_table(table: &mut ElementTable, member: &[u8]) -> bool {
    table.edit(member, |cell| {
        let is_new = cell.is_none();
        cell.get_or_insert_with(|| ElementEntry::new(member, Encoding::String, b"", None));
        is_new
    })
}

/// Returns whether the member was there.
fn remove(entry: &mut Entry, member: &[u8]) -> bool {
    if let Some(Large::Set(table)) = entry.large_mut() {
        return table.edit(member, Option::take).is_some();
    }
    let found = packed::items(entry.payload()).find(|item| item.bytes == member);
    let Some(range) = found.map(|item| item.range) else {
        return false;
    };
    entry.splice(range, &[]);
    true
}
