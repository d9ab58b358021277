//! `ZPOPBYSCORE` and `ZMOVEDUE` take the members up to a score, so that a sorted set can serve as a
//! schedule.

use std::ops::Range;

use super::interval::{Interval, RangeBy, part_of};
use super::lookup::zset_or_empty;
use super::outcome::reply_members;
use super::remove::remove_ranks;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{End, ListEdit};
use crate::store::zset::{Direction::Ascending, Zset};

/// The most members that one command takes. A larger `COUNT` is reduced to this number.
const COUNT_MAX: u64 = 10_000;

fn count(args: &mut Args) -> Result<u64> {
    args.within("COUNT", 1..=i64::MAX as u64)
}

fn first_ranks(zset: Zset, scores: Interval, count: Option<u64>) -> Range<usize> {
    part_of(
        scores.ranks(zset),
        0..count.unwrap_or(1).min(COUNT_MAX) as usize,
        Ascending,
    )
}

pub fn zpopbyscore(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let max = args.bytes()?;
    let mut min = None;
    let mut wanted = None;
    let mut has_scores = false;
    while !args.is_empty() {
        if min.is_none() && args.keyword("MIN") {
            min = Some(args.bytes()?);
        } else if wanted.is_none() && args.keyword("COUNT") {
            wanted = Some(count(&mut args)?);
        } else if !has_scores && args.keyword("WITHSCORES") {
            has_scores = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let scores = Interval::parse(RangeBy::Score, min.unwrap_or(b"-inf"), max, Ascending)?;
    let zset = zset_or_empty(tx, key)?;
    let ranks = first_ranks(zset, scores, wanted);
    reply_members(
        tx.reply,
        ranks.len(),
        zset.range(ranks.clone(), Ascending),
        has_scores,
    );
    remove_ranks(tx, key, zset, ranks);
    Ok(())
}

pub fn zmovedue(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let list_key = args.bytes()?;
    let max = args.bytes()?;
    let wanted = args
        .keyword("COUNT")
        .then(|| count(&mut args))
        .transpose()?;
    args.finish()?;
    let scores = Interval::parse(RangeBy::Score, b"-inf", max, Ascending)?;
    if key == list_key {
        return Err(CommandError::fixed(
            "ERR source and destination are the same key",
        ));
    }
    let zset = zset_or_empty(tx, key)?;
    tx.list(list_key)?;
    let ranks = first_ranks(zset, scores, wanted);
    tx.reply.count(ranks.len());
    if !ranks.is_empty() {
        let items = zset
            .range(ranks.clone(), Ascending)
            .map(|(_, member)| member)
            .collect();
        remove_ranks(tx, key, zset, ranks);
        tx.emit(
            list_key,
            ListEdit::Push {
                end: End::Tail,
                items,
            },
        );
    }
    Ok(())
}
