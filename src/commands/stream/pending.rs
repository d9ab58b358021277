//! `XACK` and `XPENDING` acknowledge and list the entries that a group has delivered.

use std::ops::Bound;

use super::{group, id};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Delivery, GroupEdit, StreamId};
use crate::resp::Reply;
use crate::store::stream::ConsumerGroup;

pub fn xack(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let Some((_, group)) = group::find(tx, key, name)? else {
        tx.reply.count(0);
        return Ok(());
    };
    let mut ids = args.map(id::parse).collect::<Result<Vec<_>>>()?;
    ids.retain(|id| group.pending(*id).is_some());
    let count = acknowledge(tx, key, name, ids);
    tx.reply.count(count);
    Ok(())
}

/// Emits the acknowledgement of these pending entries, and returns the number of distinct ids.
pub fn acknowledge(tx: &mut Txn, key: &[u8], name: &[u8], mut ids: Vec<StreamId>) -> usize {
    ids.sort_unstable();
    ids.dedup();
    let count = ids.len();
    if count > 0 {
        group::emit(tx, key, name, GroupEdit::Acknowledge(ids));
    }
    count
}

/// Returns the milliseconds since a delivery, or 0 if the clock was set back to before it.
pub fn idle(delivery: Delivery, now: u64) -> i64 {
    now.saturating_sub(delivery.time) as i64
}

pub fn xpending(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    if args.is_empty() {
        write_summary(group::require(tx, key, name)?.1, tx.reply);
        return Ok(());
    }
    if !(3..=6).contains(&args.len()) {
        return Err(CommandError::SYNTAX);
    }
    let min_idle = if args.keyword("IDLE") { args.i64()? } else { 0 };
    let start = args.bytes()?;
    let end = args.bytes()?;
    let count = usize::try_from(args.i64()?).unwrap_or(0);
    let first = id::range_start(start)?;
    let last = id::range_end(end)?;
    let (_, group) = group::require(tx, key, name)?;
    let candidates: Box<dyn Iterator<Item = _>> = match args.next() {
        None => Box::new(group.pending_from(first)),
        Some(owner) => Box::new(group.consumer(owner).into_iter().flat_map(move |consumer| {
            let own = group.pending_for(consumer, Bound::Included(first));
            own.map(move |delivery| (owner, delivery))
        })),
    };
    let listed: Vec<_> = candidates
        .take_while(|(_, delivery)| delivery.id <= last)
        .filter(|(_, delivery)| idle(*delivery, tx.now) >= min_idle)
        .take(count)
        .collect();
    tx.reply.array(listed.len());
    for (owner, delivery) in listed {
        tx.reply.array(4);
        id::write(delivery.id, tx.reply);
        tx.reply.bulk(owner);
        tx.reply.integer(idle(delivery, tx.now));
        tx.reply.integer(delivery.count as i64);
    }
    Ok(())
}

fn write_summary(group: &ConsumerGroup, reply: &mut Reply) {
    reply.array(4);
    reply.count(group.pending_len());
    let all = group.pending_from(id::MIN);
    for end in [all.clone().next(), all.clone().next_back()] {
        match end {
            Some((_, delivery)) => id::write(delivery.id, reply),
            None => reply.null(),
        }
    }
    let owners = group.consumers().filter(|owner| owner.pending_len() > 0);
    match owners.clone().count() {
        0 => reply.null_array(),
        len => reply.array(len),
    }
    for owner in owners {
        reply.bulks([owner.name(), owner.pending_len().to_string().as_bytes()]);
    }
}
