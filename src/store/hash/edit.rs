//! These functions apply edits to a hash, move it between layouts, and undo edits.

use super::field::{HashField, PACKED_LEN_MAX};
use super::large::LargeHash;
use super::view::{Hash, find_packed};
use crate::record::HashEdit;
use crate::store::entry::{ElementEntry, Encoding};
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::limits::STRING_BYTES_MAX;
use crate::store::packed;
use crate::store::value::Value;

/// An undo step says how one field was before an edit.
pub enum HashUndo {
    Absent(Box<[u8]>),
    /// The field existed, with the name, value and deadline of this entry.
    Present(ElementEntry),
    Deadline(Box<[u8]>, Option<u64>),
}

impl HashUndo {
    fn of_field(entry: &Entry, name: &[u8]) -> Self {
        match stored_field(entry, name) {
            Some(old) => Self::Present(ElementEntry::new(
                name,
                Encoding::String,
                old.value,
                old.deadline,
            )),
            None => Self::Absent(name.into()),
        }
    }

    fn of_deadline(entry: &Entry, name: &[u8]) -> Self {
        let old = stored_field(entry, name).and_then(|field| field.deadline);
        Self::Deadline(name.into(), old)
    }
}

pub fn apply(
    entry: &mut Entry,
    edit: &HashEdit,
    mut undo: Option<&mut Vec<HashUndo>>,
) -> Result<(), ApplyError> {
    if !matches!(entry.value(), Value::Hash(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut remember = |step: fn(&Entry, &[u8]) -> HashUndo, entry: &Entry, name: &[u8]| {
        if let Some(undo) = &mut undo {
            undo.push(step(entry, name));
        }
    };
    match edit {
        HashEdit::Set(pairs) => {
            for &(name, value) in pairs {
                if name.len().max(value.len()) > STRING_BYTES_MAX {
                    return Err(ApplyError::OutOfRange);
                }
                remember(HashUndo::of_field, entry, name);
                let deadline = None;
                put(
                    entry,
                    HashField {
                        name,
                        value,
                        deadline,
                    },
                );
            }
        }
        HashEdit::Remove(names) => {
            for name in names {
                remember(HashUndo::of_field, entry, name);
                if !remove(entry, name) {
                    return Err(ApplyError::Missing);
                }
            }
        }
        HashEdit::SetDeadline { deadline, fields } => {
            for name in fields {
                remember(HashUndo::of_deadline, entry, name);
                if !unpack(entry).set_deadline(name, *deadline) {
                    return Err(ApplyError::Missing);
                }
            }
        }
    }
    pack_if_possible(entry);
    Ok(())
}

pub fn revert(entry: &mut Entry, undo: HashUndo) {
    match undo {
        HashUndo::Absent(name) => {
            remove(entry, &name);
        }
        HashUndo::Present(old) => put(entry, HashField::of_entry(&old)),
        HashUndo::Deadline(name, old) => {
            unpack(entry).set_deadline(&name, old);
        }
    }
    pack_if_possible(entry);
}

fn stored_field<'a>(entry: &'a Entry, name: &[u8]) -> Option<HashField<'a>> {
    match entry.value() {
        Value::Hash(hash) => hash.get(name),
        _ => None,
    }
}

fn put(entry: &mut Entry, field: HashField) {
    if entry.encoding() == Encoding::Hash && field.deadline.is_none() && field.is_short() {
        if let Some((_, old)) = find_packed(entry.payload(), field.name) {
            return packed::put(entry, old.range, field.value);
        }
        if Hash::packed(entry.payload()).len() < PACKED_LEN_MAX {
            return push_packed(entry, field);
        }
    }
    unpack(entry).put(field);
}

fn push_packed(entry: &mut Entry, field: HashField) {
    let HashField { name, value, .. } = field;
    let end = entry.payload().len();
    let parts = [
        &packed::len_byte(name),
        name,
        &packed::len_byte(value),
        value,
    ];
    entry.splice(end..end, &parts);
}

/// Returns whether the field existed.
fn remove(entry: &mut Entry, name: &[u8]) -> bool {
    if let Some(Large::Hash(large)) = entry.large_mut() {
        return large.remove(name);
    }
    let Some((name, value)) = find_packed(entry.payload(), name) else {
        return false;
    };
    let range = name.range.start..value.range.end;
    entry.splice(range, &[]);
    true
}

/// Moves the hash to the large layout, unless it has that layout already.
#[inline]
fn unpack(entry: &mut Entry) -> &mut LargeHash {
    if entry.encoding() == Encoding::Hash {
        let mut large = LargeHash::default();
        for field in Hash::packed(entry.payload()).fields() {
            large.put(field);
        }
        entry.set_large(Large::Hash(large));
    }
    match entry.large_mut() {
        Some(Large::Hash(large)) => large,
        _ => unreachable!("the entry holds a hash"),
    }
}

#[inline]
fn pack_if_possible(entry: &mut Entry) {
    if let Some(Large::Hash(large)) = entry.large_mut()
        && large.can_be_packed()
    {
        let large = std::mem::take(large);
        entry.set_payload(Encoding::Hash, b"");
        for field in Hash::large(&large).fields() {
            push_packed(entry, field);
        }
    }
}
