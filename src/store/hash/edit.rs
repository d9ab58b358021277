//! Applies edits to a hash, moves it between layouts, and takes edits back.

use super::{Hash, HashField, LargeHash, PACKED_LEN_MAX, find_packed};
use crate::record::HashEdit;
use crate::store::apply::ApplyError;
use crate::store::entry::{Entry, Form};
use crate::store::packed;
use crate::store::string::STRING_BYTES_MAX;
use crate::store::value::{Large, Value};

/// How one field was before an edit.
pub enum Undo {
    Absent(Box<[u8]>),
    /// Its name, value and deadline.
    Held(Entry),
    Deadline(Box<[u8]>, Option<u64>),
}

impl Undo {
    fn of_field(entry: &Entry, name: &[u8]) -> Self {
        match stored_field(entry, name) {
            Some(old) => Self::Held(Entry::new(name, Form::String, old.value, old.deadline)),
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
    mut undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    if !matches!(entry.value(), Value::Hash(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut remember = |step: fn(&Entry, &[u8]) -> Undo, entry: &Entry, name: &[u8]| {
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
                remember(Undo::of_field, entry, name);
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
                remember(Undo::of_field, entry, name);
                if !remove(entry, name) {
                    return Err(ApplyError::Missing);
                }
            }
        }
        HashEdit::SetDeadline { deadline, fields } => {
            for name in fields {
                remember(Undo::of_deadline, entry, name);
                if !unpack(entry).set_deadline(name, *deadline) {
                    return Err(ApplyError::Missing);
                }
            }
        }
    }
    pack_if_possible(entry);
    Ok(())
}

pub fn revert(entry: &mut Entry, undo: Undo) {
    match undo {
        Undo::Absent(name) => _ = remove(entry, &name),
        Undo::Held(old) => put(entry, HashField::of_entry(&old)),
        Undo::Deadline(name, old) => _ = unpack(entry).set_deadline(&name, old),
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
    if entry.form() == Form::Hash && field.deadline.is_none() && field.is_short() {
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
    let (HashField { name, value, .. }, end) = (field, entry.payload().len());
    let parts = [
        &packed::len_byte(name),
        name,
        &packed::len_byte(value),
        value,
    ];
    entry.splice(end..end, &parts);
}

/// Says whether the field existed.
fn remove(entry: &mut Entry, name: &[u8]) -> bool {
    if let Some(Large::Hash(large)) = entry.large_mut() {
        return large.remove(name);
    }
    find_packed(entry.payload(), name)
        .map(|(name, value)| name.range.start..value.range.end)
        .map(|range| entry.splice(range, &[]))
        .is_some()
}

/// Gives the hash the large layout, unless it has it already.
#[inline]
fn unpack(entry: &mut Entry) -> &mut LargeHash {
    if entry.form() == Form::Hash {
        let mut large = LargeHash::default();
        let fields = Hash::packed(entry.payload()).fields();
        fields.for_each(|field| large.put(field));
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
        entry.set_payload(Form::Hash, b"");
        let fields = Hash::large(&large).fields();
        fields.for_each(|field| push_packed(entry, field));
    }
}
