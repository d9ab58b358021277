//! `ZRANGE`, the older commands that it replaces, and `ZRANGESTORE` select a range of a sorted set.

use std::ops::Range;

use super::interval::{Interval, RangeBy, part_of};
use super::lookup::zset_or_empty;
use super::outcome::{reply_members, store_members};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::store::zset::{Direction, Zset};

/// The choices that a command's name fixes. The command's options may set only the fields that are
/// `None`.
#[derive(Default)]
struct RangeForm {
    by: Option<RangeBy>,
    direction: Option<Direction>,
    stores: bool,
}

struct SelectedRange<'k> {
    zset: Zset<'k>,
    ranks: Range<usize>,
    direction: Direction,
    with_scores: bool,
}

pub fn zrange(tx: &mut Txn, args: Args) -> Result {
    show(tx, args, RangeForm::default())
}

/// Runs one of the older commands, such as `ZREVRANGEBYSCORE`, whose name fixes `by` and
/// `direction`.
pub fn preset(tx: &mut Txn, args: Args, by: RangeBy, direction: Direction) -> Result {
    let form = RangeForm {
        by: Some(by),
        direction: Some(direction),
        stores: false,
    };
    show(tx, args, form)
}

pub fn zrangestore(tx: &mut Txn, mut args: Args) -> Result {
    let destination = args.bytes()?;
    let form = RangeForm {
        stores: true,
        ..RangeForm::default()
    };
    let SelectedRange { zset, ranks, .. } = select(tx, args, form)?;
    store_members(tx, destination, zset.range(ranks, Direction::Ascending));
    Ok(())
}

fn show(tx: &mut Txn, args: Args, form: RangeForm) -> Result {
    let selection = select(tx, args, form)?;
    let len = selection.ranks.len();
    let members = selection.zset.range(selection.ranks, selection.direction);
    reply_members(tx.reply, len, members, selection.with_scores);
    Ok(())
}

/// Takes `key start stop` and the options.
fn select<'k>(tx: &mut Txn<'k>, mut args: Args, mut form: RangeForm) -> Result<SelectedRange<'k>> {
    let key = args.bytes()?;
    let start = args.bytes()?;
    let stop = args.bytes()?;
    let mut with_scores = false;
    let mut offset = 0;
    let mut count = -1;
    while !args.is_empty() {
        if !form.stores && args.keyword("WITHSCORES") {
            with_scores = true;
        } else if args.len() >= 3 && args.keyword("LIMIT") {
            offset = args.i64()?;
            count = args.i64()?;
        } else if form.direction.is_none() && args.keyword("REV") {
            form.direction = Some(Direction::Descending);
        } else if form.by.is_none()
            && let Some(by) =
                args.one_of(&[("BYSCORE", RangeBy::Score), ("BYLEX", RangeBy::Member)])
        {
            form.by = Some(by);
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let by = form.by.unwrap_or(RangeBy::Rank);
    let direction = form.direction.unwrap_or(Direction::Ascending);
    if by == RangeBy::Rank && count != -1 {
        return Err(CommandError::fixed(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    }
    if by == RangeBy::Member && with_scores {
        return Err(CommandError::fixed(
            "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
        ));
    }
    let interval = Interval::parse(by, start, stop, direction)?;

    let zset = zset_or_empty(tx, key)?;
    let mut ranks = interval.ranks(zset);
    if by != RangeBy::Rank {
        // A negative offset skips everything, and a negative count takes everything.
        let [offset, count] = [offset, count].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        ranks = part_of(ranks, offset..offset.saturating_add(count), direction);
    }
    Ok(SelectedRange {
        zset,
        ranks,
        direction,
        with_scores,
    })
}
