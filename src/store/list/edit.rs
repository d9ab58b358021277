//! These functions apply edits to a list in either layout, and undo them.

use super::chunk::{CHUNK_BYTES, ListChunk};
use super::large::LargeList;
use super::remover::ItemRemover;
use super::run::{FramedItem, ItemRun};
use super::view::{List, packed_run};
use crate::record::{End, ListEdit};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::limits::STRING_BYTES_MAX;
use crate::store::value::Value;

/// A large list that shrinks to this size is packed again. The size is so far below the limit for
/// packing that no list changes its layout back and forth.
const REPACKED_BYTES_MAX: usize = CHUNK_BYTES / 4;

/// An undo step describes what one edit did to a list.
pub enum ListUndo {
    Pushed {
        end: End,
        count: usize,
    },
    /// The items are in the order in which they were popped.
    Popped {
        end: End,
        items: Vec<Box<[u8]>>,
    },
    Replaced {
        index: usize,
        old: Box<[u8]>,
    },
    Inserted {
        index: usize,
    },
    /// `distances` says how far from the end `from` each occurrence was, in ascending order.
    Removed {
        from: End,
        item: Box<[u8]>,
        distances: Vec<usize>,
    },
}

pub fn apply(
    entry: &mut Entry,
    edit: &ListEdit,
    undo: Option<&mut Vec<ListUndo>>,
) -> Result<(), ApplyError> {
    let list = view(entry)?;
    let undoable = undo.is_some();
    let step = match *edit {
        ListEdit::Push { end, ref items } => {
            for item in items {
                push(entry, end, storable(item)?);
            }
            let count = items.len();
            Some(ListUndo::Pushed { end, count })
        }
        ListEdit::Pop { end, count } => {
            let count = count as usize;
            if count > list.len() {
                return Err(ApplyError::Missing);
            }
            let items = undoable.then(|| copy_outer(list, end, count));
            pop(entry, end, count);
            items.map(|items| ListUndo::Popped { end, items })
        }
        ListEdit::Set { index, item } => {
            let index = index as usize;
            if index >= list.len() {
                return Err(ApplyError::OutOfRange);
            }
            let old = undoable.then(|| list.get(index)).flatten().map(Box::from);
            splice(entry, index, 1, Some(storable(item)?));
            old.map(|old| ListUndo::Replaced { index, old })
        }
        ListEdit::Insert { side, pivot, item } => {
            let found = list.items(End::Head).position(|item| item == pivot);
            let index = found.ok_or(ApplyError::Missing)? + usize::from(side == End::Tail);
            if index == list.len() {
                push(entry, End::Tail, storable(item)?);
            } else {
                splice(entry, index, 0, Some(storable(item)?));
            }
            Some(ListUndo::Inserted { index })
        }
        ListEdit::Remove { from, count, item } => {
            let mut remover = ItemRemover {
                from,
                item,
                wanted: count,
                seen: 0,
                distances: undoable.then(Vec::new),
            };
            remove(entry, &mut remover);
            if remover.wanted > 0 {
                return Err(ApplyError::Missing);
            }
            remover.distances.map(|distances| ListUndo::Removed {
                from,
                item: item.into(),
                distances,
            })
        }
    };
    if let Some(undo) = undo {
        undo.extend(step);
    }
    repack(entry);
    Ok(())
}

pub fn revert(entry: &mut Entry, undo: ListUndo) {
    match undo {
        ListUndo::Pushed { end, count } => pop(entry, end, count),
        ListUndo::Popped { end, items } => {
            for item in items.iter().rev() {
                push(entry, end, item);
            }
        }
        ListUndo::Replaced { index, old } => splice(entry, index, 1, Some(&old)),
        ListUndo::Inserted { index } => splice(entry, index, 1, None),
        ListUndo::Removed {
            from,
            item,
            distances,
        } => restore(entry, from, &item, distances),
    }
    repack(entry);
}

/// Undoes a removal of occurrences by rebuilding the part of the list that it went through.
/// Inserting them one by one would take quadratic time.
fn restore(entry: &mut Entry, from: End, item: &[u8], mut distances: Vec<usize>) {
    let stretch = distances.last().map_or(0, |farthest| farthest + 1);
    let list = view(entry).expect("a list was edited");
    let mut others = copy_outer(list, from, stretch - distances.len());
    pop(entry, from, others.len());
    for distance in (0..stretch).rev() {
        if distances.pop_if(|last| *last == distance).is_some() {
            push(entry, from, item);
        } else if let Some(other) = others.pop() {
            push(entry, from, &other);
        }
    }
}

