//! Watching what clients run.

mod monitor;
pub mod redaction;
mod slowlog;

pub use self::monitor::monitor_line;
pub use self::slowlog::{SlowLog, note_slow};
use super::introspection::help;
use super::{Command, Flags, Rights};

pub static COMMANDS: &[Command] = &[
    Command::control("monitor", 1, monitor::monitor)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::READ, Rights::READ)
        .about("Sends a line for each command that any shard runs."),
    Command::container("slowlog", -2, SLOWLOG).about("Tells of slow commands."),
];

static SLOWLOG: &[Command] = &[
    Command::control("slowlog|get", -2, slowlog::get)
        .with(Flags::ADMIN)
        .about("Returns the latest ten, or as many as given, or with -1 all."),
    Command::control("slowlog|len", 2, |cx, _| {
        cx.reply.count(slowlog::entries(cx.host).newest_first.len());
        Ok(())
    })
    .with(Flags::ADMIN)
    .about("Counts those that are kept."),
    Command::control("slowlog|reset", 2, |cx, _| {
        slowlog::entries(cx.host).newest_first.clear();
        cx.reply.ok();
        Ok(())
    })
    .with(Flags::ADMIN)
    .about("Forgets them."),
    Command::control("slowlog|help", 2, |cx, _| help(cx.reply, "slowlog"))
        .about("Lists the subcommands."),
];
