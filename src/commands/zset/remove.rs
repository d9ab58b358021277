//! These commands remove members of a sorted set: by name, by range, or from either end.

use std::ops::Range;

use super::interval::{Interval, RangeBy, part_of};
use super::lookup::zset_or_empty;
use super::outcome::{reply_members, reply_scored};
use crate::commands::args::{distinct, multi_pop};
use crate::commands::block::Timeout;
use crate::commands::{Args, KeyspaceEvent, Result, Txn};
use crate::record::{KeyEdit, ZsetEdit};
use crate::resp::Request;
use crate::store::in_batches;
use crate::store::zset::{Direction, Zset};

const SIDES: &[(&str, Direction)] = &[
    ("MIN", Direction::Ascending),
    ("MAX", Direction::Descending),
];

pub fn zrem(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let zset = zset_or_empty(tx, key)?;
    let members = distinct(args.filter(|member| zset.score(member).is_some()));
    tx.reply.count(members.len());
    tx.emit_removal(key, members.len(), zset.len(), ZsetEdit::Remove(members));
    Ok(())
}

pub fn interval(tx: &mut Txn, mut args: Args, by: RangeBy) -> Result {
    let key = args.bytes()?;
    let interval = Interval::parse(by, args.bytes()?, args.bytes()?, Direction::Ascending)?;
    let zset = zset_or_empty(tx, key)?;
    let ranks = interval.ranks(zset);
    tx.reply.count(ranks.len());
    remove_ranks(tx, key, zset, ranks);
    Ok(())
}

pub fn pop(tx: &mut Txn, mut args: Args, direction: Direction) -> Result {
    let key = args.bytes()?;
    let count = args.optional_count(Args::pop_count)?;
    let zset = zset_or_empty(tx, key)?;
    let ranks = part_of(0..zset.len(), 0..count.unwrap_or(1), direction);
    if count.is_none() && !ranks.is_empty() {
        // Without a count the pair is not nested, even under RESP3.
        tx.reply.array(2);
        reply_scored(tx.reply, zset.at(ranks.start));
    } else {
        let members = zset.range(ranks.clone(), direction);
        reply_members(tx.reply, ranks.len(), members, true);
    }
    remove_ranks(tx, key, zset, ranks);
    Ok(())
}

pub fn wait_and_pop(tx: &mut Txn, args: Args, direction: Direction) -> Result {
    let (keys, timeout) = Timeout::after_keys(args, tx.now)?;
    for key in keys.clone() {
        let Some(zset) = tx.zset(key)? else { continue };
        let ranks = part_of(0..zset.len(), 0..1, direction);
        tx.reply.array(3);
        tx.reply.bulk(key);
        reply_scored(tx.reply, zset.at(ranks.start));
        remove_ranks(tx, key, zset, ranks);
        return Ok(());
    }
    tx.block(keys, "zset", Some(timeout));
    tx.reply.null_array();
    Ok(())
}

pub fn bzmpop(tx: &mut Txn, mut args: Args) -> Result {
    let timeout = args.next();
    pop_from_first(tx, args, timeout)
}

pub fn zmpop(tx: &mut Txn, args: Args) -> Result {
    pop_from_first(tx, args, None)
}

/// Returns the keyspace event of a `ZMPOP` or `BZMPOP`, whose number of keys is word `count_at`.
pub fn multi_pop_event(request: Request, count_at: usize) -> KeyspaceEvent {
    match multi_pop(Args::new(request, count_at), SIDES) {
        Ok((_, Direction::Ascending, _)) => KeyspaceEvent::zset("zpopmin"),
        _ => KeyspaceEvent::zset("zpopmax"),
    }
}

fn pop_from_first(tx: &mut Txn, args: Args, timeout: Option<&[u8]>) -> Result {
    let (keys, direction, count) = multi_pop(args, SIDES)?;
    let timeout = Timeout::if_given(timeout, tx.now)?;
    for key in keys.clone() {
        let Some(zset) = tx.zset(key)? else { continue };
        let ranks = part_of(0..zset.len(), 0..count, direction);
        tx.reply.array(2);
        tx.reply.bulk(key);
        tx.reply.array(ranks.len());
        for scored in zset.range(ranks.clone(), direction) {
            tx.reply.array(2);
            reply_scored(tx.reply, scored);
        }
        remove_ranks(tx, key, zset, ranks);
        return Ok(());
    }
    tx.block(keys, "zset", timeout);
    tx.reply.null_array();
    Ok(())
}

pub fn remove_ranks(tx: &mut Txn, key: &[u8], zset: Zset, ranks: Range<usize>) {
    match ranks.len() {
        0 => {}
        len if len == zset.len() => tx.emit(key, KeyEdit::Delete),
        _ => {
            let members = zset.range(ranks, Direction::Ascending);
            let emit = |batch| tx.emit(key, ZsetEdit::Remove(batch));
            in_batches(
                members.map(|(_, member)| member),
                |member| member.len(),
                emit,
            );
        }
    }
}
