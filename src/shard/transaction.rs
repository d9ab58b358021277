//! `MULTI`, `EXEC` and the commands that end a transaction.

use std::sync::Arc;

use super::growth::stored_bytes;
use super::journal::NoRoom;
use super::steps::Steps;
use super::watch::Watched;
use super::{Session, Shard};
use crate::commands::{
    Args, Command, CommandError, Context, DEFAULT_USER, Flags, Replies, Scope, TransactionVerb,
    common_slot, listed_bytes, lookup, scanned_slot,
};
use crate::config::size_in_words;
use crate::resp::{OwnedRequest, Protocol, Request};
use crate::routing::hash_slot;
use crate::script::Functions;

/// The most keys that one connection can watch.
const WATCHED_KEYS_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    commands: Vec<(&'static Command, OwnedRequest)>,
    bytes: usize,
    is_doomed: bool,
}

impl Queue {
    pub fn push(
        &mut self,
        command: &'static Command,
        request: Request,
        bytes_max: usize,
    ) -> Result<(), CommandError> {
        if command.flags.contains(Flags::NO_MULTI) {
            return Err(CommandError::fixed(
                "ERR Command not allowed inside a transaction",
            ));
        }
        if !self.is_doomed {
            let request: OwnedRequest = request.words().collect();
            self.bytes += request.memory_bytes();
            if self.bytes > bytes_max {
                let limit = size_in_words(bytes_max);
                let text =
                    format!("ERR the transaction is larger than {limit} (max-request-bytes)");
                return Err(CommandError::new(text));
            }
            self.commands.push((command, request));
        }
        Ok(())
    }

    /// The number of its commands, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.commands.len(), self.bytes)
    }

    fn any(&self, test: impl Fn(&Command) -> bool) -> bool {
        self.commands.iter().any(|(command, _)| test(command))
    }

    fn has(&self, flag: Flags) -> bool {
        self.any(|command| command.flags.contains(flag))
    }

    /// Makes `EXEC` fail.
    pub fn doom(&mut self) {
        *self = Self {
            is_doomed: true,
            ..Self::default()
        };
    }

    /// The slot of all its keys and of the watched ones. A doomed one needs none.
    fn slot(&self, watched: &[Watched]) -> Result<Option<u16>, CommandError> {
        let named = self.commands.iter().flat_map(|(command, request)| {
            let request = request.borrow();
            let scanned = (command.scope == Scope::SlotOption).then(|| scanned_slot(request));
            (command.keys.of(request).map(hash_slot)).chain(scanned.flatten())
        });
        let watched = watched.iter().map(|watched| hash_slot(watched.key()));
        common_slot(named.chain(watched).take_while(|_| !self.is_doomed))
    }
}

impl Session {
    #[inline]
    pub(super) fn watched_bytes(&self) -> usize {
        self.watched.last().map_or(0, |last| last.total_bytes)
    }

    pub(super) fn transaction_slot(&self) -> Result<Option<u16>, CommandError> {
        (self.queue.as_ref()).map_or(Ok(None), |queue| queue.slot(&self.watched))
    }

    pub(super) fn transaction_may_write(&self) -> bool {
        (self.queue.as_ref()).is_some_and(|queue| queue.any(Command::may_write))
    }
}

impl Shard {
    pub(super) fn run_transaction_verb(
        &mut self,
        session: &mut Session,
        verb: TransactionVerb,
        args: Args,
    ) -> Result<(), NoRoom> {
        let refuse = |text| Err(NoRoom::Refused(CommandError::fixed(text)));
        match (verb, session.queue.is_some()) {
            (TransactionVerb::Multi, true) => return refuse("ERR MULTI calls can not be nested"),
            (TransactionVerb::Watch, true) => {
                return refuse("ERR WATCH inside MULTI is not allowed");
            }
            (TransactionVerb::Exec, false) => return refuse("ERR EXEC without MULTI"),
            (TransactionVerb::Discard, false) => return refuse("ERR DISCARD without MULTI"),
            (TransactionVerb::Exec, true) => return self.exec(session),
            (TransactionVerb::Multi, false) => session.queue = Some(Queue::default()),
            (TransactionVerb::Discard | TransactionVerb::Unwatch, _) => {
                self.end_transaction(session)
            }
            (TransactionVerb::Watch, false) => {
                if session.watched.len() + args.len() > WATCHED_KEYS_MAX {
                    return refuse("ERR a connection can watch at most 1048576 keys");
                }
                let mut total_bytes = session.watched_bytes();
                let bytes = total_bytes + args.clone().map(listed_bytes).sum::<usize>();
                if bytes > self.config().max_request_bytes {
                    return refuse("ERR the watched keys would take more than max-request-bytes");
                }
                let (db, now) = (session.client.db, self.now_ms());
                for key in args {
                    let mut watched =
                        (self.watches).watch(self.host.index, &self.keyspace, db, key, now);
                    total_bytes += listed_bytes(key);
                    watched.total_bytes = total_bytes;
                    session.watched.push(watched);
                }
            }
            (TransactionVerb::Quit, _) => session.client.closing = true,
            (TransactionVerb::Reset, _) => {
                self.end_transaction(session);
                session.client.db = 0;
                session.client.is_listening = false;
                session.client.replies = Replies::On;
                session.client.confirmation = None;
                Arc::make_mut(&mut session.client.labels).name.clear();
                session.client.authenticated = self.host.users.is_open();
                session.client.user = DEFAULT_USER;
                session.reply.protocol = Protocol::Resp2;
                session.reply.simple("RESET");
                return Ok(());
            }
        }
        session.reply.ok();
        Ok(())
    }

