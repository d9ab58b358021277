//! A handler writes a reply and emits ops. If it fails, both are replaced by its error.

use super::access::update_users;
use crate::commands::{
    Args, Command, CommandError, ExecutedCommand, Flags, Handler, OpAllowance, Result, Txn,
};
use crate::record::RECORD_BYTES_MAX;
use crate::resp::Request;
use crate::shard::observers::Observers;
use crate::shard::sessions::Session;
use crate::shard::state::{Control, Shard};

/// Runs a command's handler. This leaves its reply in the session and its ops in the pending
/// record, or else only its error.
#[inline]
pub fn run_handler(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    args: Args,
    may_wait: bool,
) {
    let reply_start = session.reply.len();
    let ops_start = shard.exec.pending.ops.len();
    let fills_start = shard.db.fills().savepoint();
    let request = args.request();
    let mut result = call_handler(shard, session, command, args, may_wait);

    let pending = &mut shard.exec.pending;
    let hits = std::mem::take(&mut pending.hits);
    let misses = std::mem::take(&mut pending.misses);
    if command.flags.contains(Flags::READONLY) {
        let name = command.name;
        assert_eq!(pending.ops.len(), ops_start, "{name} is declared read-only");
        shard.context.stats.keyspace_hits += hits;
        shard.context.stats.keyspace_misses += misses;
    }
    if let Some(allowance) = &mut pending.allowance
        && allowance.is_exceeded()
    {
        match &result {
            // A command that fails anyway needs no memory.
            Err(error) if *error != OpAllowance::EXCEEDED => *allowance = OpAllowance::new(0),
            _ => result = Err(OpAllowance::EXCEEDED),
        }
    }
    if session.reply.overflowed() {
        result = Err(CommandError::reply_too_large(&session.reply));
    } else if pending.ops.len() > RECORD_BYTES_MAX {
        result = Err(CommandError::RECORD_TOO_LARGE);
    }
    match result {
        Ok(()) => note_effects(shard, session.client.db, command, request, ops_start),
        Err(error) => {
            session.client.waiting = None;
            pending.ops.truncate(ops_start);
            shard.db.fills_mut().roll_back(fills_start);
            session.reply.truncate(reply_start);
            session.reply.error(error.text());
        }
    }
    if command.flags.contains(Flags::ADMIN) {
        // The command may have changed the settings or the users.
        shard.update_timed_settings(shard.context.elapsed_ms());
        update_users(&mut shard.context, Some(&mut session.client));
    }
}

#[inline]
fn call_handler(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    args: Args,
    may_wait: bool,
) -> Result {
    let Session { client, reply, .. } = session;
    match command.handler {
        Handler::Data(run) => {
            let (keyspace, tokens, fills) = shard.db.handler_view();
            let mut txn = Txn {
                keyspace,
                config: shard.context.config(),
                now: shard.context.now_ms(),
                shard: shard.context.index(),
                db: client.db,
                reply,
                rng: &mut shard.exec.rng,
                tokens,
                fills,
                may_wait,
                pending: &mut shard.exec.pending,
            };
            run(&mut txn, args)
        }
        Handler::Control(id) => {
            let run = shard.exec.commands.handler(id);
            let mut control = Control {
                client,
                reply,
                shard,
                may_wait,
            };
            run(&mut control, args)
        }
        Handler::Help => {
            shard.commands().write_help(command, reply);
            Ok(())
        }
        // Of these only `UNWATCH` can be queued, and `EXEC` ends all watches anyway.
        Handler::Transaction(_) => {
            reply.ok();
            Ok(())
        }
        Handler::Script(_) => unreachable!("a script runs as an open transaction"),
        Handler::Container(_) => unreachable!("lookup returns the subcommand"),
    }
}

/// Cancels the cache fills that a command outdates, and adds its keyspace notifications to the
/// pending messages. Unlike the observers of the commit path, both need the command itself, and
/// the notifications need the data as it was before the ops.
#[inline]
fn note_effects(shard: &mut Shard, db: u8, command: &Command, request: Request, ops_start: usize) {
    let pending = &mut shard.exec.pending;
    if !shard.db.fills().is_empty() {
        let ops = pending.ops.since(ops_start);
        shard
            .db
            .fills_mut()
            .cancel_outdated(db, command, request, ops);
    }
    if let Some(mut notifier) = Observers::notifier(&shard.context) {
        let executed = ExecutedCommand {
            keyspace: shard.db.keyspace(),
            now: shard.context.now_ms(),
            db,
            command,
            request,
        };
        let ops = pending.ops.since(ops_start);
        let ops = ops.map(|op| op.decode().expect("the op was just encoded"));
        executed.events(ops, |event, db, key| {
            notifier.add(event.class, event.name, db, key)
        });
        pending.messages.extend(notifier.into_messages());
    }
}
