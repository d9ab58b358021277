//! These commands take snapshots, and report the time of the last one.

use super::status::Status;
use crate::commands::{Allowed, Args, CommandError, Flags, Merge, Result, Scope};
use crate::resp::{Reply, ReplyReader, Request};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("save", 1, save)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a snapshot, and replies once it is complete. Other clients are served meanwhile."),
    ControlCommand::control("bgsave", -1, bgsave)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Starts a snapshot in the background."),
    ControlCommand::control("lastsave", 1, lastsave)
        .merged(Merge::Replies(earliest_save))
        .allowed(Allowed::IN_SCRIPTS)
        .fast()
        .acl_categories(&["admin", "dangerous"])
        .about("Returns the Unix time of the last snapshot."),
];

fn save(cx: &mut Control, _: Args) -> Result {
    if cx.client.waiting.is_none() {
        cx.shard.db.log_mut().retry_rescue();
    }
    if cx.await_snapshot()? {
        cx.reply.ok();
    }
    Ok(())
}

fn bgsave(cx: &mut Control, mut args: Args) -> Result {
    let may_queue = args.keyword("SCHEDULE");
    args.finish()?;
    let is_saving = cx.shard.log().status().is_saving;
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

/// The whole server is saved only as of its oldest snapshot.
fn earliest_save(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let times = replies.iter().map(|reply| ReplyReader::new(reply).count());
    out.count(times.min().unwrap_or(0) as usize);
}

fn lastsave(cx: &mut Control, _: Args) -> Result {
    cx.reply.integer(Status::of(cx.shard).last_save as i64);
    Ok(())
}
