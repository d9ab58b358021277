//! From a request to its handler.

use super::growth::stored_bytes;
use super::journal::NoRoom;
use super::{Session, Shard};
use crate::commands::{
    Args, Command, CommandError, Control, Flags, Handler, Keys, OpAllowance, Replies, Result,
    TransactionVerb, Txn, Wait,
};
use crate::record::RECORD_BYTES_MAX;
use crate::resp::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It waits for the disk. Nothing was replied: pass the request again after the next progress.
    Stalled,
    /// The same, but it may wait for ever, so there is no point once the client has gone or the
    /// server is stopping.
    Blocked,
    /// It is for the owner of this slot. Nothing was replied.
    Elsewhere(u16),
    /// It is to be run on every shard, as a guest. Nothing was replied.
    Everywhere,
}

/// A request that has been looked up.
pub type Resolved<'a> = Result<(&'static Command, Args<'a>)>;

impl Shard {
    /// Runs one request, and adds its reply to the session's.
    #[inline]
    pub fn execute(
        &mut self,
        session: &mut Session,
        request: Request,
        resolved: Resolved,
    ) -> Outcome {
        if session.client.is_listening {
            self.fetch_mail(session);
        }
        if session.buffer_wait.is_some() && !self.may_retry_request(session) {
            return Outcome::Stalled;
        }
        session.reply.begin_reply(self.config().max_reply_bytes);
        if session.client.replies == Replies::On {
            return match session.client.confirmation {
                None => self.dispatch(session, request, resolved),
                Some(_) => self.dispatch_for_confirmation(session, request, resolved),
            };
        }
        // These speak for themselves, and confirming a subscription is no reply.
        let is_heard = resolved.as_ref().is_ok_and(|(command, _)| {
            matches!(command.name, "client|reply" | "reset") || command.name.ends_with("subscribe")
        });
        session.muted(is_heard, |session| {
            self.dispatch(session, request, resolved)
        })
    }

    /// Answers a request that was too large to be read.
    pub fn refuse_oversized(&mut self, session: &mut Session) {
        let error = match self.needs_auth(session) {
            true => CommandError::NO_AUTH,
            false => CommandError::value_too_large(self.config().max_value_bytes),
        };
        let is_heard = session.client.replies == Replies::On;
        session.muted(is_heard, |session| self.refuse(session, &error));
    }

