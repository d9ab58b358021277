//! Dispatch takes a request through admission and routing to the code that runs its kind of command.

use super::access::{needs_auth, update_users};
use super::admission::{admit, is_held_by_pause};
use super::blocking::{BlockedState, block, poll_blocked, serve_blocked};
use super::command::run_data_command;
use super::confirmation::with_confirmation;
use super::eviction::make_room;
use super::group_rules::{GroupVerdict, check_group, congestion_verdict, edits_logged_users};
use super::handler::run_handler;
use super::monitoring::{count_command, tell_monitors, time_command};
use super::multi::{end_transaction, run_transaction_verb};
use super::outcome::{Outcome, Resolved};
use super::pending::{commit_command, fail_for_memory, hold_reply_for_all, publish_pending};
use super::routing::divert;
use super::scripts::run_script_command;
use super::server_flush::{finish_flush_command, hold_for_flush, reads_all_shards, repeats_flush};
use crate::cluster::Availability;
use crate::commands::{
    Args, Command, CommandError, Flags, Handler, Scope, Traits, TransactionVerb,
};
use crate::resp::Request;
use crate::shard::clients::{Replies, Wait};
use crate::shard::db::WriteError;
use crate::shard::routes::SlotRoute;
use crate::shard::sessions::Session;
use crate::shard::state::{ScriptRoute, Shard};

/// Runs one request, and adds its reply to the session's buffer.
#[inline]
pub fn execute(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    resolved: Resolved,
) -> Outcome {
    if session.client.is_subscriber {
        shard.observers.subscribers.fetch(session, &shard.context);
    }
    if session.buffer_wait.is_some() && !shard.buffer_limiter.may_retry(&mut shard.context, session)
    {
        return Outcome::Stalled;
    }
    if session.client.has_changed_definitions && !sees_own_definitions(shard, session) {
        return Outcome::Stalled;
    }
    session.reply.begin_reply(shard.config().max_reply_bytes);
    if session.client.skips_replicas && shard.db.write_block().is_some() {
        return without_replicas(shard, session, request, resolved);
    }
    dispatch_in_mode(shard, session, request, resolved)
}

/// Runs the request of a client whose writes need no replicas, on a shard that refuses other writes.
#[cold]
fn without_replicas(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    resolved: Resolved,
) -> Outcome {
    shard
        .db
        .set_write_block(shard.role.write_block(&shard.context, true));
    let outcome = dispatch_in_mode(shard, session, request, resolved);
    shard.update_write_block();
    outcome
}

/// Dispatches a request under the client's `CLIENT REPLY` and `CLIENT DURABILITY`.
#[inline]
fn dispatch_in_mode(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    resolved: Resolved,
) -> Outcome {
    let command = resolved.as_ref().ok().map(|(command, _)| *command);
    if session.client.replies != Replies::On {
        let keeps_reply =
            command.is_some_and(|command| command.traits.contains(Traits::ALWAYS_REPLIES));
        return muted(session, keeps_reply, |session| {
            dispatch(shard, session, request, resolved)
        });
    }
    if session.client.confirmation.is_some() {
        let may_write = command
            .is_some_and(|command| command.may_write() || command.scope == Scope::Definitions);
        return with_confirmation(shard, session, may_write, |shard, session| {
            dispatch(shard, session, request, resolved)
        });
    }
    dispatch(shard, session, request, resolved)
}

/// Returns whether the definitions that a client has changed are in force, on all shards. Until then
/// its next request waits, or a pipelined `AUTH` or `FCALL` would miss the change.
#[cold]
fn sees_own_definitions(shard: &mut Shard, session: &mut Session) -> bool {
    // A change that cannot be committed must not hold up the client's other commands for ever.
    if shard.observers.definitions.has_unpublished()
        && shard.role.availability() < Availability::Refusing
    {
        return false;
    }
    session.client.has_changed_definitions = false;
    update_users(&mut shard.context, Some(&mut session.client));
    true
}

/// Answers a request that was too large to be read.
pub fn refuse_oversized(shard: &Shard, session: &mut Session) {
    let error = if needs_auth(&shard.context, session) {
        CommandError::NO_AUTH
    } else {
        CommandError::value_too_large(shard.config().max_value_bytes)
    };
    let keeps_reply = session.client.replies == Replies::On;
    muted(session, keeps_reply, |session| refuse(session, &error));
}

/// Runs a request under `CLIENT REPLY OFF` or `SKIP`, and drops its reply unless it `keeps_reply`.
#[cold]
fn muted(
    session: &mut Session,
    keeps_reply: bool,
    run: impl FnOnce(&mut Session) -> Outcome,
) -> Outcome {
    let reply_start = session.reply.len();
    let replies = session.client.replies;
    if replies == Replies::SkipNext {
        session.client.replies = Replies::On;
    }
    let outcome = run(session);
    if outcome != Outcome::Done {
        session.client.replies = replies;
    }
    if !keeps_reply {
        session.reply.truncate(reply_start);
    }
    outcome
}

