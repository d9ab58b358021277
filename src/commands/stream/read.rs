//! `XLEN`, `XRANGE` and `XREVRANGE` read a stream's entries.

use super::id;
use crate::commands::{Args, Result, Txn};
use crate::resp::Reply;
use crate::store::stream::{Stream, StreamItem};

pub fn xlen(tx: &mut Txn, mut args: Args) -> Result {
    let len = tx.stream(args.bytes()?)?.map_or(0, Stream::len);
    tx.reply.count(len);
    Ok(())
}

pub fn xrange(tx: &mut Txn, args: Args) -> Result {
    range(tx, args, false)
}

pub fn xrevrange(tx: &mut Txn, args: Args) -> Result {
    range(tx, args, true)
}

fn range(tx: &mut Txn, mut args: Args, is_reversed: bool) -> Result {
    let key = args.bytes()?;
    let from = args.bytes()?;
    let to = args.bytes()?;
    let (start, end) = if is_reversed { (to, from) } else { (from, to) };
    let first = id::range_start(start)?;
    let last = id::range_end(end)?;
    let mut count = usize::MAX;
    while args.keyword("COUNT") {
        count = usize::try_from(args.i64()?).unwrap_or(0);
    }
    args.finish()?;
    match tx.stream(key)?.map(|stream| stream.range(first, last)) {
        None => tx.reply.array(0),
        Some(_) if count == 0 => tx.reply.null_array(),
        Some(items) if is_reversed => write_items(items.rev().take(count), tx.reply),
        Some(items) => write_items(items.take(count), tx.reply),
    }
    Ok(())
}

pub fn write_items<'a>(items: impl Iterator<Item = StreamItem<'a>> + Clone, reply: &mut Reply) {
    reply.array(items.clone().count());
    for item in items {
        write_item(item, reply);
    }
}

pub fn write_item(item: StreamItem, reply: &mut Reply) {
    let pairs = item.pairs();
    reply.array(2);
    id::write(item.id, reply);
    reply.array(2 * pairs.len());
    for (field, value) in pairs {
        reply.bulk(field);
        reply.bulk(value);
    }
}
