//! A string is stored as its entry's payload, with no further structure.

use super::entry::Encoding;
use super::error::ApplyError;
use super::large::Entry;
use super::limits::STRING_BYTES_MAX;

/// A write is undone by putting `overwritten` back at `offset`, and cutting the string to `len`.
pub(super) struct StringUndo {
    offset: usize,
    overwritten: Box<[u8]>,
    len: usize,
}

/// Sets the whole value. Returns the old entry, unless that was reused for the new value.
#[inline]
pub(super) fn set(
    cell: &mut Option<Entry>,
    key: &[u8],
    value: &[u8],
    deadline: Option<u64>,
    may_reuse: bool,
) -> Option<Entry> {
    match cell {
        Some(entry) if may_reuse && entry.encoding() == Encoding::String => {
            entry.set_deadline(deadline);
            entry.splice(0..entry.payload().len(), &[value]);
            None
        }
        _ => cell.replace(Entry::new(key, Encoding::String, value, deadline)),
    }
}

/// Overwrites the string from `offset` on, first padding it with zeros if it is shorter.
pub(super) fn write(
    entry: &mut Entry,
    offset: u64,
    bytes: &[u8],
    undo: Option<&mut Vec<StringUndo>>,
) -> Result<(), ApplyError> {
    if entry.encoding() != Encoding::String {
        return Err(ApplyError::WrongType);
    }
    if offset.saturating_add(bytes.len() as u64) > STRING_BYTES_MAX as u64 {
        return Err(ApplyError::OutOfRange);
    }
    let offset = offset as usize;
    let len = entry.payload().len();
    let range = offset.min(len)..(offset + bytes.len()).min(len);
    if let Some(undo) = undo {
        let overwritten = entry.payload()[range.clone()].into();
        undo.push(StringUndo {
            offset: range.start,
            overwritten,
            len,
        });
    }
    entry.splice(range, &[&vec![0; offset.saturating_sub(len)], bytes]);
    Ok(())
}

pub(super) fn revert(entry: &mut Entry, undo: StringUndo) {
    entry.splice(undo.len..entry.payload().len(), &[]);
    entry.payload_mut()[undo.offset..][..undo.overwritten.len()].copy_from_slice(&undo.overwritten);
}
