//! These tests run several real shards on one simulated disk, and migrate slots between them.

#[cfg(test)]
mod contents;
#[cfg(test)]
mod crashes;
#[cfg(test)]
mod obstacles;
#[cfg(test)]
mod routes;

use std::collections::VecDeque;

use super::conversation::{render, words};
use super::rig::{JobKind, Rig, config};
use super::sim_disk::SimDisk;
use crate::clock::TestClock;
use crate::cluster::MigrationState;
use crate::config::{Config, Durability};
use crate::log;
use crate::migration::{MigrationJob, MigrationMessage, Migrator};
use crate::resp::Request;
use crate::routing::hash_slot;
use crate::shard::Outcome;
use crate::store::Digest;

/// The slots that most tests migrate. With two or three shards they start on shard 0. The tags
/// `{b}` (slot 3300) and `{f}` (3168) are in the range. `{c}` (7365) is outside it, and `{a}`
/// (15495) starts on the last shard.
pub const RANGE: &str = "3000-3999";

pub fn settings(durability: Durability, shards: usize) -> Config {
    Config {
        shards,
        wal_segment_bytes: 4096,
        ..config(durability)
    }
}

/// A step is one thing that a shard's thread, or one of its worker threads, does next.
#[derive(Clone, Copy)]
pub enum Step {
    /// One iteration of the event loop.
    Iteration,
    /// The delivery of one message from another shard.
    Message,
    MigrationJob,
    Job(JobKind),
}

pub const STEPS: [Step; 6] = [
    Step::Iteration,
    Step::Message,
    Step::MigrationJob,
    Step::Job(JobKind::Sync),
    Step::Job(JobKind::Segment),
    Step::Job(JobKind::Checkpoint),
];

/// This stands in for the migration driver of one shard. It queues messages and jobs for later
/// steps.
#[derive(Default)]
struct TestDriver {
    migrator: Migrator,
    messages: VecDeque<MigrationMessage>,
    jobs: VecDeque<MigrationJob>,
}

/// These are all shards of one server, which a test drives step by step.
pub struct Shards {
    pub rigs: Vec<Rig>,
    drivers: Vec<TestDriver>,
    pub disk: SimDisk,
    pub clock: TestClock,
}

impl Shards {
    pub fn new(config: Config) -> Self {
        Self::open(&config, SimDisk::default(), &TestClock::new()).unwrap()
    }

    pub fn open(config: &Config, disk: SimDisk, clock: &TestClock) -> log::Result<Self> {
        let rigs = Rig::open_all(config, &disk, clock)?;
        Ok(Self {
            drivers: rigs.iter().map(|_| TestDriver::default()).collect(),
            rigs,
            disk,
            clock: clock.clone(),
        })
    }

    pub fn start_on(&self, disk: SimDisk) -> log::Result<Self> {
        Self::open(self.rigs[0].shard.config(), disk, &self.clock)
    }

    pub fn kill_and_restart(&self) -> Self {
        self.start_on(self.disk.after_kill()).unwrap()
    }

    /// Takes one step on one shard. Returns whether that step had anything to do.
    pub fn step(&mut self, index: usize, step: Step) -> bool {
        let rig = &mut self.rigs[index];
        let driver = &mut self.drivers[index];
        match step {
            Step::Job(kind) => rig.run(kind),
            Step::Message => {
                let Some(message) = driver.messages.pop_front() else {
                    return false;
                };
                driver.migrator.receive(&mut rig.shard, message);
                true
            }
            Step::MigrationJob => {
                let Some(job) = driver.jobs.pop_front() else {
                    return false;
                };
                driver.migrator.complete(&mut rig.shard, job.run());
                true
            }
            Step::Iteration => {
                let effects = driver.migrator.step(&mut rig.shard);
                rig.end_iteration();
                let has_acted =
                    effects.has_more || !effects.to_shards.is_empty() || !effects.jobs.is_empty();
                driver.jobs.extend(effects.jobs);
                for (to, message) in effects.to_shards {
                    self.drivers[to].messages.push_back(message);
                }
                has_acted
            }
        }
    }

