//! The shard itself carries out `MULTI`, `EXEC`, `WATCH` and the commands that end a transaction.

use std::sync::Arc;

use super::access::{check_access, update_users};
use super::eviction::make_room;
use super::growth::{Growth, stored_bytes};
use super::monitoring::{count_command, tell_monitors};
use super::open_transaction::OpenTransaction;
use super::pending::hold_reply_for_all;
use super::scripts::run_script;
use crate::acl::{AccessContext, DEFAULT_USER};
use crate::commands::{Args, Command, CommandError, Flags, Handler, TransactionVerb};
use crate::resp::{Protocol, listed_bytes};
use crate::shard::clients::{Client, Replies};
use crate::shard::context::SavedSettings;
use crate::shard::db::WriteError;
use crate::shard::sessions::{QueuedCommands, Session, WatchedKey};
use crate::shard::state::Shard;

/// The most keys that one connection can watch.
const WATCHED_KEYS_MAX: usize = 1 << 20;

fn refuse(text: &'static str) -> Result<(), WriteError> {
    Err(CommandError::fixed(text).into())
}

pub fn run_transaction_verb(
    shard: &mut Shard,
    session: &mut Session,
    verb: TransactionVerb,
    args: Args,
) -> Result<(), WriteError> {
    let is_in_multi = session.queue.is_some();
    match verb {
        TransactionVerb::Multi if is_in_multi => {
            return refuse("ERR MULTI calls can not be nested");
        }
        TransactionVerb::Multi => session.queue = Some(QueuedCommands::default()),
        TransactionVerb::Exec if is_in_multi => return exec(shard, session),
        TransactionVerb::Exec => return refuse("ERR EXEC without MULTI"),
        TransactionVerb::Discard if !is_in_multi => return refuse("ERR DISCARD without MULTI"),
        TransactionVerb::Discard | TransactionVerb::Unwatch => end_transaction(shard, session),
        TransactionVerb::Watch if is_in_multi => {
            return refuse("ERR WATCH inside MULTI is not allowed");
        }
        TransactionVerb::Watch => watch(shard, session, args)?,
        TransactionVerb::Quit => session.client.closing = true,
        TransactionVerb::Reset => {
            reset(shard, session);
            session.reply.simple("RESET");
            return Ok(());
        }
    }
    session.reply.ok();
    Ok(())
}

fn watch(shard: &mut Shard, session: &mut Session, keys: Args) -> Result<(), WriteError> {
    if session.watched.len() + keys.len() > WATCHED_KEYS_MAX {
        return refuse("ERR a connection can watch at most 1048576 keys");
    }
    let mut total_bytes = session.watched_bytes();
    let added_bytes: usize = keys.clone().map(listed_bytes).sum();
    if total_bytes + added_bytes > shard.config().max_request_bytes {
        return refuse("ERR the watched keys would take more than max-request-bytes");
    }
    let index = shard.index();
    let now = shard.context.now_ms();
    for key in keys {
        let watches = &mut shard.observers.watches;
        let mut watched = watches.watch(index, shard.db.keyspace(), session.client.db, key, now);
        total_bytes += listed_bytes(key);
        watched.total_bytes = total_bytes;
        session.watched.push(watched);
    }
    Ok(())
}

fn reset(shard: &mut Shard, session: &mut Session) {
    end_transaction(shard, session);
    let client = &mut session.client;
    client.db = 0;
    client.is_subscriber = false;
    client.replies = Replies::On;
    client.confirmation = None;
    client.skips_replicas = false;
    client.reads_from_replicas = false;
    Arc::make_mut(&mut client.labels).name.clear();
    client.authenticated = shard.context.users().is_open();
    client.user = DEFAULT_USER;
    session.reply.protocol = Protocol::Resp2;
}

/// Drops the session's queued commands, and ends its watches.
pub fn end_transaction(shard: &mut Shard, session: &mut Session) {
    session.queue = None;
    for watched in std::mem::take(&mut session.watched) {
        shard.observers.unwatch(watched, &shard.context);
    }
}

