//! These commands take snapshots, give the digest and stop the server.

use super::status::Status;
use crate::commands::{Allowed, Args, CommandError, Flags, Result, Rights, Scope, Traits};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("save", 1, save)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a snapshot, and waits for it while other clients go on."),
    ControlCommand::control("bgsave", -1, bgsave)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Starts a snapshot."),
    ControlCommand::control("lastsave", 1, lastsave)
        .allowed(Allowed::IN_SCRIPTS)
        .fast()
        .acl_categories(&["admin", "dangerous"])
        .about("Returns the Unix time of the last snapshot."),
    ControlCommand::control("shutdown", -1, shutdown)
        .allowed(Allowed::WHILE_LOADING)
        .traits(Traits::STOPS_SERVER)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes all writes durable, and stops the server."),
    // Replication and migration declare further subcommands in their own folders.
    ControlCommand::container("ruvio", -2, RUVIO)
        .about("Groups Ruvio's own administrative commands."),
];

static RUVIO: &[ControlCommand] = &[
    ControlCommand::control("ruvio|digest", 2, digest)
        .with(Flags::READONLY.union(Flags::ADMIN))
        .needs(Rights::READ, Rights::READ)
        .about("Returns a fingerprint of all keys, values and deadlines."),
    ControlCommand::help("ruvio|help", 2),
];

fn save(cx: &mut Control, _: Args) -> Result {
    if cx.await_snapshot()? {
        cx.reply.ok();
    }
    Ok(())
}

fn bgsave(cx: &mut Control, mut args: Args) -> Result {
    let may_queue = args.keyword("SCHEDULE");
    args.finish()?;
    let is_saving = Status::of(cx.shard).log.is_saving;
    if is_saving && !may_queue {
        return Err(CommandError::fixed(
            "ERR Background save already in progress",
        ));
    }
    cx.shard.request_snapshot()?;
    cx.reply.simple(if is_saving {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

fn lastsave(cx: &mut Control, _: Args) -> Result {
    cx.reply.integer(Status::of(cx.shard).last_save as i64);
    Ok(())
}

/// The log makes a snapshot needless, so only `SAVE` takes one. `NOW` changes nothing.
fn shutdown(cx: &mut Control, mut args: Args) -> Result {
    if args.keyword("ABORT") {
        args.finish()?;
        return Err(CommandError::fixed("ERR No shutdown in progress."));
    }
    let (mut saves, mut is_forced) = (None, false);
    while !args.is_empty() {
        if let Some(choice) = args.one_of(&[("SAVE", true), ("NOSAVE", false)]) {
            if saves.replace(choice) == Some(!choice) {
                return Err(CommandError::SYNTAX);
            }
        } else if args.keyword("FORCE") {
            is_forced = true;
        } else if !args.keyword("NOW") {
            return Err(CommandError::SYNTAX);
        }
    }
    if saves == Some(true) {
        match cx.await_snapshot() {
            Ok(false) => return Ok(()),
            Err(error) if !is_forced => return Err(error),
            Ok(true) | Err(_) => {}
        }
    }
    // With several shards the connection stops the server, once each of them has got this far.
    if !cx.client.is_forwarded {
        cx.shard.shut_down();
    }
    cx.client.closing = true;
    Ok(())
}

fn digest(cx: &mut Control, _: Args) -> Result {
    cx.reply.bulk(cx.shard.keyspace().digest().to_string());
    Ok(())
}
