//! These commands add and remove the items of JSON arrays.

use super::key_path::KeyPath;
use super::writer::{DocumentWriter, JsonText};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::resp::Reply;
use crate::store::json::{Array, to_text};

/// Clamps `index` to an array of `len` items. A negative index counts from the end.
pub fn nearest_index(index: i64, len: usize) -> usize {
    let from_front = if index < 0 { index + len as i64 } else { index };
    (from_front.max(0) as usize).min(len.saturating_sub(1))
}

fn edit_arrays<'k, T: Clone>(
    tx: &mut Txn<'k>,
    mut key_path: KeyPath,
    edit: impl Fn(&mut DocumentWriter, Vec<JsonStep>, &'k Array) -> Result<T>,
    write: impl Fn(&mut Reply, T),
) -> Result {
    let outcomes = key_path.edit_each(tx, " or not an array", |writer, path, value| {
        value
            .as_array()
            .map(|items| edit(writer, path, items))
            .transpose()
    })?;
    key_path.reply_each(tx.reply, outcomes, write);
    Ok(())
}

pub fn arrappend(tx: &mut Txn, mut args: Args) -> Result {
    let key_path = KeyPath::take(&mut args)?;
    insert(tx, key_path, None, args)
}

pub fn arrinsert(tx: &mut Txn, mut args: Args) -> Result {
    let key_path = KeyPath::take(&mut args)?;
    insert(tx, key_path, Some(args.i64()?), args)
}

fn insert(tx: &mut Txn, key_path: KeyPath, index: Option<i64>, words: Args) -> Result {
    let count = words.len();
    let new = JsonText::parse_all(words)?;
    let edit = |writer: &mut DocumentWriter, path: Vec<JsonStep>, items: &Array| {
        let len = items.len() as i64;
        let index = index.map_or(len, |index| if index < 0 { index + len } else { index });
        if !(0..=len).contains(&index) {
            return Err(CommandError::fixed("ERR index out of bounds"));
        }
        writer.insert(path, items.len(), index as usize, &new)?;
        Ok(items.len() + count)
    };
    edit_arrays(tx, key_path, edit, Reply::count)
}

/// Where matches are nested, the reply has the items as they were before the command.
pub fn arrpop<'k>(tx: &mut Txn<'k>, mut args: Args) -> Result {
    let key_path = KeyPath::take(&mut args)?;
    let index = args.optional_count(Args::i64)?.unwrap_or(-1);
    let edit = |writer: &mut DocumentWriter, path: Vec<JsonStep>, items: &'k Array| {
        let index = nearest_index(index, items.len());
        writer.cut(path, index..items.len().min(index + 1))?;
        Ok(items.get(index))
    };
    edit_arrays(tx, key_path, edit, |reply, item| {
        reply.bulk_or_null(item.map(to_text))
    })
}

pub fn arrtrim(tx: &mut Txn, mut args: Args) -> Result {
    let key_path = KeyPath::take(&mut args)?;
    let start = args.i64()?;
    let stop = args.i64()?;
    let edit = |writer: &mut DocumentWriter, path: Vec<JsonStep>, items: &Array| {
        let len = items.len();
        let mut kept = nearest_index(start, len)..len.min(nearest_index(stop, len) + 1);
        if start >= len as i64 || kept.is_empty() {
            kept = 0..0;
        }
        writer.cut(path.clone(), kept.end..len)?;
        writer.cut(path, 0..kept.start)?;
        Ok(kept.len())
    };
    edit_arrays(tx, key_path, edit, Reply::count)
}
