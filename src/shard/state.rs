//! This file defines `Shard`, and the types through which control commands reach it.
//!
//! They are in one file because they refer to each other: a shard calls the handlers of control
//! commands, and each handler is given the shard.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::clients::Client;
use super::context::ShardContext;
use super::db::{Db, ShardLog, WriteError};
use super::observers::Observers;
use super::origin::{Logging, Origin};
use super::role::ShardRole;
use super::routes::Routes;
use super::server_state::ServerState;
use super::sessions::{BufferLimiter, Sessions};
use crate::cluster::{Availability, ClosedTimestamp, ClusterMap, RoleState};
use crate::commands::{Args, Command, CommandTable, ControlId, Family, PendingRecord, Result};
use crate::config::Config;
use crate::log;
use crate::record::{Op, OpBuffer, SlotEdit};
use crate::resp::Reply;
use crate::routing::{SlotRange, hash_slot};
use crate::script::Engine;
use crate::store::Keyspace;

/// A shard is one keyspace and its log, with everything that is needed to serve them.
///
/// The struct only groups its parts, and each part keeps its own state private. The methods of
/// `Shard` are those that need several parts.
pub struct Shard {
    pub context: ShardContext,
    pub db: Db,
    pub observers: Observers,
    pub sessions: Sessions,
    pub buffer_limiter: BufferLimiter,
    pub role: ShardRole,
    pub routes: Routes,
    pub(super) exec: ExecState,
    reloads: u32,
}

/// `ExecState` is the working state of `exec`, which runs the requests.
pub(super) struct ExecState {
    pub commands: &'static Commands,
    /// The record that the running command or transaction will become.
    pub pending: PendingRecord,
    /// The Lua engine is made when it is first needed, and is taken out while a script runs.
    pub engine: Option<Box<Engine>>,
    /// The version of the definitions when their libraries were last compiled between requests.
    pub followed_definitions: Option<u64>,
    /// A record that is no earlier than this shard's part of the last server-wide flush.
    pub flush_sequence: u64,
    /// Whether the shard is a primary's, and knows of a flush that not all shards have on disk.
    pub has_unfinished_flush: bool,
    /// Whether the running script may go to another shard, or where it is to go.
    pub script_route: ScriptRoute,
    /// The source of randomness for commands such as `SPOP`.
    pub rng: fastrand::Rng,
    /// When the running command began, on the monotonic clock.
    pub command_start_micros: u64,
    pub commands_since_sweep: u64,
    /// Whether a request is evicting keys to make room for itself, and has more steps to take.
    pub is_evicting_for_request: bool,
}

/// On the server port, a script that declares no keys runs on the shard of the first key it uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScriptRoute {
    Fixed,
    /// The script has used no key yet.
    Open,
    /// The script's first key is in this slot, which cannot be served here and now.
    ToSlot(u16),
}

/// `Control` is the argument of a command that acts on its connection or on the server, and not on keys.
pub struct Control<'c> {
    pub client: &'c mut Client,
    pub reply: &'c mut Reply,
    pub shard: &'c mut Shard,
    /// Whether the command may wait, which it may not inside a transaction.
    pub may_wait: bool,
}

/// The function that runs a control command.
pub type ControlHandler = fn(&mut Control, Args) -> Result;

/// The declaration of a control command, or of a container of them.
pub type ControlCommand = Command<ControlHandler>;

/// Some control commands, under the name that Redis gives their group.
pub type ControlFamily = Family<ControlHandler>;

/// The table of all commands, with the handlers of the control commands.
///
/// Control commands are declared above the shard, beside what they control, and are passed in at
/// start-up. The table refers to their handlers by index, so it need not know the shard.
pub struct Commands {
    pub table: CommandTable,
    handlers: Vec<ControlHandler>,
}

impl Commands {
    /// Makes the table of the data commands and the given control commands.
    pub fn new(control_families: &[ControlFamily]) -> Self {
        let (table, handlers) = CommandTable::new(control_families);
        Self { table, handlers }
    }

