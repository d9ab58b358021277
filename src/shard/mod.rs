//! One keyspace and its log. Everything here is synchronous: tokio or a simulator drives it.
//!
//! The driver passes requests to `execute`, then calls `end_turn` and runs the jobs that it gets on
//! other threads. It passes their results to `complete`, and sends a session's reply once
//! `reply_state` allows it. With several shards it also carries requests and letters between them.

mod access;
mod admission;
mod blocking;
mod buffers;
mod checkpoints;
mod commit;
mod commons;
mod confirmation;
mod contents;
mod copies;
mod dispatch;
mod eviction;
mod fencing;
mod growth;
mod history;
mod host;
mod jobs;
mod journal;
mod mail;
mod marks;
mod observation;
mod reclaim;
mod relay;
mod replicas;
mod roster;
mod routes;
mod scripts;
mod session;
mod slots;
mod spare_memory;
mod standing;
mod startup;
mod steps;
mod tap;
mod topology;
mod transaction;
mod transfers;
mod waiters;
mod watch;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

pub use self::commons::{Commons, Turn};
pub use self::dispatch::{Outcome, Resolved};
pub use self::host::Process;
use self::host::Surroundings;
pub use self::jobs::{Done, Job};
pub use self::journal::{NoRoom, ReplyState};
pub use self::relay::Letter;
pub use self::replicas::Replicas;
pub use self::session::{Luggage, Session};
pub use self::slots::{Acquired, Parting};
pub use self::startup::{Setup, Unstarted, reload};
pub use self::transfers::TokensGiven;
pub use self::waiters::Peer;
use self::watch::Watches;
use crate::commands::{Draft, FillClaims, Host, Samples};
use crate::config::Config;
use crate::log::{self, DataDir};
use crate::record::OpBuffer;
use crate::resp::BufferAccount;
use crate::script::Engine;
use crate::store::{EvictionSampler, ExpirySweep, Keyspace};

/// A busy shard takes a step of the expiry sweep after this many commands, besides the timer's.
const COMMANDS_PER_SWEEP_STEP: u64 = 4096;

pub struct Shard {
    keyspace: Keyspace,
    /// All that control commands can change.
    host: Surroundings,
    /// The record that the running command or transaction will become.
    draft: Draft,
    /// The record that goes ahead of it, with the expiries that it depends on or has met, or evictions.
    removals: OpBuffer,
    /// Those keys in it that go with their last field, and not by a deadline of their own.
    emptied_hashes: BTreeSet<waiters::DbKey>,
    watches: Watches,
    fencing: fencing::Fencing,
    fills: FillClaims,
    mailboxes: mail::Mailboxes,
    relay: relay::Relay,
    routes: routes::Routes,
    tap: Option<Box<tap::Tap>>,
    /// Whether commands that had to wait for something other than the log may now run.
    has_freed_commands: bool,
    /// Whether a request is evicting keys to make room for itself, and has more steps to take.
    is_evicting_for_request: bool,
    /// The most memory that a client has waited for since stalled clients were last looked for.
    awaited_buffer_bytes: usize,
    /// Made when it is first needed, and taken out while it runs.
    engine: Option<Box<Engine>>,
    sweep: ExpirySweep,
    victims: EvictionSampler,
    commands_since_sweep: u64,
    /// How often it has ceased to be a primary.
    demotions: u32,
    reloads: u32,
    rng: fastrand::Rng,
    /// The time for the commands in hand.
    now_micros: u64,
    /// An elapsed time.
    command_start_micros: u64,
}

impl Shard {
    #[inline]
    pub fn index(&self) -> usize {
        self.host.index
    }

    #[inline]
    pub fn commons(&self) -> &Arc<Commons> {
        &self.host.commons
    }

    pub fn host(&mut self) -> &mut dyn Host {
        &mut self.host
    }

