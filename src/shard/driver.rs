//! These are the methods through which tokio, or a simulator, drives a shard.

use std::net::SocketAddr;

use super::db::{Job, JobResult};
use super::exec::{self, Outcome, Resolved};
use super::observers::RelayMessage;
use super::reply_state::{ReleaseState, ReplyState};
use super::sessions::Session;
use super::state::Shard;
use crate::log;
use crate::resp::Request;

/// A busy shard takes a step of the expiry sweep after this many commands, besides the timer's steps.
const COMMANDS_PER_SWEEP_STEP: u64 = 4096;

/// Counters that stand still while a shard neither takes nor frees memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Activity {
    pub commands: u64,
    pub op_bytes: u64,
    sessions_opened: u64,
    sessions: usize,
    buffer_bytes: usize,
    garbage_bytes: usize,
    has_running_jobs: bool,
}

impl Activity {
    /// Whether other threads are still at work that frees memory.
    pub fn has_background_work(&self) -> bool {
        self.garbage_bytes > 0 || self.has_running_jobs
    }
}

/// A connection calls these methods.
impl Shard {
    /// Returns `None` if the server has too many connections.
    pub fn open_session(
        &mut self,
        address: SocketAddr,
        local_address: SocketAddr,
    ) -> Option<Session> {
        self.update_users();
        let followers = self.log().follower_count();
        let mut session =
            self.sessions
                .open(&mut self.context, followers, address, local_address)?;
        session.client.expects_primary = self.role.may_pass_for_primary();
        Some(session)
    }

    /// Lists a new session for `CLIENT LIST` and the like. Its connection handle must be set by now.
    pub fn register_session(&self, session: &Session) {
        self.sessions.register(&self.context, session);
    }

    /// Renews what other connections see of a session. The connection calls this when its requests
    /// have run, and when its buffers have changed much.
    pub fn update_client_info(&mut self, session: &Session, input_bytes: usize, is_blocked: bool) {
        let has_grown = self
            .sessions
            .update_info(&self.context, session, input_bytes, is_blocked);
        if has_grown {
            self.buffer_limiter.evict_for_input(&mut self.context);
        }
    }

    pub fn close_session(&mut self, mut session: Session) {
        let id = session.client.id;
        exec::end_transaction(self, &mut session);
        self.observers.blocked.remove(id);
        self.observers.subscribers.remove(id, &self.context);
        self.sessions.close(&self.context, id);
    }

    /// Learns of changes to the users, and disconnects the clients that they shut out. Every
    /// connection's `ClientInfo` must be up to date, as it is before its requests run.
    #[inline]
    pub fn update_users(&mut self) {
        exec::update_users(&mut self.context, None);
    }

    #[inline]
    pub fn needs_auth(&self, session: &Session) -> bool {
        exec::needs_auth(&self.context, session)
    }

    /// Runs one request, and adds its reply to the session's buffer.
    #[inline]
    pub fn execute(
        &mut self,
        session: &mut Session,
        request: Request,
        resolved: Resolved,
    ) -> Outcome {
        exec::execute(self, session, request, resolved)
    }

    /// Answers a request that was too large to be read.
    pub fn refuse_oversized(&mut self, session: &mut Session) {
        exec::refuse_oversized(self, session);
    }

    /// Whether the session's replies may be sent.
    #[inline]
    pub fn reply_state(&self, session: &Session) -> ReplyState {
        exec::reply_state(self, session)
    }

    /// Returns `reply_state`. After `Released`, the caller must send all of the session's replies.
    #[inline]
    pub fn release_replies(&self, session: &mut Session) -> ReplyState {
        let state = self.reply_state(session);
        if state == ReplyState::Released {
            session.hold = Default::default();
        }
        state
    }

    pub fn release_state(&self) -> ReleaseState {
        let log = self.log();
        ReleaseState {
            released: log.released(),
            locally_released: log.locally_released(),
            has_failed: log.has_failed(),
            lacks_lease: self.role.lacks_lease(&self.context),
        }
    }

    /// Returns whether no reply of the session waits for replicas any longer. Replies that have
    /// waited in vain are then errors, and `offsets` into the session's buffer are moved to match.
    pub fn settle_confirmations<'o>(
        &self,
        session: &mut Session,
        offsets: impl Iterator<Item = &'o mut usize>,
    ) -> bool {
        exec::settle_confirmations(self, session, offsets)
    }

    /// Returns the shard that answers for a slot.
    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        self.routes.owner(&self.context, slot)
    }

    /// Whether a connection that holds `input_bytes` must not read more just now.
    #[inline]
    pub fn must_pause_input(&self, input_bytes: usize) -> bool {
        self.buffer_limiter
            .must_pause_input(&self.context, input_bytes)
    }

    /// Moves the published messages that have come for a session into its reply.
    pub fn fetch_messages(&mut self, session: &mut Session) {
        self.observers.subscribers.fetch(session, &self.context);
    }

    /// Returns how much longer the session's command may wait for a key, or `None` if it is not blocked.
    pub fn block_timeout_ms(&self, session: &Session) -> Option<u64> {
        exec::block_timeout_ms(&self.context, session)
    }
}

