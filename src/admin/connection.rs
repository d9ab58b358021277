//! `PING` and `ECHO` test a connection, and `SELECT` chooses its database.

use crate::commands::{Allowed, Args, CommandError, Result, parse_db};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("ping", -1, ping)
        .allowed(Allowed::all().difference(Allowed::WHILE_PAUSED))
        .fast()
        .about("Replies with PONG, or with the message given."),
    ControlCommand::control("echo", 2, echo)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
        .fast()
        .about("Replies with the message given."),
    ControlCommand::control("select", 2, select)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .about("Switches the connection to another database."),
];

fn ping(cx: &mut Control, mut args: Args) -> Result {
    match args.len() {
        0 | 1 if cx.client.is_subscriber && !cx.reply.is_resp3() => {
            cx.reply.bulks([b"pong", args.next().unwrap_or_default()]);
        }
        0 => cx.reply.simple("PONG"),
        1 => cx.reply.bulk(args.bytes()?),
        _ => return Err(CommandError::wrong_arity("ping")),
    }
    Ok(())
}

fn echo(cx: &mut Control, mut args: Args) -> Result {
    cx.reply.bulk(args.bytes()?);
    Ok(())
}

fn select(cx: &mut Control, mut args: Args) -> Result {
    cx.client.db = parse_db(args.bytes()?, cx.shard.config(), "SELECT")?;
    cx.reply.ok();
    Ok(())
}
