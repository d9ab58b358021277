//! `MONITOR` and `SLOWLOG` show what clients run. `shard::exec` feeds them.

use crate::commands::{Allowed, Args, CommandError, Flags, Result, Rights};
use crate::pubsub::SubscriptionKind;
use crate::resp::parse_i64;
use crate::shard::{Control, ControlCommand};

/// How many commands `SLOWLOG GET` returns without a count.
const DEFAULT_SLOWLOG_COUNT: usize = 10;

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("monitor", 1, monitor)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .allowed(Allowed::WHILE_LOADING)
        .needs(Rights::READ, Rights::READ)
        .about("Sends a line for each command that any shard runs."),
    ControlCommand::container("slowlog", -2, SLOWLOG)
        .allowed(Allowed::WHILE_LOADING)
        .about("Reads or empties the log of slow commands."),
];

static SLOWLOG: &[ControlCommand] = &[
    ControlCommand::control("slowlog|get", -2, slowlog_get)
        .with(Flags::ADMIN)
        .about(
            "Returns the latest slow commands: ten by default, or the given number, or all for -1.",
        ),
    ControlCommand::control("slowlog|len", 2, slowlog_len)
        .with(Flags::ADMIN)
        .about("Returns the number of commands in the slow log."),
    ControlCommand::control("slowlog|reset", 2, slowlog_reset)
        .with(Flags::ADMIN)
        .about("Empties the slow log."),
    ControlCommand::help("slowlog|help", 2),
];

fn monitor(cx: &mut Control, _: Args) -> Result {
    let broker = &cx.shard.server().broker;
    broker.edit(|broker| broker.subscribe(cx.client.id, SubscriptionKind::Monitor, b""));
    cx.client.is_subscriber = true;
    cx.reply.ok();
    Ok(())
}

fn slowlog_get(cx: &mut Control, args: Args) -> Result {
    let count = args.optional_count(|args| match parse_i64(args.bytes()?) {
        Some(count @ -1..) => Ok(count.try_into().unwrap_or(usize::MAX)),
        _ => Err(CommandError::fixed(
            "ERR count should be greater than or equal to -1",
        )),
    })?;
    let len_max = cx.shard.config().slowlog_max_len;
    let slow_log = &cx.shard.server().slow_log;
    let commands = slow_log.newest(count.unwrap_or(DEFAULT_SLOWLOG_COUNT), len_max);
    let reply = &mut *cx.reply;
    reply.array(commands.len());
    for command in commands {
        reply.array(6);
        for number in [command.id, command.unix_seconds, command.micros] {
            reply.integer(number as i64);
        }
        reply.bulks(&command.words);
        reply.bulk(command.address.to_string());
        reply.bulk(&command.client_name);
    }
    Ok(())
}

fn slowlog_len(cx: &mut Control, _: Args) -> Result {
    let len_max = cx.shard.config().slowlog_max_len;
    cx.reply.count(cx.shard.server().slow_log.count(len_max));
    Ok(())
}

fn slowlog_reset(cx: &mut Control, _: Args) -> Result {
    cx.shard.server().slow_log.clear();
    cx.reply.ok();
    Ok(())
}