    /// Takes steps in a fixed order until `is_done` returns true. It is called before each step.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let mut idle_steps = 0;
        for count in 0.. {
            if is_done(self) {
                return;
            }
            let index = count / STEPS.len() % self.rigs.len();
            let has_acted = self.step(index, STEPS[count % STEPS.len()]);
            idle_steps = if has_acted { 0 } else { idle_steps + 1 };
            assert!(idle_steps < 1000, "no shard makes progress");
        }
    }

    pub fn start_migration(&mut self, slots: &str, to: usize) {
        let command = format!("RUVIO MOVESLOTS {slots} {to}");
        assert_eq!(self.rigs[0].ask(&command), "OK");
    }

    pub fn migration_state(&self) -> MigrationState {
        self.rigs[0]
            .shard
            .server()
            .migrations
            .status()
            .unwrap()
            .state
    }

    pub fn migration_has_ended(&self) -> bool {
        matches!(
            self.migration_state(),
            MigrationState::Done | MigrationState::Cancelled
        )
    }

    /// Runs the migration to its end, and returns its error, if it has one.
    pub fn finish_migration(&mut self) -> Option<String> {
        self.run_until(|shards| shards.migration_has_ended());
        self.settle();
        self.rigs[0]
            .shard
            .server()
            .migrations
            .status()
            .unwrap()
            .error
    }

    /// Runs every shard's jobs until none is left.
    pub fn settle(&mut self) {
        for rig in &mut self.rigs {
            rig.settle();
        }
    }

    pub fn move_slots(&mut self, slots: &str, to: usize) {
        self.start_migration(slots, to);
        assert_eq!(self.finish_migration(), None);
    }

    pub fn owner(&self, key: &str) -> usize {
        let (table, _) = self.rigs[0].shard.server().ownership.table();
        table.owner(hash_slot(key.as_bytes()))
    }

    /// Runs a request on the shard that owns its slot. Returns `None` if that slot is paused.
    pub fn try_call(&mut self, request: Request) -> Option<String> {
        let mut index = 0;
        loop {
            let rig = &mut self.rigs[index];
            let mut session = rig.connect();
            rig.shard.update_routes();
            let mut outcome = rig.execute(&mut session, request);
            rig.settle();
            if outcome == Outcome::Stalled {
                outcome = rig.execute(&mut session, request);
                rig.settle();
            }
            let reply = (outcome == Outcome::Done).then(|| render(session.reply.bytes()));
            rig.shard.close_session(session);
            match outcome {
                Outcome::Elsewhere(slot) => index = rig.shard.owner(slot),
                _ => return reply,
            }
        }
    }

    pub fn call(&mut self, request: Request) -> String {
        let mut reply = None;
        self.run_until(|shards| {
            reply = shards.try_call(request);
            reply.is_some()
        });
        reply.unwrap()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.call(words(command).borrow())
    }

    /// Runs a server-wide command on every shard, as a connection would.
    pub fn ask_all(&mut self, command: &str) {
        let server = self.rigs[0].shard.server().clone();
        let mut all_shards_lock = None;
        self.run_until(|_| {
            all_shards_lock = server.try_lock_all_shards();
            all_shards_lock.is_some()
        });
        for rig in &mut self.rigs {
            let mut session = rig.connect();
            session.client.is_forwarded = true;
            let reply = rig.call(&mut session, words(command).borrow());
            assert_eq!(render(&reply), "OK");
        }
    }

    pub fn digests(&self) -> Vec<String> {
        self.rigs.iter().map(Rig::digest).collect()
    }

    /// Returns a digest of every key as its owner has it, which is the same whichever shard that
    /// is.
    pub fn digest(&self) -> String {
        let (table, _) = self.rigs[0].shard.server().ownership.table();
        let digests = self.rigs.iter().map(|Rig { shard, .. }| {
            let is_own = |key: &[u8]| table.owner(hash_slot(key)) == shard.index();
            shard.keyspace().digest_of(is_own)
        });
        digests.sum::<Digest>().to_string()
    }

    pub fn key_counts(&mut self) -> Vec<String> {
        self.rigs.iter_mut().map(|rig| rig.ask("DBSIZE")).collect()
    }

    /// Checks that replaying the logs, and loading a snapshot of them, both give the live data.
    pub fn check_replay(&mut self) {
        self.settle();
        let mut replayed = self.kill_and_restart();
        assert_eq!(replayed.digests(), self.digests());
        replayed.ask_all("SAVE");
        let loaded = replayed.kill_and_restart();
        assert_eq!(loaded.digests(), self.digests());
        let table = |shards: &Self| shards.rigs[0].shard.server().ownership.table();
        assert!(table(&loaded) == table(self));
    }
}
