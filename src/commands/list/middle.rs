//! These commands reach into a list, by index or by item.

use crate::commands::args::{index_range, zero_is_all};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{End, ListEdit};
use crate::store::list::List;

pub fn llen(tx: &mut Txn, mut args: Args) -> Result {
    let len = tx.list(args.bytes()?)?.map_or(0, List::len);
    tx.reply.count(len);
    Ok(())
}

pub fn lindex(tx: &mut Txn, mut args: Args) -> Result {
    let found = match tx.list(args.bytes()?)? {
        Some(list) => item_at(list, args.i64()?),
        None => None,
    };
    tx.reply.bulk_or_null(found.map(|(_, item)| item));
    Ok(())
}

pub fn lset(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let list = tx.list(key)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let (index, old) =
        item_at(list, args.i64()?).ok_or(CommandError::fixed("ERR index out of range"))?;
    let item = args.bytes()?;
    if item != old {
        tx.emit(key, ListEdit::Set { index, item });
    }
    tx.reply.ok();
    Ok(())
}

/// Looks up an index, which counts from the tail if it is negative. Returns the index from the
/// head, and the item.
fn item_at(list: List<'_>, index: i64) -> Option<(u64, &[u8])> {
    let origin = if index < 0 { list.len() as u64 } else { 0 };
    let index = origin.checked_add_signed(index)?;
    Some((index, list.get(index as usize)?))
}

pub fn lrange(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let start = args.i64()?;
    let stop = args.i64()?;
    match tx.list(key)? {
        Some(list) => tx
            .reply
            .bulks(list.range(index_range(start, stop, list.len()))),
        None => tx.reply.array(0),
    }
    Ok(())
}

pub fn linsert(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let side = args.one_of(&[("BEFORE", End::Head), ("AFTER", End::Tail)]);
    let side = side.ok_or(CommandError::SYNTAX)?;
    let pivot = args.bytes()?;
    let item = args.bytes()?;
    match tx.list(key)? {
        None => tx.reply.count(0),
        Some(list) if list.items(End::Head).any(|other| other == pivot) => {
            tx.emit(key, ListEdit::Insert { side, pivot, item });
            tx.reply.count(list.len() + 1);
        }
        Some(_) => tx.reply.integer(-1),
    }
    Ok(())
}

pub fn lrem(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let count = args.signed_count()?;
    let item = args.bytes()?;
    let Some(list) = tx.list(key)? else {
        tx.reply.count(0);
        return Ok(());
    };
    let (from, count) = direction(count);
    let occurrences = list.items(from).filter(|other| *other == item);
    let removed = occurrences.take(zero_is_all(count)).count();
    let count = removed as u64;
    let edit = ListEdit::Remove { from, count, item };
    tx.emit_removal(key, removed, list.len(), edit);
    tx.reply.count(removed);
    Ok(())
}

pub fn lpos(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let item = args.bytes()?;
    let mut rank = 1;
    let mut count = None;
    let mut compared_max = 0;
    while !args.is_empty() {
        if args.keyword("RANK") {
            rank = args.signed_count()?;
            if rank == 0 {
                return Err(CommandError::fixed(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                     or use negative to start from the end of the list",
                ));
            }
        } else if args.keyword("COUNT") {
            count = Some(args.at_least(0, CommandError::fixed("ERR COUNT can't be negative"))?);
        } else if args.keyword("MAXLEN") {
            compared_max = args.at_least(0, CommandError::fixed("ERR MAXLEN can't be negative"))?;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let (from, rank) = direction(rank);
    let occurrences = tx.list(key)?.into_iter().flat_map(|list| {
        let looked_at = list.items(from).take(zero_is_all(compared_max)).enumerate();
        looked_at
            .filter(|(_, other)| *other == item)
            .map(move |(distance, _)| match from {
                End::Head => distance,
                End::Tail => list.len() - 1 - distance,
            })
    });
    let mut indexes = occurrences.skip(rank - 1);
    if let Some(count) = count {
        let indexes: Vec<_> = indexes.take(zero_is_all(count)).collect();
        tx.reply.array(indexes.len());
        for index in indexes {
            tx.reply.count(index);
        }
    } else if let Some(index) = indexes.next() {
        tx.reply.count(index);
    } else {
        tx.reply.null();
    }
    Ok(())
}

/// Splits a signed count into the end to start from and the magnitude. A negative count starts from
/// the tail.
fn direction(number: i64) -> (End, usize) {
    let from = if number < 0 { End::Tail } else { End::Head };
    (from, number.unsigned_abs() as usize)
}