#[inline]
fn dispatch(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    resolved: Resolved,
) -> Outcome {
    match session.client.waiting {
        Some(Wait::Key { until_ms }) => {
            return match poll_blocked(shard, session) {
                BlockedState::Answered => Outcome::Done,
                BlockedState::StillBlocked => Outcome::Blocked,
                BlockedState::MustRetry => retry_blocked(shard, session, until_ms),
            };
        }
        Some(Wait::Retry { until_ms }) => return retry_blocked(shard, session, until_ms),
        _ => {}
    }
    let admitted = resolved
        .and_then(|(command, args)| Ok((command, args, admit(shard, session, command, request)?)));
    let (command, args, slot) = match admitted {
        Ok(admitted) => admitted,
        Err(error) => return refuse_and_end_exec(shard, session, request, &error),
    };
    session.client.last_command = command.name;
    if let Some(outcome) = hold_back(shard, session, command, request, slot) {
        return outcome;
    }
    if let Some(queue) = &mut session.queue
        && is_queued(command)
    {
        match queue.push(command, request, shard.config().max_request_bytes) {
            Ok(()) => session.reply.simple("QUEUED"),
            Err(error) => return refuse(session, &error),
        }
        return Outcome::Done;
    }
    tell_monitors(shard, &session.client, false, command, request);
    let outcome = run(shard, session, command, request, args);
    publish_pending(shard);
    if outcome == Outcome::Done {
        if command.scope == Scope::Flush {
            finish_flush_command(shard, session);
        }
        count_command(shard, command);
        serve_blocked(shard);
        time_command(shard, &session.client, command, request);
    }
    outcome
}

/// Returns the outcome of an admitted request that cannot be run or queued here and now.
#[inline]
fn hold_back(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    request: Request,
    slot: Option<u16>,
) -> Option<Outcome> {
    if let Some(pause) = shard.sessions.pause()
        && is_held_by_pause(pause, session, command)
    {
        return Some(Outcome::Stalled);
    }
    if (shard.role.is_managed() || shard.role.holds_commands())
        && let Some(verdict) = check_group(shard, session, command, slot)
    {
        return Some(follow_verdict(shard, session, request, verdict));
    }
    if shard.config().is_cluster() {
        match divert(shard, session, command, request, slot) {
            Ok(None) => {}
            Ok(Some(outcome)) => return Some(outcome),
            Err(error) => return Some(refuse_and_end_exec(shard, session, request, &error)),
        }
        if shard.exec.has_unfinished_flush
            || command.scope == Scope::Flush
            || reads_all_shards(&session.client, command)
        {
            match hold_for_flush(shard, &session.client, command) {
                Ok(None) => {}
                Ok(Some(outcome)) => return Some(outcome),
                Err(error) => return Some(refuse_and_end_exec(shard, session, request, &error)),
            }
        }
    }
    if adds_to_congestion(shard, command) {
        let verdict = congestion_verdict(shard);
        return Some(follow_verdict(shard, session, request, verdict));
    }
    if let Some(error) = shard.db.write_block()
        && command.flags.contains(Flags::WRITE)
        && !repeats_flush(shard, command)
    {
        return Some(refuse(session, error));
    }
    // Blocked commands that had to be put off go first, or a write could take what is theirs.
    if shard.observers.blocked.has_ready_keys() {
        serve_blocked(shard);
        if shard.observers.blocked.has_ready_keys() && command.may_write() {
            return Some(Outcome::Stalled);
        }
    }
    if !command.flags.contains(Flags::DENYOOM) {
        return None;
    }
    match make_room(shard) {
        Ok(true) => None,
        Ok(false) => Some(refuse(session, &CommandError::OUT_OF_MEMORY)),
        Err(WriteError::Backpressure) => Some(Outcome::Stalled),
        Err(WriteError::Refused(error)) => Some(refuse(session, &error)),
    }
}

/// Returns whether the command could add to a full queue of messages for other shards or servers.
#[inline]
fn adds_to_congestion(shard: &Shard, command: &Command) -> bool {
    let server = shard.server();
    shard.observers.relay.is_congested()
        && (command.may_write() || command.publishes() || server.broker.has_monitors())
        || command.may_publish() && server.router.is_congested(|| shard.context.elapsed_ms())
}

#[cold]
fn follow_verdict(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    verdict: GroupVerdict,
) -> Outcome {
    let error = match verdict {
        GroupVerdict::Wait => return Outcome::Stalled,
        GroupVerdict::Refuse(error) => Some(error),
        GroupVerdict::Close(error) => {
            session.client.closing = true;
            error
        }
    };
    error.map_or(Outcome::Done, |error| {
        refuse_and_end_exec(shard, session, request, &error)
    })
}

/// Whether a command joins an open `MULTI`, instead of acting on it.
fn is_queued(command: &Command) -> bool {
    match command.handler {
        Handler::Transaction(verb) => verb == TransactionVerb::Unwatch,
        _ => true,
    }
}