    pub(super) fn end_transaction(&mut self, session: &mut Session) {
        session.queue = None;
        for watched in std::mem::take(&mut session.watched) {
            self.unwatch(watched);
        }
    }

    /// Even a malformed `EXEC` ends the transaction.
    pub(super) fn end_if_exec(&mut self, session: &mut Session, refused: Request) {
        if refused
            .get(0)
            .is_some_and(|name| name.eq_ignore_ascii_case(b"exec"))
        {
            self.end_transaction(session);
        }
    }

    fn exec(&mut self, session: &mut Session) -> Result<(), NoRoom> {
        let queue = session.queue.take().expect("the caller checked");
        let result = self.run_queue(session, &queue);
        match result {
            Err(NoRoom::Yet) => session.queue = Some(queue),
            _ => self.end_transaction(session),
        }
        result
    }

    fn run_queue(&mut self, session: &mut Session, queue: &Queue) -> Result<(), NoRoom> {
        if queue.is_doomed {
            let text = "EXECABORT Transaction discarded because of previous errors.";
            return Err(NoRoom::Refused(CommandError::fixed(text)));
        }
        if self.config().has_one_slot_rule() {
            queue.slot(&session.watched).map_err(NoRoom::Refused)?;
        }
        // The user's rules may have changed since the commands were queued.
        for (command, request) in &queue.commands {
            (self.check_access(session, Context::Transaction, command, request.borrow()))
                .map_err(NoRoom::Refused)?;
        }
        let mut steps = Steps::default();
        if queue.has(Flags::DENYOOM) || queue.any(Command::runs_writing_script) {
            steps.is_over_budget = !self.make_room()?;
        }
        if steps.is_over_budget && queue.has(Flags::DENYOOM) {
            let cause = CommandError::OUT_OF_MEMORY;
            let text = format!(
                "EXECABORT Transaction discarded because of: {}",
                cause.text()
            );
            return Err(NoRoom::Refused(CommandError::new(text)));
        }
        if queue.any(Command::may_write) {
            let requests = queue.commands.iter().map(|(_, request)| request.borrow());
            steps.growth = self.begin_growth(session, requests.map(stored_bytes).sum())?;
        }
        let has_changed = |watched: &Watched| {
            watched.shard != self.index()
                || self
                    .watches
                    .has_changed(&self.keyspace, watched, self.now_ms())
        };
        if session.watched.iter().any(has_changed) {
            session.reply.null_array();
            return self.hold_reply(session, self.last_sequence(), false);
        }

        if queue.any(Command::may_write) {
            self.host.journal.admit_writer()?;
        }
        let (client_before, protocol_before) = (session.client.clone(), session.reply.protocol);
        let settings_before = queue
            .has(Flags::ADMIN)
            .then(|| (self.config().clone(), self.host.users.clone()));
        let functions_before = queue
            .any(|command| command.name.starts_with("function|"))
            .then(|| {
                self.engine
                    .as_ref()
                    .map(|engine| engine.functions.clone())
                    .unwrap_or_else(|| Functions::new(self.config().is_cluster()))
            });
        let own_line = self
            .draft
            .messages
            .pop_if(|message| message.is_for_monitors());
        session.reply.array(queue.commands.len());
        for (_, request) in &queue.commands {
            let (command, args) =
                lookup(request.borrow()).expect("it was found when it was queued");
            self.tell_monitors(session, false, command, request.borrow());
            self.run_step(session, command, args, &mut steps);
            if steps.is_refused() || session.reply.lacks_memory() {
                break;
            }
        }
        // Its own line was drafted first, and belongs last.
        self.draft.messages.extend(own_line);
        let result = self
            .commit_steps(session, steps)
            .and_then(|wrote| self.hold_reply(session, self.last_sequence(), wrote));
        match result {
            Ok(()) => queue
                .commands
                .iter()
                .for_each(|(command, _)| self.count(command)),
            Err(_) => {
                (session.client, session.reply.protocol) = (client_before, protocol_before);
                if let Some(settings) = settings_before {
                    self.host.restore_settings(settings);
                    self.update_users_for(session);
                }
                if let (Some(functions), Some(engine)) = (functions_before, &mut self.engine) {
                    engine.functions = functions;
                }
            }
        }
        result
    }
}