    #[inline]
    pub(super) fn handler(&self, ControlId(index): ControlId) -> ControlHandler {
        self.handlers[index]
    }
}

/// These are shorthands for the most common reads.
impl Shard {
    #[inline]
    pub fn index(&self) -> usize {
        self.context.index()
    }

    #[inline]
    pub fn config(&self) -> &Config {
        self.context.config()
    }

    #[inline]
    pub fn server(&self) -> &Arc<ServerState> {
        self.context.server()
    }

    #[inline]
    pub fn commands(&self) -> &'static CommandTable {
        &self.exec.commands.table
    }

    #[inline]
    pub fn keyspace(&self) -> &Keyspace {
        self.db.keyspace()
    }

    #[inline]
    pub fn log(&self) -> &ShardLog {
        self.db.log()
    }

    /// Returns the size of the data, as the memory budget counts it.
    #[inline]
    pub fn charged_bytes(&self) -> usize {
        self.keyspace().memory_bytes(self.config().databases)
    }
}

impl Shard {
    pub(super) fn new(
        context: ShardContext,
        db: Db,
        role: RoleState,
        commands: &'static Commands,
        rng: fastrand::Rng,
    ) -> Self {
        let role = ShardRole::new(role, context.elapsed_ms());
        Self {
            exec: ExecState {
                commands,
                pending: PendingRecord::default(),
                engine: None,
                followed_definitions: None,
                flush_sequence: 0,
                script_route: ScriptRoute::Fixed,
                has_unfinished_flush: false,
                rng,
                command_start_micros: context.clock().elapsed_micros(),
                commands_since_sweep: 0,
                is_evicting_for_request: false,
            },
            routes: Routes::new(&context),
            context,
            db,
            observers: Observers::default(),
            sessions: Sessions::default(),
            buffer_limiter: BufferLimiter::default(),
            role,
            reloads: 0,
        }
    }

    /// Sends ops through the commit path, and returns the number of their record.
    #[inline]
    pub fn commit(&mut self, origin: Origin, ops: &[u8]) -> std::result::Result<u64, WriteError> {
        self.db
            .commit(origin, ops, &mut self.observers, &mut self.context)
    }

    /// Commits internal ops that cannot be refused. Returns the number that their record has, or
    /// will have once the log has room.
    pub fn commit_deferrable(&mut self, ops: &[Op]) -> u64 {
        let mut encoded = OpBuffer::default();
        for op in ops {
            encoded.push(op);
        }
        self.read_clock();
        let committed = self.commit(Origin::Internal(Logging::Deferrable), encoded.bytes());
        committed.unwrap_or_else(|_| unreachable!("a deferrable write is never refused"))
    }

    /// Brings the routes in line with an edit of slot ownership that record `sequence` holds.
    pub fn note_slot_edit(&mut self, edit: SlotEdit, sequence: u64) {
        if self.db.note_slot_edit(edit, sequence) {
            self.server().ownership_changes.fetch_add(1, SeqCst);
        }
        self.routes.rebuild(&mut self.context, self.db.keyspace());
    }

    /// Learns of other shards' migrations. A connection may call this only while none of its
    /// requests is on its way to another shard, or the order of requests on a slot could change.
    #[inline]
    pub fn update_routes(&mut self) {
        self.routes.update(&mut self.context, self.db.keyspace());
    }

    /// Serves by a new map of the cluster, which must have passed all checks.
    pub fn install_map(&mut self, map: Arc<ClusterMap>) {
        self.routes.set_map(&self.context, map, false);
        self.routes.rebuild(&mut self.context, self.db.keyspace());
        let has_left = |channel: &[u8]| {
            let slot = hash_slot(channel);
            self.routes.check_group_has(&self.context, slot).is_err()
        };
        let subscribers = &mut self.observers.subscribers;
        subscribers.end_shard_channels(has_left, &self.context);
    }

    /// Sets the time for the requests that have just arrived.
    pub fn read_clock(&mut self) {
        self.exec.command_start_micros = self.context.clock().elapsed_micros();
        self.advance_time(self.exec.command_start_micros / 1000);
    }

