//! Adding and removing the items of arrays.

use super::target::Target;
use super::writer::{Json, Writer};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::resp::Reply;
use crate::store::json::{Array, to_text};

/// The nearest index in an array of `len` items, counting a negative one from the end.
pub fn nearest_index(index: i64, len: usize) -> usize {
    let from_front = if index < 0 { index + len as i64 } else { index };
    (from_front.max(0) as usize).min(len.saturating_sub(1))
}

fn edit_arrays<'k, T: Clone>(
    tx: &mut Txn<'k>,
    mut target: Target,
    edit: impl Fn(&mut Writer, Vec<JsonStep>, &'k Array) -> Result<T>,
    write: impl Fn(&mut Reply, T),
) -> Result {
    let outcomes = target.edit_each(tx, " or not an array", |writer, path, value| {
        value
            .as_array()
            .map(|items| edit(writer, path, items))
            .transpose()
    })?;
    target.reply_each(tx.reply, outcomes, write);
    Ok(())
}

pub fn arrappend(tx: &mut Txn, mut args: Args) -> Result {
    let target = Target::take(&mut args)?;
    insert(tx, target, None, args)
}

pub fn arrinsert(tx: &mut Txn, mut args: Args) -> Result {
    let target = Target::take(&mut args)?;
    insert(tx, target, Some(args.i64()?), args)
}

fn insert(tx: &mut Txn, target: Target, index: Option<i64>, words: Args) -> Result {
    let (count, new) = (words.len(), Json::parse_all(words)?);
    let edit = |writer: &mut Writer, path: Vec<JsonStep>, items: &Array| {
        let len = items.len() as i64;
        let index = index.map_or(len, |index| if index < 0 { index + len } else { index });
        if !(0..=len).contains(&index) {
            return Err(CommandError::fixed("ERR index out of bounds"));
        }
        writer.insert(path, items.len(), index as usize, &new)?;
        Ok(items.len() + count)
    };
    edit_arrays(tx, target, edit, Reply::count)
}

/// Where matches are nested, it replies with the items as they were before the command.
pub fn arrpop<'k>(tx: &mut Txn<'k>, mut args: Args) -> Result {
    let target = Target::take(&mut args)?;
    let index = args.optional_count(Args::i64)?.unwrap_or(-1);
    let edit = |writer: &mut Writer, path: Vec<JsonStep>, items: &'k Array| {
        let index = nearest_index(index, items.len());
        writer.cut(path, index..items.len().min(index + 1))?;
        Ok(items.get(index))
    };
    edit_arrays(tx, target, edit, |reply, item| {
        reply.bulk_or_null(item.map(to_text))
    })
}

pub fn arrtrim(tx: &mut Txn, mut args: Args) -> Result {
    let target = Target::take(&mut args)?;
    let (start, stop) = (args.i64()?, args.i64()?);
    let edit = |writer: &mut Writer, path: Vec<JsonStep>, items: &Array| {
        let len = items.len();
        let mut kept = nearest_index(start, len)..len.min(nearest_index(stop, len) + 1);
        if start >= len as i64 || kept.is_empty() {
            kept = 0..0;
        }
        writer.cut(path.clone(), kept.end..len)?;
        writer.cut(path, 0..kept.start)?;
        Ok(kept.len())
    };
    edit_arrays(tx, target, edit, Reply::count)
}