fn exec(shard: &mut Shard, session: &mut Session) -> Result<(), WriteError> {
    let queue = session.queue.take().expect("the session is in MULTI");
    let result = run_queue(shard, session, &queue);
    match result {
        Err(WriteError::Backpressure) => session.queue = Some(queue),
        _ => end_transaction(shard, session),
    }
    result
}

fn run_queue(
    shard: &mut Shard,
    session: &mut Session,
    queue: &QueuedCommands,
) -> Result<(), WriteError> {
    let mut transaction = admit_queue(shard, session, queue)?;
    let has_changed = |watched: &WatchedKey| {
        let watches = &shard.observers.watches;
        watched.shard != shard.index()
            || watches.has_changed(shard.keyspace(), watched, shard.context.now_ms())
    };
    if session.watched.iter().any(has_changed) {
        session.reply.null_array();
        return hold_reply_for_all(shard, session, false);
    }
    if queue.any(Command::may_write) {
        shard.log().admit_writer()?;
    }
    let saved = SavedState::before(shard, session, queue);
    // The `MONITOR` line of `EXEC` was added first, and belongs after those of its commands.
    let messages = &mut shard.exec.pending.messages;
    let own_line = messages.pop_if(|message| message.is_for_monitors());
    session.reply.array(queue.iter().len());
    for (_, request) in queue.iter() {
        let found = shard.commands().lookup(request);
        let (command, args) = found.expect("the command was found when it was queued");
        tell_monitors(shard, &session.client, false, command, request);
        match command.handler {
            Handler::Script(verb) => run_script(shard, session, verb, args, &mut transaction),
            _ => transaction.run(shard, session, command, args),
        }
        if transaction.is_refused() || session.reply.lacks_memory() {
            break;
        }
    }
    shard.exec.pending.messages.extend(own_line);
    let committed = transaction.commit(shard, session);
    if let Err(error) = committed.and_then(|wrote| hold_reply_for_all(shard, session, wrote)) {
        saved.restore(shard, session);
        return Err(error);
    }
    for (command, _) in queue.iter() {
        count_command(shard, command);
    }
    Ok(())
}

/// Checks the queued commands as a whole, and makes room for them.
fn admit_queue(
    shard: &mut Shard,
    session: &mut Session,
    queue: &QueuedCommands,
) -> Result<OpenTransaction, WriteError> {
    if queue.is_aborted() {
        refuse("EXECABORT Transaction discarded because of previous errors.")?;
    }
    if shard.config().has_one_slot_rule() {
        queue.slot(&session.watched)?;
    }
    // The user's rules may have changed since the commands were queued.
    for (command, request) in queue.iter() {
        let access = AccessContext::Transaction;
        check_access(&shard.context, &session.client, access, command, request)?;
    }
    let mut transaction = OpenTransaction::default();
    if queue.has_flag(Flags::DENYOOM) || queue.any(Command::runs_writing_script) {
        transaction.is_over_budget = !make_room(shard)?;
    }
    if transaction.is_over_budget && queue.has_flag(Flags::DENYOOM) {
        let cause = CommandError::OUT_OF_MEMORY;
        let text = format!("EXECABORT Transaction discarded because of: {cause}");
        return Err(CommandError::new(text).into());
    }
    if queue.any(Command::may_write) {
        let request_bytes = queue.iter().map(|(_, request)| stored_bytes(request)).sum();
        transaction.growth = Growth::begin(shard, session, request_bytes)?;
    }
    Ok(transaction)
}

/// The state outside the keyspace that queued commands can change, and that a failed `EXEC` restores.
struct SavedState {
    client: Client,
    protocol: Protocol,
    settings: Option<SavedSettings>,
}

impl SavedState {
    fn before(shard: &Shard, session: &Session, queue: &QueuedCommands) -> Self {
        Self {
            client: session.client.clone(),
            protocol: session.reply.protocol,
            settings: queue
                .has_flag(Flags::ADMIN)
                .then(|| shard.context.save_settings()),
        }
    }

    fn restore(self, shard: &mut Shard, session: &mut Session) {
        session.client = self.client;
        session.reply.protocol = self.protocol;
        if let Some(settings) = self.settings {
            shard.context.restore_settings(settings);
            update_users(&mut shard.context, Some(&mut session.client));
        }
    }
}