    #[inline]
    pub(super) fn dispatch(
        &mut self,
        session: &mut Session,
        request: Request,
        resolved: Resolved,
    ) -> Outcome {
        match session.client.waiting {
            Some(Wait::Key { until_ms }) => return self.resume(session, until_ms),
            Some(Wait::Displaced { until_ms }) => return self.run_displaced(session, until_ms),
            _ => {}
        }
        let admitted = resolved.and_then(|(command, args)| {
            Ok((command, args, self.admit(session, command, request)?))
        });
        let (command, args, slot) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return self.turn_down(session, request, &error),
        };
        session.client.last_command = command.name;
        if self.host.pause.is_some() && self.is_held_by_pause(session, command) {
            return Outcome::Stalled;
        }
        if self.config().is_cluster() {
            match self.divert(session, command, request, slot) {
                Ok(None) => {}
                Ok(Some(outcome)) => return outcome,
                Err(error) => return self.turn_down(session, request, &error),
            }
            if self.relay.is_congested
                && (command.may_write()
                    || command.publishes()
                    || self.commons().broker.has_monitors())
            {
                return Outcome::Stalled;
            }
        }
        if let Some(ban) = &self.host.journal.ban
            && command.flags.contains(Flags::WRITE)
        {
            return self.refuse(session, &ban.clone());
        }
        if !self.host.waiters.written.is_empty() && !self.make_way_for_waiters(command) {
            return Outcome::Stalled;
        }
        if command.flags.contains(Flags::DENYOOM) {
            match self.make_room() {
                Ok(true) => {}
                Err(NoRoom::Yet) => return Outcome::Stalled,
                Ok(false) => return self.refuse(session, &CommandError::OUT_OF_MEMORY),
                Err(NoRoom::Refused(error)) => return self.refuse(session, &error),
            }
        }
        let is_verb = |verb| session.queue.is_none() || verb != TransactionVerb::Unwatch;
        let steers = matches!(command.handler, Handler::Transaction(verb) if is_verb(verb));
        if let Some(queue) = session.queue.as_mut().filter(|_| !steers) {
            match queue.push(command, request, self.host.config.max_request_bytes) {
                Ok(()) => session.reply.simple("QUEUED"),
                Err(error) => return self.refuse(session, &error),
            }
            return Outcome::Done;
        }
        self.tell_monitors(session, false, command, request);
        let outcome = self.run(session, command, request, args);
        if !self.draft.messages.is_empty() {
            self.post_messages();
        }
        if outcome == Outcome::Done {
            self.count(command);
            self.serve_waiters();
            self.time_command(session, command, request);
        }
        outcome
    }

    /// Leaves the messages that are to be sent in the draft.
    #[inline]
    fn run(
        &mut self,
        session: &mut Session,
        command: &Command,
        request: Request,
        args: Args,
    ) -> Outcome {
        let (reply_start, was_listening) = (session.reply.len(), session.client.is_listening);
        let result = match command.handler {
            Handler::Transaction(verb) => self.run_transaction_verb(session, verb, args),
            Handler::Data(_) => self.run_alone(session, command, request, args),
            Handler::Script(_) => self.run_lone_script(session, command, args),
            _ => {
                self.run_handler(session, command, args, true);
                match session.client.waiting {
                    _ if session.reply.lacks_memory() => Err(self.give_up(session, None, false)),
                    Some(Wait::Acknowledgement {
                        wants_replicas: true,
                        ..
                    }) => return Outcome::Blocked,
                    Some(_) => return Outcome::Stalled,
                    None if command.flags.contains(Flags::WRITE) => self
                        .commit()
                        .and_then(|wrote| self.hold_reply(session, self.last_sequence(), wrote)),
                    None if command.flags.contains(Flags::READONLY) => {
                        self.hold_reply(session, self.last_sequence(), false)
                    }
                    None => Ok(()),
                }
            }
        };
        match session.reply.take_shortage() {
            Some(bytes) if matches!(result, Err(NoRoom::Yet)) => {
                self.await_reply_room(session, command, bytes);
            }
            _ => session.buffer_wait = None,
        }
        if let Some(block) = self.draft.block.take().filter(|_| result.is_ok()) {
            session.reply.truncate(reply_start);
            self.park(session, request, block);
            self.count(command);
            return Outcome::Blocked;
        }
        if was_listening || session.client.is_listening {
            self.keep_mailbox(session);
        }
        let Err(no_room) = result else {
            return Outcome::Done;
        };
        self.draft.messages.clear();
        session.reply.truncate(reply_start);
        match no_room {
            NoRoom::Yet => return Outcome::Stalled,
            NoRoom::Refused(error) => session.reply.error(error.text()),
        }
        Outcome::Done
    }

    /// Answers a request that cannot be run or queued. This dooms an open transaction.
    fn refuse(&mut self, session: &mut Session, error: &CommandError) -> Outcome {
        session.reply.error(error.text());
        // It may have been admitted before, and have been waiting.
        (session.client.waiting, session.client.receipt) = (None, None);
        session.buffer_wait = None;
        session.eviction_target = None;
        if let Some(queue) = &mut session.queue {
            queue.doom();
        }
        Outcome::Done
    }

    /// The same for one that may be an `EXEC`.
    fn turn_down(
        &mut self,
        session: &mut Session,
        request: Request,
        error: &CommandError,
    ) -> Outcome {
        self.refuse(session, error);
        self.end_if_exec(session, request);
        Outcome::Done
    }

    #[inline]
    pub(super) fn run_alone(
        &mut self,
        session: &mut Session,
        command: &Command,
        request: Request,
        args: Args,
    ) -> std::result::Result<(), NoRoom> {
        if command.flags.contains(Flags::WRITE) {
            self.host.journal.admit_writer()?;
        }
        let mut growth = None;
        if command.flags.contains(Flags::DENYOOM) {
            growth = self.begin_growth(session, stored_bytes(request))?;
        }
        if let Some(growth) = &growth {
            self.limit_command(growth);
        }
        self.run_handler(session, command, args, true);
        if let Some(growth) = &mut growth {
            self.measure_command(growth);
        }
        if growth.is_some_and(|it| it.refused_bytes.is_some()) || session.reply.lacks_memory() {
            return Err(self.give_up(session, growth, false));
        }
        let wrote = self.commit()?;
        self.settle_fills();
        let journal = &self.host.journal;
        let has_unnamed_keys = std::mem::take(&mut self.draft.has_unnamed_keys);
        let reflected = match wrote || command.keys == Keys::None || has_unnamed_keys {
            true => journal.last_sequence(),
            false => journal.last_write_to(command.keys.of(request)),
        };
        self.hold_reply(session, reflected, wrote)
    }

    /// Makes the reply wait for record `reflected`.
    #[inline]
    pub(super) fn hold_reply(
        &self,
        session: &mut Session,
        reflected: u64,
        wrote: bool,
    ) -> std::result::Result<(), NoRoom> {
        let needed = self.host.journal.needed_to_show(reflected);
        session.depends_on = session.depends_on.max(needed.map_err(NoRoom::Refused)?);
        if wrote {
            session.client.last_write = reflected;
        }
        Ok(())
    }

    /// Leaves the handler's reply in the session and its ops in the draft, or else only its error.
    #[inline]
    pub(super) fn run_handler(
        &mut self,
        session: &mut Session,
        command: &Command,
        args: Args,
        may_wait: bool,
    ) {
        let (reply_start, ops_start) = (session.reply.len(), self.draft.ops.len());
        let fills_start = self.fills.savepoint();
        let (Session { client, reply, .. }, request) = (&mut *session, args.request());
        let mut result = match command.handler {
            Handler::Data(run) => run(
                &mut Txn {
                    keyspace: &self.keyspace,
                    config: &self.host.config,
                    now: self.now_micros / 1000,
                    shard: self.host.index,
                    db: client.db,
                    reply,
                    rng: &mut self.rng,
                    tokens: &mut self.fencing.tokens,
                    fills: &mut self.fills,
                    may_wait,
                    draft: &mut self.draft,
                },
                args,
            ),
            Handler::Control(run) => run(
                &mut Control {
                    client,
                    reply,
                    host: &mut self.host,
                    keyspace: &self.keyspace,
                    may_wait,
                    draft: &mut self.draft,
                },
                args,
            ),
            // Only `UNWATCH` is queued, and `EXEC` ends all watches anyway.
            Handler::Transaction(_) => {
                reply.ok();
                Ok(())
            }
            Handler::Script(_) => unreachable!("it runs as steps"),
            Handler::Container(_) => unreachable!("lookup gives the subcommand"),
        };
        let (hits, misses) = (
            std::mem::take(&mut self.draft.hits),
            std::mem::take(&mut self.draft.misses),
        );
        if command.flags.contains(Flags::READONLY) {
            assert_eq!(
                self.draft.ops.len(),
                ops_start,
                "{} is declared read-only",
                command.name
            );
            self.host.stats.keyspace_hits += hits;
            self.host.stats.keyspace_misses += misses;
        }
        if let Some(allowance) = self.draft.allowance.as_mut().filter(|it| it.is_exceeded()) {
            match &result {
                // A command that fails anyway needs no memory.
                Err(error) if *error != OpAllowance::EXCEEDED => *allowance = OpAllowance::new(0),
                _ => result = Err(OpAllowance::EXCEEDED),
            }
        }
        if reply.overflowed() {
            result = Err(CommandError::reply_too_large(reply));
        } else if self.draft.ops.len() > RECORD_BYTES_MAX {
            result = Err(CommandError::fixed(
                "ERR the write would be larger than 1 GiB",
            ));
        }
        if let Err(error) = result {
            client.waiting = None;
            self.draft.ops.truncate(ops_start);
            self.fills.roll_back(fills_start);
            reply.truncate(reply_start);
            reply.error(error.text());
        } else {
            if !self.fills.is_empty() {
                (self.fills).cancel_outdated(
                    client.db,
                    command,
                    request,
                    self.draft.ops.since(ops_start),
                );
            }
            self.notify_of_command(client.db, command, request, ops_start);
        }
        if command.flags.contains(Flags::ADMIN) {
            self.update_usage(self.host.clock.elapsed_ms());
            self.update_users_for(session);
            if std::mem::take(&mut self.host.has_new_map) {
                self.follow_map();
            }
        }
    }

    #[inline]
    pub(super) fn count(&mut self, command: &Command) {
        self.commands_since_sweep += 1;
        let stats = &mut self.host.stats;
        stats.commands += 1;
        stats.get_commands += u64::from(command.name == "get");
        stats.set_commands += u64::from(command.name == "set");
    }
}