#[inline]
fn view(entry: &Entry) -> Result<List<'_>, ApplyError> {
    match entry.value() {
        Value::List(list) => Ok(list),
        _ => Err(ApplyError::WrongType),
    }
}

#[inline]
fn storable(item: &[u8]) -> Result<&[u8], ApplyError> {
    (item.len() <= STRING_BYTES_MAX)
        .then_some(item)
        .ok_or(ApplyError::OutOfRange)
}

fn copy_outer(list: List, end: End, count: usize) -> Vec<Box<[u8]>> {
    list.items(end).take(count).map(Box::from).collect()
}

#[inline]
fn push(entry: &mut Entry, end: End, item: &[u8]) {
    let item = FramedItem::new(item);
    match large_after_adding(entry, item.size()) {
        Some(large) => large.push(end, &item),
        None => splice_packed(entry, packed_index(entry, end, 0), 0, Some(&item)),
    }
}

#[inline]
fn pop(entry: &mut Entry, end: End, count: usize) {
    match entry.large_mut() {
        Some(Large::List(large)) => large.pop(end, count),
        _ => splice_packed(entry, packed_index(entry, end, count), count, None),
    }
}

/// Puts `item` before the item at `index` if `count` is 0, and in its place if `count` is 1.
fn splice(entry: &mut Entry, index: usize, count: usize, item: Option<&[u8]>) {
    let item = item.map(FramedItem::new);
    match large_after_adding(entry, item.as_ref().map_or(0, FramedItem::size)) {
        Some(large) => large.splice(index, count, item.as_ref()),
        None => splice_packed(entry, index, count, item.as_ref()),
    }
}

fn remove(entry: &mut Entry, remover: &mut ItemRemover) {
    if let Some(Large::List(large)) = entry.large_mut() {
        large.remove_occurrences(remover);
    } else if let Some(kept) = remover.filter(packed_run(entry.payload())) {
        pack(entry, kept.run());
    }
}

/// Moves a packed list to the large layout if it has no room for `bytes` more. Returns `None` if
/// the list stays packed.
#[inline]
fn large_after_adding(entry: &mut Entry, bytes: usize) -> Option<&mut LargeList> {
    if entry.encoding() == Encoding::List {
        let run = packed_run(entry.payload());
        if run.bytes.len() + bytes > CHUNK_BYTES {
            entry.set_large(Large::List(LargeList::new(run)));
        }
    }
    match entry.large_mut() {
        Some(Large::List(large)) => Some(large),
        _ => None,
    }
}

#[inline]
fn repack(entry: &mut Entry) {
    if let Some(Large::List(large)) = entry.large()
        && let Some(run) = large.only_run()
        && run.bytes.len() <= REPACKED_BYTES_MAX
    {
        let copy = ListChunk::of_run(run);
        pack(entry, copy.run());
    }
}

/// Returns the index at which the `count` items at `end` of a packed list begin.
#[inline]
fn packed_index(entry: &Entry, end: End, count: usize) -> usize {
    match end {
        End::Head => 0,
        End::Tail => packed_run(entry.payload()).len - count,
    }
}

#[inline]
fn splice_packed(entry: &mut Entry, index: usize, count: usize, item: Option<&FramedItem>) {
    let run = packed_run(entry.payload());
    let (before, behind) = run.around(index, count);
    let gone = before.bytes.len()..run.bytes.len() - behind.bytes.len();
    let run_bytes = run.bytes.len() - gone.len() + item.map_or(0, FramedItem::size);
    let len = run.len - count + usize::from(item.is_some());
    entry.splice(gone, &item.map(FramedItem::parts).unwrap_or_default());
    write_len(entry, run_bytes, len);
}

fn pack(entry: &mut Entry, run: ItemRun) {
    entry.set_payload(Encoding::List, run.bytes);
    write_len(entry, run.bytes.len(), run.len);
}

/// Writes the number of items into a packed list's payload, in place of whatever follows the run.
#[inline]
fn write_len(entry: &mut Entry, run_bytes: usize, len: usize) {
    let stored = u16::try_from(len).expect("a packed list is short");
    let stored: &[u8] = if len == 0 { &[] } else { &stored.to_le_bytes() };
    entry.splice(run_bytes..entry.payload().len(), &[stored]);
}