    /// Reads the wall clock, and updates all that depends on time.
    ///
    /// This must come after the requests have been read from the socket. Otherwise the process could
    /// be paused in between, and run them under a lease that has ended meanwhile.
    pub(super) fn advance_time(&mut self, elapsed_ms: u64) {
        self.context.update_time();
        let now_ms = self.context.now_ms();
        self.db.log_mut().observe_clocks(now_ms, elapsed_ms);
        self.update_timed_settings(elapsed_ms);
        self.update_write_block();
    }

    /// Applies the eviction policy's clock, and ends a `CLIENT PAUSE` whose time is up.
    pub(super) fn update_timed_settings(&mut self, elapsed_ms: u64) {
        let policy = self.config().maxmemory_policy;
        self.db.set_usage_clock(elapsed_ms, policy);
        self.sessions.expire_pause(elapsed_ms);
    }

    #[inline]
    pub(super) fn update_write_block(&mut self) {
        self.db
            .set_write_block(self.role.write_block(&self.context, false));
    }

    /// Takes the server's new role. A shard that ceases to be a primary ends all blocked commands.
    pub fn set_role_state(&mut self, mut state: RoleState) {
        if self.needs_reload() && state.loading_since_ms.is_none() {
            state.loading_since_ms = Some(self.context.elapsed_ms());
        }
        let released = self.released_just_now();
        let is_demoted = self.role.set_state(state, self.log().last_sequence());
        if is_demoted {
            self.observers.blocked.unblock_all();
        }
        if self.role.is_managed() && (is_demoted || self.context.incarnation().is_none()) {
            self.context.begin_incarnation(released);
        }
        self.update_commit_point();
        self.update_write_block();
        self.check_for_unfinished_flush();
        self.publish_progress();
        self.role
            .publish_health(self.context.elapsed_ms(), self.db.log(), &self.context);
    }

    /// Returns the last record that a reply could reflect if it left now, or `None` if none could.
    fn released_just_now(&self) -> Option<u64> {
        (!self.role.lacks_lease(&self.context)).then(|| self.log().released())
    }

    /// Brings the commit point of a managed shard up to date. Returns whether it has moved, or the
    /// shard's availability has changed.
    #[inline]
    pub(super) fn update_commit_point(&mut self) -> bool {
        if !self.role.is_managed() {
            return false;
        }
        let availability = self.role.availability();
        self.role.advance(self.db.log(), &self.context);
        let commit_point = self.role.commit_point(self.db.log());
        let has_moved = self.db.log_mut().set_commit_point(commit_point);
        let has_changed = self.role.availability() != availability;
        if has_changed {
            self.update_write_block();
        }
        // Blocked clients of a primary that may have been replaced would otherwise wait for ever.
        if self.role.availability() == Availability::Abandoned
            && self.role.lacks_lease(&self.context)
        {
            self.observers.blocked.unblock_all();
        }
        self.publish_definitions();
        has_moved || has_changed
    }

    /// Notes that the replica on `link` has record `synced` on disk, and has received the lease
    /// probe that was sent at `probe_ms`. Returns false if that replica has opened a newer link.
    pub fn confirm(&mut self, link: u64, synced: u64, probe_ms: Option<u64>) -> bool {
        let is_current = self
            .role
            .confirm(link, synced, probe_ms, self.db.log(), &self.context);
        self.update_commit_point();
        is_current
    }

    /// Notes a message from the primary, with its commit point if the message has one. Returns
    /// whether held replies should look again.
    pub fn note_primary_message(&mut self, committed: Option<u64>) -> bool {
        self.role
            .note_primary_message(committed, self.context.elapsed_ms());
        self.update_commit_point()
    }

    /// Returns whether the shard takes writes, and knows of no reason to think that it was replaced.
    pub fn is_current_primary(&self) -> bool {
        self.role.takes_writes() && !self.role.lacks_lease(&self.context)
    }

