//! Strings: the entry's payload as it is.

use super::apply::ApplyError;
use super::entry::{Entry, Form};

/// The longest that a key or a string can be, whatever the settings.
pub const STRING_BYTES_MAX: usize = 512 << 20;

/// Puts `overwritten` back at `offset`, and cuts the string to its old length.
pub(super) struct Undo {
    offset: usize,
    overwritten: Box<[u8]>,
    len: usize,
}

/// Sets the whole value, and returns the entry that this displaced, if it could not be reused.
#[inline]
pub(super) fn set(
    slot: &mut Option<Entry>,
    key: &[u8],
    value: &[u8],
    deadline: Option<u64>,
    may_reuse: bool,
) -> Option<Entry> {
    match slot {
        Some(entry) if may_reuse && entry.form() == Form::String => {
            entry.set_deadline(deadline);
            entry.splice(0..entry.payload().len(), &[value]);
            None
        }
        _ => slot.replace(Entry::new(key, Form::String, value, deadline)),
    }
}

pub(super) fn write(
    entry: &mut Entry,
    offset: u64,
    bytes: &[u8],
    undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    if entry.form() != Form::String {
        return Err(ApplyError::WrongType);
    }
    if offset.saturating_add(bytes.len() as u64) > STRING_BYTES_MAX as u64 {
        return Err(ApplyError::OutOfRange);
    }
    let (offset, len) = (offset as usize, entry.payload().len());
    let range = offset.min(len)..(offset + bytes.len()).min(len);
    if let Some(undo) = undo {
        let overwritten = entry.payload()[range.clone()].into();
        undo.push(Undo {
            offset: range.start,
            overwritten,
            len,
        });
    }
    entry.splice(range, &[&vec![0; offset.saturating_sub(len)], bytes]);
    Ok(())
}

pub(super) fn revert(entry: &mut Entry, undo: Undo) {
    entry.splice(undo.len..entry.payload().len(), &[]);
    entry.payload_mut()[undo.offset..][..undo.overwritten.len()].copy_from_slice(&undo.overwritten);
}
