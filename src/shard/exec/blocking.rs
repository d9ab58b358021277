//! A blocked command runs again as soon as a write gives it something, before any other command
//! can take that.

use super::access::check_access;
use super::command::run_data_command;
use crate::acl::AccessContext;
use crate::commands::{BlockedOn, KeyState};
use crate::resp::{BufferKind, Charge, Request, listed_bytes};
use crate::shard::clients::Wait;
use crate::shard::context::ShardContext;
use crate::shard::db::WriteError;
use crate::shard::observers::{BlockedCommand, DbKey, Ticket};
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

/// Makes a command that has found nothing wait for its keys.
#[cold]
pub fn block(
    shard: &mut Shard,
    session: &mut Session,
    request: Request,
    mut block: Box<BlockedOn>,
) {
    let now_ms = shard.context.elapsed_ms();
    // The extra millisecond keeps the clock's rounding from cutting the wait short.
    let until_ms = block.timeout_ms.map(|timeout| now_ms + timeout + 1);
    let timers = timers_for(shard, &block, session.client.db);
    let rewritten = block.request.take();
    let request = rewritten.unwrap_or_else(|| request.words().collect());
    let key_bytes: usize = block.keys.iter().map(|key| listed_bytes(key)).sum();
    let mut charge = Charge::new(session.account.clone(), BufferKind::Input);
    charge.set(request.memory_bytes() + key_bytes);
    if charge.bytes() > 0 {
        shard.buffer_limiter.evict_for_input(&mut shard.context);
    }
    shard.observers.blocked.add(BlockedCommand {
        session: session.detached(),
        request,
        _charge: charge,
        block,
        connection: session.connection.clone(),
    });
    set_timers(shard, timers);
    session.client.waiting = Some(Wait::Key { until_ms });
}

/// Returns the keys at which time alone gives a blocked command another chance, each with that time.
fn timers_for(shard: &Shard, block: &BlockedOn, db: u8) -> Vec<(u64, DbKey)> {
    if !block.needs_key() {
        return Vec::new();
    }
    let keys = block.keys.iter().map(|key| (db, key.clone()));
    keys.filter_map(|key| Some((block.ready_at(key_state(shard, &key))?, key)))
        .collect()
}

fn set_timers(shard: &mut Shard, timers: Vec<(u64, DbKey)>) {
    for (at, key) in timers {
        shard.observers.blocked.set_timer(&key, at);
    }
}

/// Returns how much longer a session's command may wait for a key, or `None` if it is not blocked.
pub fn block_timeout_ms(context: &ShardContext, session: &Session) -> Option<u64> {
    let Some(Wait::Key { until_ms }) = session.client.waiting else {
        return None;
    };
    let now_ms = context.elapsed_ms();
    Some(until_ms.unwrap_or(u64::MAX).saturating_sub(now_ms))
}

/// The state of a blocked command, when its connection asks again.
pub enum BlockedState {
    /// The reply, or that of a timeout, is now in the session.
    Answered,
    /// The command must start again, from `Client::retried_request`.
    MustRetry,
    StillBlocked,
}

/// Gives a blocked command its reply, if it has one by now or its time is up.
#[cold]
pub fn poll_blocked(shard: &mut Shard, session: &mut Session) -> BlockedState {
    let id = session.client.id;
    if let Some(mut answered) = shard.observers.blocked.take_answer(id) {
        if let Some(request) = answered.client.retried_request.take() {
            session.client.retried_request = Some(request);
            return BlockedState::MustRetry;
        }
        session.absorb(answered);
    } else if block_timeout_ms(&shard.context, session) == Some(0) {
        match shard.observers.blocked.take(id) {
            Some(command) => command.block.write_timeout(&mut session.reply),
            // The command was dropped when its client seemed to have gone.
            None => session.reply.null_array(),
        }
    } else {
        return BlockedState::StillBlocked;
    }
    session.client.waiting = None;
    BlockedState::Answered
}

/// Runs the commands that are blocked on ready keys. If the log has no room yet, the remaining
/// keys stay ready for the next call.
#[inline]
pub fn serve_blocked(shard: &mut Shard) {
    while let Some(key) = shard.observers.blocked.pop_ready_key() {
        if !serve_key(shard, &key) {
            return shard.observers.blocked.unpop_ready_key(key);
        }
    }
}

fn key_state<'s>(shard: &'s Shard, (db, key): &DbKey) -> KeyState<'s> {
    let now = shard.context.now_ms();
    let entry = shard.keyspace().database(*db).get(key);
    let claim = shard.db.fills().live_claim(*db, key, now);
    KeyState {
        value: entry
            .filter(|entry| !entry.is_expired(now))
            .map(|entry| entry.value()),
        claimed_until: claim.map(|claim| claim.until),
    }
}

/// Returns the next command that the key can serve now. Commands that it can serve only later
/// lower `timer` to that time.
fn next_ready(shard: &Shard, key: &DbKey, after: Ticket, timer: &mut u64) -> Option<Ticket> {
    let blocked = &shard.observers.blocked;
    for (ticket, ready_at) in blocked.candidates(key, key_state(shard, key), after) {
        if ready_at <= shard.context.now_ms() {
            return Some(ticket);
        }
        *timer = ready_at.min(*timer);
    }
    None
}

/// Runs the commands that are blocked on one key. Returns false if the log had no room for one.
#[cold]
fn serve_key(shard: &mut Shard, key: &DbKey) -> bool {
    let mut last = Ticket::default();
    let mut timer = u64::MAX;
    while let Some(ticket) = next_ready(shard, key, last, &mut timer) {
        last = ticket;
        if !serve_command(shard, ticket) {
            return false;
        }
    }
    if timer < u64::MAX {
        shard.observers.blocked.set_timer(key, timer);
    }
    true
}

/// Runs one blocked command again. Returns false if the log had no room for it.
fn serve_command(shard: &mut Shard, ticket: Ticket) -> bool {
    let blocked = shard.observers.blocked.take(ticket.client_id);
    let mut blocked = blocked.expect("the command is queued");
    if let Some(connection) = &blocked.connection
        && connection.is_gone()
    {
        // The connection will now read the end of its input, and close.
        connection.wake();
        return true;
    }
    let request = blocked.request.borrow();
    let session = &mut blocked.session;
    let found = shard.commands().lookup(request);
    let (command, args) = found.expect("the command has run before");
    let access = AccessContext::TopLevel;
    let result = match check_access(&shard.context, &session.client, access, command, request) {
        Ok(()) => run_data_command(shard, session, command, request, args),
        Err(error) => Err(error.into()),
    };
    let blocks_again = shard.exec.pending.block.take().is_some();
    match result {
        Ok(()) if !blocks_again => shard.observers.blocked.answer(blocked),
        // Nothing was taken for the command. Waiting here for memory would hold up every writer.
        Err(WriteError::Backpressure) if session.reply.lacks_memory() => {
            session.reply.clear();
            shard.observers.blocked.retry(blocked);
        }
        Err(WriteError::Refused(error)) => {
            session.reply.clear();
            session.reply.error(error.text());
            shard.observers.blocked.answer(blocked);
        }
        Ok(()) | Err(WriteError::Backpressure) => {
            session.reply.clear();
            let timers = timers_for(shard, &blocked.block, session.client.db);
            shard.observers.blocked.put_back(ticket, blocked);
            set_timers(shard, timers);
            return result.is_ok();
        }
    }
    true
}
