//! Snapshots, syncs, the digest and stopping.

use super::{
    Args, Command, CommandError, Control, Flags, Result, Scope, Wait, cluster, introspection,
};
use crate::config::Durability;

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
        .about("Returns the Unix time of the last snapshot."),
    Command::control("waitaof", 4, waitaof)
        .on(Scope::Server)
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
        .about("Returns a fingerprint of all keys, values and deadlines."),
    Command::control("ruvio|moveslots", -3, cluster::moveslots)
        .with(Flags::ADMIN)
        .about("Starts to move a range of slots to another shard, or gives the STATUS of that."),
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

fn waitaof(cx: &mut Control, mut args: Args) -> Result {
    let wants_local = match args.i64()? {
        local @ 0..=1 => local == 1,
        _ => {
            return Err(CommandError::fixed(
                "ERR value is out of range, value must between 0 and 1",
            ));
        }
    };
    let wants_replicas = args.at_least(0, CommandError::NOT_POSITIVE)? > 0;
    let timeout_ms = args
        .i64()
        .map_err(|_| CommandError::fixed("ERR timeout is not an integer or out of range"))?;
    let timeout_ms =
        u64::try_from(timeout_ms).map_err(|_| CommandError::fixed("ERR timeout is negative"))?;

    let has_log = cx.host.config().durability != Durability::Memory;
    let is_synced = match (wants_local, has_log) {
        (true, false) => {
            let text = "ERR WAITAOF cannot be used when numlocal is set but durability is memory.";
            return Err(CommandError::fixed(text));
        }
        (true, true) => cx.host.sync(cx.client.last_write)?,
        (false, _) => has_log && cx.host.status().log.synced_sequence >= cx.client.last_write,
    };
    let now_ms = cx.host.elapsed_ms();
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Acknowledgement { until_ms, .. }) => until_ms,
        _ if timeout_ms == 0 => u64::MAX,
        _ => now_ms + timeout_ms,
    };
    if (wants_replicas || (wants_local && !is_synced)) && cx.may_wait && now_ms <= until_ms {
        cx.client.waiting = Some(Wait::Acknowledgement {
            until_ms,
            wants_replicas,
        });
        return Ok(());
    }
    cx.reply.array(2);
    cx.reply.flag(is_synced);
    cx.reply.count(0);
    Ok(())
}

/// The log makes a snapshot needless, so only `SAVE` takes one. There are no replicas to wait for,
/// so every stop is `NOW`.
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