    /// Returns the newest closed timestamp. A primary makes one, and a replica has its primary's.
    pub fn renew_closed_timestamp(&mut self) -> Option<ClosedTimestamp> {
        // The clock is read first, so that the lease was still running at that time.
        let time_micros = self.context.clock().now_micros();
        if self.is_current_primary() {
            self.role.closed_timestamps.note(ClosedTimestamp {
                sequence: self.log().last_sequence(),
                time_micros,
            });
        }
        self.role.closed_timestamps.newest()
    }

    /// Makes sure that a new primary serves no data before it has completed an interrupted flush.
    pub(super) fn check_for_unfinished_flush(&mut self) {
        self.exec.has_unfinished_flush = self.role.takes_writes() && self.server().is_flushing();
    }

    /// Whether a primary's record has been applied only in part, so that memory cannot be trusted.
    pub fn needs_reload(&self) -> bool {
        self.context.status().needs_reload.load(Acquire)
    }

    /// Returns how often the `Db` has been replaced. Each time, record numbers change their meaning.
    #[inline]
    pub fn reloads(&self) -> u32 {
        self.reloads
    }

    /// Closes the log, and returns the data for another thread to free. Returns `None` while a job
    /// is still running. The role state must say that the shard is loading.
    pub fn unload(&mut self) -> Option<(Keyspace, log::Result)> {
        if self.log().has_running_jobs() {
            return None;
        }
        self.reloads += 1;
        self.observers.blocked.unblock_all();
        self.observers.watches.invalidate(SlotRange::ALL);
        self.observers
            .drop_unreleased(self.db.log().released(), &self.context);
        if self.role.is_managed() {
            self.context.begin_incarnation(self.released_just_now());
        }
        self.role.forget_log();
        Some(self.db.unload())
    }

    /// Serves from a `Db` that has been recovered anew. The server's slot ownership must already
    /// be that of all shards' new logs.
    pub fn load(&mut self, db: Db) {
        self.db = db;
        self.adopt_definitions();
        self.context.status().needs_reload.store(false, Release);
        self.routes.reset(&mut self.context, self.db.keyspace());
        self.update_commit_point();
        self.update_write_block();
        self.publish_progress();
    }

    /// On shard 0, puts the definitions of a `Db` that has just been recovered into force.
    pub(super) fn adopt_definitions(&mut self) {
        if self.index() != 0 {
            return;
        }
        let stored = self.db.keyspace().definitions();
        self.observers
            .definitions
            .replace_all(&self.context, stored);
        self.exec.followed_definitions = None;
        if let Some(engine) = &mut self.exec.engine {
            engine.invalidate_functions();
        }
    }

    /// Puts the changes to definitions into force whose records have been released. This must come
    /// before their replies are sent.
    #[inline]
    pub(super) fn publish_definitions(&mut self) {
        if self.observers.definitions.has_unpublished() {
            let state_of = |sequence| self.db.log().reply_state(sequence);
            self.observers
                .definitions
                .publish(&mut self.context, state_of);
        }
        let is_replica = !self.role.takes_writes();
        self.observers
            .definitions
            .share_outdated(&mut self.context, is_replica);
    }

    /// Shows the other shards how far this one's log has come.
    pub fn publish_progress(&self) {
        let status = self.context.status();
        let log = self.log();
        status.last_sequence.store(log.last_sequence(), Relaxed);
        status.synced_sequence.store(log.synced_sequence(), Release);
        status.takes_writes.store(self.role.takes_writes(), Release);
        status.has_failed_log.store(log.has_failed(), Relaxed);
    }

    /// Asks for a snapshot that holds all records so far, and returns the last one's number.
    pub fn request_snapshot(&mut self) -> Result<u64> {
        self.db.log_mut().request_snapshot(self.context.clock())
    }

    /// Whether there is a file descriptor to spare for one more reader of the log.
    pub fn has_room_for_a_follower(&self) -> bool {
        let sessions = self.server().session_count.load(Relaxed);
        sessions + self.log().follower_count() < self.context.process().connections_max()
    }

    /// Begins a clean stop, which ends the waits of blocked commands.
    pub fn shut_down(&mut self) {
        self.sessions.stop();
        self.observers.blocked.wake_all();
    }
}