/// The shard's event loop calls these methods.
impl Shard {
    /// Writes the records of this event-loop iteration in one go, and passes the background jobs
    /// that are due to `start`. It must also be called on a timer, and after `complete`. Returns
    /// whether held replies and stalled requests should look again.
    pub fn end_iteration(&mut self, mut start: impl FnMut(Job)) -> bool {
        self.update_users();
        exec::follow_functions(self);
        exec::advance_server_flush(self);
        if self.exec.commands_since_sweep >= COMMANDS_PER_SWEEP_STEP {
            exec::sweep_after_commands(self);
        }
        let blocked = &self.observers.blocked;
        if blocked.has_ready_keys() || (blocked.has_timers() && self.sessions.pause().is_none()) {
            self.read_clock();
            self.observers.blocked.fire_timers(self.context.now_ms());
            exec::serve_blocked(self);
        }
        let data_bytes = self.charged_bytes();
        let now_ms = self.context.elapsed_ms();
        self.role.advance_clock(now_ms);
        if self.role.takes_writes() && self.role.waits_for_replicas() {
            self.db.log_mut().sync_now();
        }
        // Memory that holds a part of a record must not be saved.
        if !self.needs_reload() {
            let has_peers = self.role.has_peers();
            let is_loading = self.role.state().loading_since_ms.is_some();
            let clock = self.context.clock();
            if let Some(job) = self.db.poll_rescue(clock, now_ms, has_peers, is_loading) {
                start(Job::Rescue(job));
            }
        }
        let has_progressed = self.db.flush(now_ms, data_bytes, start) | self.update_commit_point();
        self.role
            .publish_health(now_ms, self.db.log(), &self.context);
        self.publish_definitions();
        self.publish_progress();
        let has_unstalled = self.context.take_unstalled_requests();
        has_progressed || has_unstalled
    }

    /// Takes the result of a background job.
    pub fn complete(&mut self, result: JobResult) {
        let synced_before = self.log().synced_sequence();
        let sync_duration = match &result {
            JobResult::Sync(done) => Some(done.took),
            JobResult::Segment(_) | JobResult::Checkpoint(_) | JobResult::Rescue(_) => None,
        };
        let had_failed = self.log().has_failed();
        self.db.log_mut().complete(result, self.context.clock());
        // Changes to definitions that counted as lost have become durable after all.
        if had_failed && !self.log().has_failed() {
            self.adopt_definitions();
        }
        if let Some(duration) = sync_duration {
            let records = self.log().synced_sequence() - synced_before;
            self.context.sync_histograms().observe(duration, records);
        }
        exec::advance_server_flush(self);
        self.update_commit_point();
        self.publish_definitions();
        self.publish_progress();
    }

    /// Passes the messages that may leave for other shards to `send`. It must be called after
    /// each iteration and each sync.
    #[inline]
    pub fn flush_relay(&mut self, send: impl FnMut(usize, RelayMessage)) {
        let state_of = |sequence| self.db.log().reply_state(sequence);
        self.observers.peer_messages.flush(&self.context, state_of);
        self.observers
            .relay
            .flush(&mut self.context, state_of, send);
    }

    /// Takes a message that another shard has passed to `flush_relay`.
    pub fn receive(&mut self, message: RelayMessage) {
        self.observers.receive(message, &mut self.context);
    }

    /// Takes one step of the expiry sweep. Returns whether another step should follow at once.
    pub fn sweep_expired(&mut self) -> bool {
        exec::sweep_when_idle(self)
    }

    /// Takes one step of eviction. Returns whether another step should follow at once.
    pub fn evict_excess(&mut self) -> bool {
        exec::evict_excess(self)
    }

    pub fn activity(&self) -> Activity {
        Activity {
            commands: self.context.stats.commands,
            op_bytes: self.log().op_bytes(),
            sessions_opened: self.sessions.opened(),
            sessions: self.sessions.count(),
            buffer_bytes: self.server().buffer_budget.used_bytes(),
            garbage_bytes: self.keyspace().garbage_bytes(),
            has_running_jobs: self.log().has_running_jobs(),
        }
    }

    /// Gives back the capacity that tables and buffers have kept from their peak. It is called
    /// between requests, when the shard has little to do.
    pub fn release_spare_memory(&mut self) {
        self.exec.pending.shrink();
        self.db.shrink();
        self.observers.shrink();
        self.server().router.shrink();
        self.context.status().clients.shrink();
        if let Some(engine) = &self.exec.engine
            && let Err(error) = engine.release_spare_memory()
        {
            tracing::warn!("cannot collect Lua's garbage: {error}");
        }
    }

    /// Makes all records durable. No sync, segment or rescue job may be running, and no request may
    /// follow.
    pub fn close(&mut self) -> log::Result {
        if !self.needs_reload() {
            self.db.finish_rescue(self.context.clock());
        }
        self.db.log_mut().close()
    }
}
