//! `XINFO` describes a stream, its groups and their consumers.

use std::ops::Bound;

use super::read::{write_item, write_items};
use super::{group, id, progress};
use crate::commands::args::zero_is_all;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::Delivery;
use crate::resp::Reply;
use crate::store::stream::{ConsumerGroup, Stream};

/// How many entries of each list `FULL` shows without a `COUNT`.
const FULL_COUNT: usize = 10;

/// Writes the name of a field, for its value to follow.
fn field<'r>(reply: &'r mut Reply, name: &str) -> &'r mut Reply {
    reply.bulk(name);
    reply
}

pub fn stream(tx: &mut Txn, mut args: Args) -> Result {
    let stream = tx.stream(args.bytes()?)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let is_full = args.keyword("FULL");
    let mut count = FULL_COUNT;
    if is_full && args.len() == 2 && args.keyword("COUNT") {
        count = usize::try_from(args.i64()?).map_or(FULL_COUNT, zero_is_all);
    }
    if !args.is_empty() {
        return Err(group::bad_syntax("XINFO", "STREAM"));
    }
    let reply = &mut *tx.reply;
    reply.map(if is_full { 9 } else { 10 });
    field(reply, "length").count(stream.len());
    // Clients expect the two radix tree fields. A chunk is what Redis keeps under one key of its
    // radix tree.
    field(reply, "radix-tree-keys").count(stream.chunk_count());
    field(reply, "radix-tree-nodes").count(stream.chunk_count());
    id::write(stream.last_id(), field(reply, "last-generated-id"));
    id::write(
        stream.max_deleted_id(),
        field(reply, "max-deleted-entry-id"),
    );
    field(reply, "entries-added").integer(stream.entries_added() as i64);
    id::write(
        progress::first_id(stream),
        field(reply, "recorded-first-entry-id"),
    );
    if is_full {
        write_items(
            stream.range(id::MIN, id::MAX).take(count),
            field(reply, "entries"),
        );
        field(reply, "groups").array(stream.groups().len());
        for (name, group) in stream.groups() {
            write_full(stream, name, group, count, reply);
        }
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, item) in [
        ("first-entry", stream.first()),
        ("last-entry", stream.last()),
    ] {
        match item {
            Some(item) => write_item(item, field(reply, name)),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn write_full(
    stream: &Stream,
    name: &[u8],
    group: &ConsumerGroup,
    count: usize,
    reply: &mut Reply,
) {
    reply.map(7);
    field(reply, "name").bulk(name);
    write_progress(stream, group, reply);
    field(reply, "pel-count").count(group.pending_len());
    field(reply, "pending").array(group.pending_len().min(count));
    for (owner, delivery) in group.pending_from(id::MIN).take(count) {
        write_delivery(delivery, Some(owner), reply);
    }
    field(reply, "consumers").array(group.consumers().len());
    for consumer in group.consumers() {
        let times = consumer.times();
        reply.map(5);
        field(reply, "name").bulk(consumer.name());
        field(reply, "seen-time").integer(times.seen as i64);
        field(reply, "active-time").integer(times.active.map_or(-1, |time| time as i64));
        field(reply, "pel-count").count(consumer.pending_len());
        field(reply, "pending").array(consumer.pending_len().min(count));
        for delivery in group.pending_for(consumer, Bound::Unbounded).take(count) {
            write_delivery(delivery, None, reply);
        }
    }
}

fn write_delivery(delivery: Delivery, owner: Option<&[u8]>, reply: &mut Reply) {
    reply.array(3 + usize::from(owner.is_some()));
    id::write(delivery.id, reply);
    if let Some(owner) = owner {
        reply.bulk(owner);
    }
    reply.integer(delivery.time as i64);
    reply.integer(delivery.count as i64);
}

/// Writes the three fields `last-delivered-id`, `entries-read` and `lag`.
fn write_progress(stream: &Stream, group: &ConsumerGroup, reply: &mut Reply) {
    let position = group.position();
    id::write(position.last_id, field(reply, "last-delivered-id"));
    for (name, number) in [
        (
            "entries-read",
            position.entries_read.map(|read| read as i64),
        ),
        (
            "lag",
            progress::lag(stream, position)
                .map(|lag| lag.saturating_add(group.deferred_len() as i64)),
        ),
    ] {
        match number {
            Some(number) => field(reply, name).integer(number),
            None => field(reply, name).null(),
        }
    }
}

pub fn groups(tx: &mut Txn, mut args: Args) -> Result {
    let stream = tx.stream(args.bytes()?)?.ok_or(CommandError::NO_SUCH_KEY)?;
    tx.reply.array(stream.groups().len());
    for (name, group) in stream.groups() {
        tx.reply.map(6);
        field(tx.reply, "name").bulk(name);
        field(tx.reply, "consumers").count(group.consumers().len());
        field(tx.reply, "pending").count(group.pending_len());
        write_progress(stream, group, tx.reply);
    }
    Ok(())
}

pub fn consumers(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let stream = tx.stream(key)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let consumers = group::within(stream, key, name)?.consumers();
    let since = |time| tx.now.saturating_sub(time) as i64;
    tx.reply.array(consumers.len());
    for consumer in consumers {
        let times = consumer.times();
        tx.reply.map(4);
        field(tx.reply, "name").bulk(consumer.name());
        field(tx.reply, "pending").count(consumer.pending_len());
        field(tx.reply, "idle").integer(since(times.seen));
        field(tx.reply, "inactive").integer(times.active.map_or(-1, since));
    }
    Ok(())
}
