//! `XCLAIM` and `XAUTOCLAIM` hand pending entries to another consumer. A pending entry that has
//! been deleted from the stream is dropped instead.

use super::group_update::{GroupUpdate, next_delivery_count};
use super::pending::{acknowledge, idle};
use super::read::write_items;
use super::{group, id};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Delivery, GroupEdit, StreamId};
use crate::resp::{Reply, excerpt, parse_i64};
use crate::store::stream::StreamItem;

/// `XAUTOCLAIM` looks at this many pending entries for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;
/// The largest `COUNT` of `XAUTOCLAIM`, as in Redis.
const AUTOCLAIM_COUNT_MAX: usize = i64::MAX as usize / 16;
const AUTOCLAIM_DEFAULT_COUNT: usize = 100;

fn number(args: &mut Args, what: &str, command: &str) -> Result<i64> {
    parse_i64(args.bytes()?)
        .ok_or_else(|| CommandError::new(format!("ERR Invalid {what} argument for {command}")))
}

#[derive(Default)]
struct ClaimOptions {
    is_forced: bool,
    is_just_id: bool,
    time: Option<u64>,
    count: Option<u64>,
    last_id: StreamId,
}

impl ClaimOptions {
    fn parse(mut args: Args, now: u64) -> Result<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            let has_value = args.len() > 1;
            if args.keyword("FORCE") {
                options.is_forced = true;
            } else if args.keyword("JUSTID") {
                options.is_just_id = true;
            } else if has_value && args.keyword("IDLE") {
                options.time = now.checked_sub_signed(number(&mut args, "IDLE option", "XCLAIM")?);
            } else if has_value && args.keyword("TIME") {
                options.time = number(&mut args, "TIME option", "XCLAIM")?.try_into().ok();
            } else if has_value && args.keyword("RETRYCOUNT") {
                options.count = number(&mut args, "RETRYCOUNT option", "XCLAIM")?
                    .try_into()
                    .ok();
            } else if has_value && args.keyword("LASTID") {
                options.last_id = id::parse(args.bytes()?)?;
            } else {
                let option = excerpt(args.bytes()?);
                return Err(CommandError::new(format!(
                    "ERR Unrecognized XCLAIM option '{option}'"
                )));
            }
        }
        Ok(options)
    }

    /// Returns the delivery that follows `previous`. Its time is never in the future.
    fn next_delivery(&self, previous: Delivery, now: u64) -> Delivery {
        Delivery {
            id: previous.id,
            time: self.time.map_or(now, |time| time.min(now)),
            count: match self.count {
                Some(count) => count,
                None if self.is_just_id => previous.count,
                None => next_delivery_count(previous.count),
            },
        }
    }

    fn write_claimed(&self, items: &[StreamItem], reply: &mut Reply) {
        if self.is_just_id {
            write_ids(items.iter().map(|item| item.id), reply)
        } else {
            write_items(items.iter().copied(), reply)
        }
    }
}

fn write_ids(ids: impl ExactSizeIterator<Item = StreamId>, reply: &mut Reply) {
    reply.array(ids.len());
    for id in ids {
        id::write(id, reply);
    }
}

pub fn xclaim(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let consumer = args.bytes()?;
    let (stream, group) = group::require(tx, key, name)?;
    group::check_consumer_name(group, consumer)?;
    let min_idle = number(&mut args, "min-idle-time", "XCLAIM")?;
    let ids = Vec::from_iter(args.clone().map_while(|word| id::parse(word).ok()));
    args.split_off(ids.len());
    let options = ClaimOptions::parse(args, tx.now)?;

    if options.last_id > group.position().last_id {
        let mut position = group.position();
        position.last_id = options.last_id;
        group::emit(tx, key, name, GroupEdit::SetPosition(position));
    }
    let mut update = GroupUpdate::new(stream, group, consumer);
    let mut claimed = Vec::new();
    let mut deleted = Vec::new();
    for id in ids {
        let (item, previous) = match (stream.get(id), update.pending(id)) {
            (Some(item), Some(previous)) if idle(previous, tx.now) >= min_idle => (item, previous),
            (Some(item), None) if options.is_forced => {
                let time = tx.now;
                let count = 1;
                (item, Delivery { id, time, count })
            }
            (None, Some(_)) => {
                deleted.push(id);
                continue;
            }
            _ => continue,
        };
        update.assign(options.next_delivery(previous, tx.now));
        claimed.push(item);
    }
    update.finish(tx, key, name);
    acknowledge(tx, key, name, deleted);
    options.write_claimed(&claimed, tx.reply);
    Ok(())
}

pub fn xautoclaim(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let consumer = args.bytes()?;
    let min_idle = number(&mut args, "min-idle-time", "XAUTOCLAIM")?;
    let first = id::range_start(args.bytes()?)?;
    let mut count = AUTOCLAIM_DEFAULT_COUNT;
    let mut options = ClaimOptions::default();
    while !args.is_empty() {
        if args.keyword("COUNT") {
            let error = CommandError::fixed("ERR COUNT must be > 0");
            count = args.at_least(1, error.clone())?;
            if count > AUTOCLAIM_COUNT_MAX {
                return Err(error);
            }
        } else if args.keyword("JUSTID") {
            options.is_just_id = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let (stream, group) = group::require(tx, key, name)?;
    group::check_consumer_name(group, consumer)?;

    let mut update = GroupUpdate::new(stream, group, consumer);
    let mut claimed = Vec::new();
    let mut deleted = Vec::new();
    let mut rest = group.pending_from(first).map(|(_, delivery)| delivery);
    for previous in rest.by_ref().take(count * ATTEMPTS_PER_CLAIM) {
        match stream.get(previous.id) {
            None => deleted.push(previous.id),
            Some(item) if idle(previous, tx.now) >= min_idle => {
                update.assign(options.next_delivery(previous, tx.now));
                claimed.push(item);
            }
            Some(_) => {}
        }
        if claimed.len() + deleted.len() == count {
            break;
        }
    }
    tx.reply.array(3);
    id::write(rest.next().map_or(id::MIN, |next| next.id), tx.reply);
    options.write_claimed(&claimed, tx.reply);
    write_ids(deleted.iter().copied(), tx.reply);
    update.finish(tx, key, name);
    acknowledge(tx, key, name, deleted);
    Ok(())
}
