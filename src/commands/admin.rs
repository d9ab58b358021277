//! Snapshots, syncs, the digest and stopping.

use super::{
    Args, Command, CommandError, Control, Flags, Result, Rights, Scope, Wait, cluster,
    introspection, replication,
};

pub static COMMANDS: &[Command] = &[
    Command::control("save", 1, save)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a snapshot, and waits for it while other clients go on."),
    Command::control("bgsave", -1, bgsave)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Starts a snapshot."),
    Command::control("lastsave", 1, lastsave)
        .fast()
        .filed_under(&["admin", "dangerous"])
        .about("Returns the Unix time of the last snapshot."),
    Command::control("waitaof", 4, replication::waitaof)
        .on(Scope::Server)
        .filed_under(&["blocking", "connection"])
        .about("Waits until this connection's writes are on disk."),
    Command::control("shutdown", -1, shutdown)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes all writes durable, and stops the server."),
    Command::container("ruvio", -2, RUVIO).about("Groups Ruvio's own administrative commands."),
];

static RUVIO: &[Command] = &[
    Command::control("ruvio|digest", 2, digest)
        .with(Flags::READONLY.union(Flags::ADMIN))
        .needs(Rights::READ, Rights::READ)
        .about("Returns a fingerprint of all keys, values and deadlines."),
    Command::control("ruvio|moveslots", -3, cluster::moveslots)
        .with(Flags::ADMIN)
        .about("Starts to move a range of slots to another shard, or gives the STATUS of that."),
    Command::control("ruvio|follow", -4, replication::follow)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::READ, Rights::READ)
        .about("Turns a replica's connection into its link."),
    Command::control("ruvio|report", 2, replication::report)
        .with(Flags::ADMIN)
        .about("Tells a coordinator the server's role, history and positions."),
    Command::control("ruvio|assign", 3, replication::assign)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a role from a coordinator."),
    Command::control("ruvio|renew", 3, replication::renew)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a coordinator's share in the primary's lease."),
    Command::control("ruvio|map", -2, cluster::map)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Returns the cluster's map, or takes a newer one from a coordinator."),
    Command::control("ruvio|transfer", 3, cluster::transfer)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Carries out a coordinator's move, and tells it how far that is."),
    Command::control("ruvio|import", 5, cluster::import)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::all(), Rights::all())
        .about("Turns the connection of a move's source into its link."),
    Command::control("ruvio|help", 2, |cx, _| {
        introspection::help(cx.reply, "ruvio")
    })
    .about("Lists the subcommands."),
];

/// Asks for a snapshot, and says whether it is there. If not, the command must wait.
pub fn await_snapshot(cx: &mut Control) -> Result<bool> {
    let sequence = match cx.client.waiting.take() {
        Some(Wait::Snapshot(sequence)) => sequence,
        _ => cx.host.request_snapshot()?,
    };
    let is_there = cx.host.has_snapshot(sequence)?;
    cx.client.waiting = (!is_there).then_some(Wait::Snapshot(sequence));
    Ok(is_there)
}

fn save(cx: &mut Control, _: Args) -> Result {
    if await_snapshot(cx)? {
        cx.reply.ok();
    }
    Ok(())
}

fn bgsave(cx: &mut Control, mut args: Args) -> Result {
    let may_queue = args.keyword("SCHEDULE");
    args.finish()?;
    let is_saving = cx.host.status().log.is_saving;
    if is_saving && !may_queue {
        return Err(CommandError::fixed(
            "ERR Background save already in progress",
        ));
    }
    cx.host.request_snapshot()?;
    cx.reply.simple(if is_saving {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

fn lastsave(cx: &mut Control, _: Args) -> Result {
    cx.reply.integer(cx.host.status().last_save as i64);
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
        match await_snapshot(cx) {
            Ok(false) => return Ok(()),
            Err(error) if !is_forced => return Err(error),
            Ok(true) | Err(_) => {}
        }
    }
    // With several shards the connection stops the server, once each of them has got this far.
    if !cx.client.is_guest {
        cx.host.shut_down();
    }
    cx.client.closing = true;
    Ok(())
}

fn digest(cx: &mut Control, _: Args) -> Result {
    cx.reply.bulk(cx.keyspace.digest().to_string());
    Ok(())
}
