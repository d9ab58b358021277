//! Applies list edits and takes them back, in either layout.

use super::chunk::{CHUNK_BYTES, Chunk};
use super::purge::Purge;
use super::run::{Framed, Run};
use super::{LargeList, List, packed_run};
use crate::record::{End, ListEdit};
use crate::store::STRING_BYTES_MAX;
use crate::store::apply::ApplyError;
use crate::store::entry::{Entry, Form};
use crate::store::value::{Large, Value};

/// A list that shrinks to this moves back into its entry. It is far enough below the size at which
/// one moves out that no list does so back and forth.
const REPACKED_BYTES_MAX: usize = CHUNK_BYTES / 4;

pub enum Undo {
    Pushed {
        end: End,
        count: usize,
    },
    /// The items are in the order in which they left.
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
    /// The distances from `from` rise.
    Removed {
        from: End,
        item: Box<[u8]>,
        distances: Vec<usize>,
    },
}

pub fn apply(
    entry: &mut Entry,
    edit: &ListEdit,
    undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    let list = view(entry)?;
    let undoable = undo.is_some();
    let step = match *edit {
        ListEdit::Push { end, ref items } => {
            for item in items {
                push(entry, end, storable(item)?);
            }
            let count = items.len();
            Some(Undo::Pushed { end, count })
        }
        ListEdit::Pop { end, count } => {
            let count = count as usize;
            if count > list.len() {
                return Err(ApplyError::Missing);
            }
            let items = undoable.then(|| copy_outer(list, end, count));
            pop(entry, end, count);
            items.map(|items| Undo::Popped { end, items })
        }
        ListEdit::Set { index, item } => {
            let index = index as usize;
            if index >= list.len() {
                return Err(ApplyError::OutOfRange);
            }
            let old = undoable.then(|| list.get(index)).flatten().map(Box::from);
            splice(entry, index, 1, Some(storable(item)?));
            old.map(|old| Undo::Replaced { index, old })
        }
        ListEdit::Insert { side, pivot, item } => {
            let found = list.items(End::Head).position(|item| item == pivot);
            let index = found.ok_or(ApplyError::Missing)? + usize::from(side == End::Tail);
            if index == list.len() {
                push(entry, End::Tail, storable(item)?);
            } else {
                splice(entry, index, 0, Some(storable(item)?));
            }
            Some(Undo::Inserted { index })
        }
        ListEdit::Remove { from, count, item } => {
            let mut purge = Purge {
                from,
                item,
                wanted: count,
                seen: 0,
                distances: undoable.then(Vec::new),
            };
            remove(entry, &mut purge);
            if purge.wanted > 0 {
                return Err(ApplyError::Missing);
            }
            purge.distances.map(|distances| Undo::Removed {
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

pub fn revert(entry: &mut Entry, undo: Undo) {
    match undo {
        Undo::Pushed { end, count } => pop(entry, end, count),
        Undo::Popped { end, items } => items.iter().rev().for_each(|item| push(entry, end, item)),
        Undo::Replaced { index, old } => splice(entry, index, 1, Some(&old)),
        Undo::Inserted { index } => splice(entry, index, 1, None),
        Undo::Removed {
            from,
            item,
            distances,
        } => restore(entry, from, &item, distances),
    }
    repack(entry);
}

/// Rebuilds the stretch that a removal went through: inserting one by one would be quadratic.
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
    let item = Framed::new(item);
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
    let item = item.map(Framed::new);
    match large_after_adding(entry, item.as_ref().map_or(0, Framed::size)) {
        Some(large) => large.splice(index, count, item.as_ref()),
        None => splice_packed(entry, index, count, item.as_ref()),
    }
}

fn remove(entry: &mut Entry, purge: &mut Purge) {
    if let Some(Large::List(large)) = entry.large_mut() {
        large.purge(purge);
    } else if let Some(kept) = purge.filter(packed_run(entry.payload())) {
        pack(entry, kept.run());
    }
}

/// Moves the list out of its entry if it has no room for `bytes` more. `None` if it stays packed.
#[inline]
fn large_after_adding(entry: &mut Entry, bytes: usize) -> Option<&mut LargeList> {
    if entry.form() == Form::List {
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
        let copy = Chunk::of_run(run);
        pack(entry, copy.run());
    }
}

/// Where the `count` items at that end of a packed list begin.
#[inline]
fn packed_index(entry: &Entry, end: End, count: usize) -> usize {
    match end {
        End::Head => 0,
        End::Tail => packed_run(entry.payload()).len - count,
    }
}

#[inline]
fn splice_packed(entry: &mut Entry, index: usize, count: usize, item: Option<&Framed>) {
    let run = packed_run(entry.payload());
    let (before, behind) = run.around(index, count);
    let gone = before.bytes.len()..run.bytes.len() - behind.bytes.len();
    let run_bytes = run.bytes.len() - gone.len() + item.map_or(0, Framed::size);
    let len = run.len - count + usize::from(item.is_some());
    entry.splice(gone, &item.map(Framed::parts).unwrap_or_default());
    write_len(entry, run_bytes, len);
}

fn pack(entry: &mut Entry, run: Run) {
    entry.set_payload(Form::List, run.bytes);
    write_len(entry, run.bytes.len(), run.len);
}

/// Replaces whatever follows the run in a packed list's payload.
#[inline]
fn write_len(entry: &mut Entry, run_bytes: usize, len: usize) {
    let stored = u16::try_from(len).expect("a packed list is short");
    let stored: &[u8] = if len == 0 { &[] } else { &stored.to_le_bytes() };
    entry.splice(run_bytes..entry.payload().len(), &[stored]);
}