    #[inline]
    pub fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.host.config
    }

    pub fn last_sequence(&self) -> u64 {
        self.host.journal.last_sequence()
    }

    /// The last record that followers may be sent.
    pub fn synced_sequence(&self) -> u64 {
        let storage = self.host.journal.storage.as_ref();
        storage.map_or(0, |storage| storage.log.synced().sequence())
    }

    /// The same for a consumer of changes, which may want only what replicas have confirmed.
    pub fn deliverable(&self, is_committed: bool) -> u64 {
        match is_committed {
            true => self.synced_sequence().min(self.host.replicas.committed),
            false => self.synced_sequence(),
        }
    }

    /// Has the next `end_turn` sync all records so far. Says whether it was not going to.
    pub fn hasten_sync(&mut self) -> bool {
        let (last, storage) = (self.last_sequence(), &mut self.host.journal.storage);
        storage
            .as_mut()
            .is_some_and(|storage| storage.log.request_sync(last))
    }

    /// The same where replies wait for it, here or on a primary.
    pub fn press_sync(&mut self) {
        (self.host.journal.storage.iter_mut()).for_each(|storage| storage.log.sync_now());
    }

    /// The encoded records after `sent` up to `last`, if they are still in memory.
    pub fn recent_records(&mut self, sent: u64, last: u64) -> Option<&[u8]> {
        (self.host.journal.storage.as_mut()?.log).recent_records(sent, last)
    }

    pub fn data_dir(&self) -> Option<&Arc<DataDir>> {
        Some(self.host.journal.storage.as_ref()?.log.dir())
    }

    /// The size of all ops since start-up.
    #[inline]
    pub fn committed_bytes(&self) -> u64 {
        self.host.journal.op_bytes
    }

    /// Sets the time for the commands that have just arrived.
    pub fn read_clock(&mut self) {
        self.command_start_micros = self.host.clock.elapsed_micros();
        self.move_time_to(self.command_start_micros / 1000);
    }

    fn move_time_to(&mut self, elapsed_ms: u64) {
        self.now_micros = self.host.clock.now_micros();
        let jumps = &mut self.host.journal.clock_jumps;
        jumps.observe(self.now_micros / 1000, elapsed_ms);
        self.update_usage(elapsed_ms);
        self.update_write_ban();
    }

    fn update_usage(&mut self, elapsed_ms: u64) {
        let policy = self.config().maxmemory_policy;
        self.keyspace.usage.set(elapsed_ms, policy);
        self.host
            .pause
            .take_if(|pause| pause.until_ms <= elapsed_ms);
    }

    pub fn now_ms(&self) -> u64 {
        self.now_micros / 1000
    }

    /// `None` if there are too many.
    pub fn open_session(
        &mut self,
        address: SocketAddr,
        local_address: SocketAddr,
    ) -> Option<Session> {
        self.update_users();
        let host = &mut self.host;
        let others = host.commons.session_count.fetch_add(1, Relaxed);
        if others >= host.config.max_connections || !host.has_descriptor_beside(others) {
            host.commons.session_count.fetch_sub(1, Relaxed);
            host.stats.rejected_connections += 1;
            return None;
        }
        host.session_count += 1;
        host.stats.connections += 1;
        host.sessions_opened += 1;
        let authenticated = host.users.is_open();
        Some(Session::new(
            // `home_of` takes it apart again.
            host.sessions_opened * host.config.shards as u64 + host.index as u64,
            address,
            local_address,
            host.clock.now_ms(),
            authenticated,
            BufferAccount::open(&host.commons.buffer_budget),
        ))
    }

    pub fn close_session(&mut self, mut session: Session) {
        self.end_transaction(&mut session);
        self.end_wait(&session);
        self.close_mailbox(session.client.id);
        self.roster().remove(session.client.id);
        self.host.session_count -= 1;
        self.host.commons.session_count.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn reply_state(&self, session: &Session) -> ReplyState {
        self.host.journal.reply_state(session.depends_on)
    }

    /// Writes the turn's records in one go, and hands out the background work that is due. It must
    /// also be called on a timer, and after `complete`. Says whether held replies should look again.
    pub fn end_turn(&mut self, mut start: impl FnMut(Job)) -> bool {
        self.update_users();
        if self.commands_since_sweep >= COMMANDS_PER_SWEEP_STEP {
            self.reclaim_after_commands();
        }
        let has_alarms = self.host.waiters.has_alarms() && self.host.pause.is_none();
        if !self.host.waiters.written.is_empty() || has_alarms {
            self.read_clock();
            self.host.waiters.ring_alarms(self.now_micros / 1000);
            self.serve_waiters();
        }
        let (now_ms, data_bytes) = (self.host.clock.elapsed_ms(), self.charged_bytes() as u64);
        let has_moved = self.host.journal.flush(now_ms, data_bytes, &mut start);
        let garbage = self.keyspace.take_garbage();
        if !garbage.is_empty() {
            start(Job::Free(garbage));
        }
        self.show_progress();
        has_moved | std::mem::take(&mut self.has_freed_commands)
    }

    pub fn complete(&mut self, done: Done) {
        let (synced_before, took) = match &done {
            Done::Sync(done) => (self.synced_sequence(), Some(done.took)),
            _ => (0, None),
        };
        self.host.journal.complete(done, &*self.host.clock);
        if let Some(took) = took {
            (self.host.syncs).note(took, self.synced_sequence() - synced_before);
        }
        self.show_progress();
    }

    fn show_progress(&self) {
        let seat = &self.host.commons.seats[self.index()];
        seat.last_sequence.store(self.last_sequence(), Relaxed);
        seat.synced_sequence.store(self.synced_sequence(), Release);
        seat.has_failed_log
            .store(self.host.journal.has_failed(), Relaxed);
    }

    pub fn samples(&self) -> Samples {
        Samples::take(&self.host, &self.keyspace)
    }

    pub fn shut_down(&mut self) {
        self.host.shut_down();
    }

    pub fn is_paused(&self) -> bool {
        self.host.pause.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.host.is_stopping
    }

    /// Makes all records durable. No sync or segment job may be running, and no request may follow.
    pub fn close(&mut self) -> log::Result {
        self.host.journal.close()
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn refuse_writes(&mut self, refuse: bool) -> bool {
        std::mem::replace(&mut self.host.journal.refuses_writes, refuse)
    }
}
