//! `MONITOR`, `SLOWLOG` and the command counters are told of the commands that run.

use super::routing::merge_of;
use crate::commands::{Command, Flags, Traits};
use crate::pubsub::Message;
use crate::resp::Request;
use crate::shard::clients::{Client, SlowCommand};
use crate::shard::state::Shard;

/// Whether this shard reports the command. Of all the shards that run a server-wide command, only
/// the client's origin shard does.
fn reports(shard: &Shard, client: &Client, command: &Command, request: Request) -> bool {
    !(command.scope.is_every_shard() || merge_of(client, command, request).is_some())
        || shard.server().origin_shard(client.id) == shard.index()
}

/// Adds the `MONITOR` line of a command that is about to run to the pending messages, and returns
/// the line's size. The line is dropped with them if the command is undone or has to run again.
#[inline]
pub fn tell_monitors(
    shard: &mut Shard,
    client: &Client,
    is_in_script: bool,
    command: &Command,
    request: Request,
) -> usize {
    if !shard.server().broker.has_monitors()
        || command.flags.contains(Flags::ADMIN)
        || client.waiting.is_some()
        || !reports(shard, client, command, request)
    {
        return 0;
    }
    let address = (!is_in_script).then_some(client.address);
    let words = command.shown_words(request);
    let line = Message::for_monitors(shard.context.now_micros(), client.db, address, words);
    let len = line.payload.len();
    shard.exec.pending.messages.push(line);
    len
}

/// Adds a command that has just run to the slow log, if it was slow. A command's time starts where
/// that of the previous command ended, which saves reading the clock twice.
#[inline]
pub fn time_command(shard: &mut Shard, client: &Client, command: &Command, request: Request) {
    let Some(slow_micros) = shard.config().slowlog_log_slower_than else {
        return;
    };
    let now = shard.context.clock().elapsed_micros();
    let micros = now - std::mem::replace(&mut shard.exec.command_start_micros, now);
    if micros >= slow_micros && reports(shard, client, command, request) {
        let unix_seconds = shard.context.clock().now_ms() / 1000;
        let slow = SlowCommand::new(client, command, request, unix_seconds, micros);
        let len_max = shard.config().slowlog_max_len;
        shard.server().slow_log.add(slow, len_max);
    }
}

#[inline]
pub fn count_command(shard: &mut Shard, command: &Command) {
    shard.exec.commands_since_sweep += 1;
    let stats = &mut shard.context.stats;
    stats.commands += 1;
    stats.get_commands += u64::from(command.traits.contains(Traits::COUNTED_AS_GET));
    stats.set_commands += u64::from(command.traits.contains(Traits::COUNTED_AS_SET));
}
