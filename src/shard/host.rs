//! The shard as control commands see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Commons;
use super::journal::{Journal, Storage, misconf};
use super::waiters::Waiters;
use crate::clock::Clock;
use crate::commands::{
    CommandError, History, Host, MoveStatus, Notes, ProcessStatus, SharedBroker, Stats, Status,
    Topology,
};
use crate::config::Config;
use crate::routing::SlotRange;

/// What only the server around the shard can do.
pub trait Process {
    fn status(&self) -> ProcessStatus;

    /// More would take the file descriptors that the log needs.
    fn connections_max(&self) -> usize;

    fn rewrite_config(&self, config: &Config) -> Result<(), String>;
}

pub struct Surroundings {
    pub index: usize,
    pub commons: Arc<Commons>,
    pub config: Config,
    pub clock: Box<dyn Clock>,
    pub process: Box<dyn Process>,
    pub journal: Journal,
    pub stats: Stats,
    pub notes: Notes,
    pub waiters: Waiters,
    pub run_id: String,
    /// Unix seconds.
    pub started_at: u64,
    pub session_count: usize,
    pub sessions_opened: u64,
    pub last_handover: u64,
    pub is_stopping: bool,
}

const NO_LOG: CommandError =
    CommandError::fixed("ERR nothing is stored under durability memory: see --durability");

impl Surroundings {
    /// A follower may hold a file open besides its socket.
    pub fn has_descriptor_beside(&self, sessions: usize) -> bool {
        sessions + self.journal.all_follower_count() < self.process.connections_max()
    }
}

impl Host for Surroundings {
    fn now_micros(&self) -> u64 {
        self.clock.now_micros()
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn set_config(&mut self, config: Config) {
        self.config = config;
    }

    fn rewrite_config(&mut self) -> Result<(), String> {
        self.process.rewrite_config(&self.config)
    }

    fn reset_stats(&mut self) {
        self.stats = Stats::default();
    }

    fn elapsed_ms(&self) -> u64 {
        self.clock.elapsed_ms()
    }

    fn status(&self) -> Status {
        let saved_at = self
            .journal
            .storage
            .as_ref()
            .and_then(|storage| storage.checkpoints.saved_at());
        Status {
            shard: self.index,
            run_id: self.run_id.clone(),
            uptime_ms: self.clock.elapsed_ms(),
            connected_clients: self.session_count,
            blocked_clients: self.waiters.len(),
            last_sequence: self.journal.last_sequence(),
            last_save: saved_at.unwrap_or(self.started_at),
            stats: self.stats,
            process: self.process.status(),
            log: self.journal.status(),
        }
    }

    fn sync(&mut self, sequence: u64) -> Result<bool, CommandError> {
        let Storage { log, .. } = self.journal.storage.as_mut().ok_or(NO_LOG)?;
        if log.synced().sequence() >= sequence {
            return Ok(true);
        }
        log.await_sync(sequence);
        log.failure().map_or(Ok(false), |cause| Err(misconf(cause)))
    }

    fn request_snapshot(&mut self) -> Result<u64, CommandError> {
        let sequence = self.journal.last_sequence();
        let Storage {
            log, checkpoints, ..
        } = self.journal.storage.as_mut().ok_or(NO_LOG)?;
        if let Some(cause) = log.stoppage() {
            return Err(misconf(cause));
        }
        checkpoints.request(sequence, &*self.clock);
        Ok(sequence)
    }

    fn has_snapshot(&self, sequence: u64) -> Result<bool, CommandError> {
        let Storage { checkpoints, .. } = self.journal.storage.as_ref().ok_or(NO_LOG)?;
        let is_there = checkpoints.snapshot_sequence() >= sequence;
        match checkpoints
            .failure()
            .filter(|_| !is_there && !checkpoints.is_saving())
        {
            Some(cause) => Err(CommandError::new(format!(
                "ERR the snapshot failed: {cause}"
            ))),
            None => Ok(is_there),
        }
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self.journal.storage.as_ref()?)
    }

    fn has_room_for_a_follower(&self) -> bool {
        self.has_descriptor_beside(self.commons.session_count.load(Relaxed))
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }

    fn broker(&self) -> &SharedBroker {
        &self.commons.broker
    }

    fn topology(&self) -> Topology {
        let ((table, epoch), seats) = (self.commons.table(), self.commons.seats.iter());
        Topology {
            host: self.config.advertised_host.clone(),
            first_port: self.commons.first_port,
            own_shard: self.index,
            last_sequences: seats.map(|seat| seat.last_sequence.load(Relaxed)).collect(),
            runs: table.runs().collect(),
            epoch,
        }
    }

    fn order_move(&mut self, slots: SlotRange, to: usize) -> Result<(), String> {
        self.commons.order_move(slots, to, self.elapsed_ms())
    }

    fn move_status(&self) -> Option<MoveStatus> {
        self.commons.move_status()
    }

    fn last_handover(&self) -> u64 {
        self.last_handover
    }

    fn kill_scripts(&self) -> bool {
        let seats = self.commons.seats.iter();
        seats.filter(|seat| seat.kill_switch.kill()).count() > 0
    }

    fn unblock(&mut self, client_id: u64, error: Option<CommandError>) -> bool {
        let Some(mut waiter) = self.waiters.take(client_id) else {
            return false;
        };
        match error {
            Some(error) => waiter.session.reply.error(error.text()),
            None => waiter.block.write_timeout(&mut waiter.session.reply),
        }
        self.waiters.answer(waiter);
        true
    }

    fn shut_down(&mut self) {
        self.is_stopping = true;
        self.waiters.wake_all();
    }
}
