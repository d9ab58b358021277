//! `ZRANGE`, the older commands that it stands for, and `ZRANGESTORE`.

use std::ops::Range;

use super::interval::{By, Interval, part_of};
use super::outcome::{reply_members, store_members};
use super::zset_or_empty;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::store::zset::{Direction, Zset};

/// What a command's name settles. Options may choose only the rest.
#[derive(Default)]
struct Form {
    by: Option<By>,
    direction: Option<Direction>,
    stores: bool,
}

struct Selection<'k> {
    zset: Zset<'k>,
    ranks: Range<usize>,
    direction: Direction,
    with_scores: bool,
}

pub fn zrange(tx: &mut Txn, args: Args) -> Result {
    show(tx, args, Form::default())
}

pub fn preset(tx: &mut Txn, args: Args, by: By, direction: Direction) -> Result {
    let form = Form {
        by: Some(by),
        direction: Some(direction),
        stores: false,
    };
    show(tx, args, form)
}

pub fn zrangestore(tx: &mut Txn, mut args: Args) -> Result {
    let destination = args.bytes()?;
    let form = Form {
        stores: true,
        ..Form::default()
    };
    let Selection { zset, ranks, .. } = select(tx, args, form)?;
    store_members(tx, destination, zset.range(ranks, Direction::Ascending));
    Ok(())
}

fn show(tx: &mut Txn, args: Args, form: Form) -> Result {
    let selection = select(tx, args, form)?;
    let len = selection.ranks.len();
    let members = selection.zset.range(selection.ranks, selection.direction);
    reply_members(tx.reply, len, members, selection.with_scores);
    Ok(())
}

/// Takes `key start stop` and the options.
fn select<'k>(tx: &mut Txn<'k>, mut args: Args, mut form: Form) -> Result<Selection<'k>> {
    let (key, start, stop) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (mut with_scores, mut offset, mut count) = (false, 0, -1);
    while !args.is_empty() {
        if !form.stores && args.keyword("WITHSCORES") {
            with_scores = true;
        } else if args.len() >= 3 && args.keyword("LIMIT") {
            (offset, count) = (args.i64()?, args.i64()?);
        } else if form.direction.is_none() && args.keyword("REV") {
            form.direction = Some(Direction::Descending);
        } else if form.by.is_none()
            && let Some(by) = args.one_of(&[("BYSCORE", By::Score), ("BYLEX", By::Member)])
        {
            form.by = Some(by);
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let by = form.by.unwrap_or(By::Rank);
    let direction = form.direction.unwrap_or(Direction::Ascending);
    if by == By::Rank && count != -1 {
        return Err(CommandError::fixed(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    }
    if by == By::Member && with_scores {
        return Err(CommandError::fixed(
            "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
        ));
    }
    let interval = Interval::parse(by, start, stop, direction)?;

    let zset = zset_or_empty(tx, key)?;
    let mut ranks = interval.ranks(zset);
    if by != By::Rank {
        // A negative offset skips everything, and a negative count takes everything.
        let [offset, count] = [offset, count].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        ranks = part_of(ranks, offset..offset.saturating_add(count), direction);
    }
    Ok(Selection {
        zset,
        ranks,
        direction,
        with_scores,
    })
}