/// Runs a command. The messages that are to be sent stay in the pending record.
#[inline]
fn run(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    request: Request,
    args: Args,
) -> Outcome {
    let reply_start = session.reply.len();
    let was_subscriber = session.client.is_subscriber;
    let result = match command.handler {
        Handler::Data(_) => run_data_command(shard, session, command, request, args),
        Handler::Transaction(verb) => run_transaction_verb(shard, session, verb, args),
        Handler::Script(verb) => {
            let result = run_script_command(shard, session, command, verb, args);
            if let ScriptRoute::ToSlot(slot) = shard.exec.script_route {
                return reroute_script(shard, session, slot, reply_start);
            }
            result
        }
        Handler::Control(_) | Handler::Help | Handler::Container(_) => {
            run_handler(shard, session, command, args, true);
            match session.client.waiting {
                _ if session.reply.lacks_memory() => {
                    Err(fail_for_memory(shard, session, None, false))
                }
                Some(Wait::Acknowledgement {
                    wants_replicas: true,
                    ..
                }) => return Outcome::Blocked,
                Some(_) => return Outcome::Stalled,
                None => finish_control_command(shard, session, command),
            }
        }
    };
    match session.reply.take_shortage() {
        Some(bytes) if matches!(result, Err(WriteError::Backpressure)) => {
            let limiter = &mut shard.buffer_limiter;
            limiter.wait_for_reply_room(&mut shard.context, session, command, bytes);
        }
        _ => session.buffer_wait = None,
    }
    if let Some(wait) = shard.exec.pending.block.take().filter(|_| result.is_ok()) {
        session.reply.truncate(reply_start);
        block(shard, session, request, wait);
        count_command(shard, command);
        return Outcome::Blocked;
    }
    if was_subscriber || session.client.is_subscriber {
        shard.observers.subscribers.update(session, &shard.context);
    }
    let Err(error) = result else {
        return Outcome::Done;
    };
    shard.exec.pending.messages.clear();
    session.reply.truncate(reply_start);
    match error {
        WriteError::Backpressure => return Outcome::Stalled,
        WriteError::Refused(error) => session.reply.error(error.text()),
    }
    Outcome::Done
}

/// Takes back a script that has stopped at its first key, which lies in `slot`.
#[cold]
fn reroute_script(
    shard: &mut Shard,
    session: &mut Session,
    slot: u16,
    reply_start: usize,
) -> Outcome {
    shard.exec.script_route = ScriptRoute::Fixed;
    shard.exec.pending.messages.clear();
    session.reply.truncate(reply_start);
    match shard.routes.route(&shard.context, shard.keyspace(), slot) {
        Ok(SlotRoute::OtherShard) => Outcome::Elsewhere(slot),
        Ok(SlotRoute::Here | SlotRoute::Paused) => Outcome::Stalled,
        Err(error) => refuse(session, &error),
    }
}

/// Commits a control command's ops, and holds its reply if that can reflect stored data.
fn finish_control_command(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
) -> Result<(), WriteError> {
    if command.flags.contains(Flags::WRITE)
        || command.scope == Scope::Definitions && !shard.exec.pending.ops.is_empty()
    {
        let wrote = commit_command(shard)?;
        session.client.has_changed_definitions |= command.scope == Scope::Definitions;
        hold_reply_for_all(shard, session, wrote)
    } else if command.flags.contains(Flags::READONLY) || edits_logged_users(shard, command) {
        hold_reply_for_all(shard, session, false)
    } else {
        Ok(())
    }
}

/// Runs a command that was blocked when its slot was paused, or whose reply found no memory when
/// it was served. The command keeps the time that it had left.
#[cold]
fn retry_blocked(shard: &mut Shard, session: &mut Session, until_ms: Option<u64>) -> Outcome {
    let retried = session.client.retried_request.take();
    let retried = retried.expect("the request is kept with the wait");
    session.client.waiting = None;
    if session.is_gone() {
        session.reply.null_array();
        return Outcome::Done;
    }
    let request = retried.borrow();
    let outcome = dispatch(shard, session, request, shard.commands().lookup(request));
    match outcome {
        Outcome::Done => {}
        Outcome::Blocked => session.client.waiting = Some(Wait::Key { until_ms }),
        Outcome::Stalled | Outcome::Elsewhere(_) | Outcome::OnShardZero | Outcome::Everywhere => {
            session.client.waiting = Some(Wait::Retry { until_ms });
            session.client.retried_request = Some(retried);
        }
    }
    outcome
}

/// Answers a request that cannot be run or queued. This aborts an open transaction.
fn refuse(session: &mut Session, error: &CommandError) -> Outcome {
    session.reply.error(error.text());
    // The request may have been admitted before, and may have been waiting since.
    session.client.waiting = None;
    session.client.role_change = None;
    session.buffer_wait = None;
    session.eviction_target = None;
    if let Some(queue) = &mut session.queue {
        queue.abort();
    }
    Outcome::Done
}

/// Refuses a request that may be an `EXEC`. Even a malformed `EXEC` ends the transaction.
fn refuse_and_end_exec(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    error: &CommandError,
) -> Outcome {
    refuse(session, error);
    let named = request
        .get(0)
        .and_then(|name| shard.commands().by_name(name));
    if named.is_some_and(Command::is_exec) {
        end_transaction(shard, session);
    }
    Outcome::Done
}
