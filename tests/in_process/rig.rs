//! A [`Rig`] runs a real shard on the simulated disk and clock. The shard's background jobs run
//! only when the test asks for them.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::conversation::{render, words};
use super::sim_disk::SimDisk;
use crate::acl::Users;
use crate::admin::commands;
use crate::clock::TestClock;
use crate::cluster::ClusterMap;
use crate::config::{Config, Durability};
use crate::log::{self, SegmentJob, SyncJob};
use crate::migration::recover_at_start;
use crate::resp::Request;
use crate::shard::{
    Job, JobResult, Outcome, Process, ProcessStatus, RecoveredShard, ReplyState, Session, Shard,
    ShardSetup,
};
use crate::snapshot::{CheckpointJob, RescueJob};

/// Returns the tests' default settings, with small segments.
pub fn config(durability: Durability) -> Config {
    Config {
        durability,
        data_dir: "/srv/data".into(),
        wal_segment_bytes: 16 << 10,
        ..Config::default()
    }
}

/// The kinds of background job that a test can run one at a time.
#[derive(Clone, Copy)]
pub enum JobKind {
    Sync,
    Segment,
    Checkpoint,
    Rescue,
}

/// A rig holds one shard, its simulated disk and clock, and the jobs that have not run yet.
pub struct Rig {
    pub shard: Shard,
    pub clock: TestClock,
    pub disk: SimDisk,
    syncs: VecDeque<SyncJob>,
    segment: Option<SegmentJob>,
    checkpoint: Option<CheckpointJob>,
    rescue: Option<RescueJob>,
}

/// This stub stands in for the server process, which a rig does not have.
struct StubProcess;

impl Process for StubProcess {
    fn store_map(&self, _: Arc<ClusterMap>) {}

    fn status(&self) -> ProcessStatus {
        ProcessStatus::default()
    }

    fn connections_max(&self) -> usize {
        usize::MAX
    }

    fn read_file(&self, _: &Path) -> Result<String, String> {
        Err("there are no files".into())
    }

    fn replace_file(&self, _: &Path, _: &str) -> Result<(), String> {
        Err("there are no files".into())
    }

    fn rewrite_config(&self, _: &Config) -> Result<(), String> {
        Err("The server is running without a config file".into())
    }
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::open(config, SimDisk::default(), TestClock::new()).unwrap()
    }

    pub fn open(config: Config, disk: SimDisk, clock: TestClock) -> log::Result<Self> {
        Ok(Self::open_all(&config, &disk, &clock)?.remove(0))
    }

    /// Opens the data directory, and returns one rig for each shard.
    pub fn open_all(config: &Config, disk: &SimDisk, clock: &TestClock) -> log::Result<Vec<Self>> {
        let storage_seed = disk.state().calls;
        let setup = ShardSetup {
            config,
            commands: commands(),
            disk: Arc::new(disk.clone()),
            clock,
            users: Users::new(config, &commands().table),
            port: 6379,
            storage_seed,
            recovery_threads: 2,
        };
        let start = |recovered: RecoveredShard| {
            let is_all_synced = recovered.is_all_synced;
            let clock = Box::new(clock.clone());
            let mut shard =
                recovered.start(clock, Box::new(StubProcess), 1, Default::default(), None);
            recover_at_start(&mut shard, is_all_synced);
            shard
        };
        let rig = |shard| Self {
            shard,
            clock: clock.clone(),
            disk: disk.clone(),
            syncs: VecDeque::new(),
            segment: None,
            checkpoint: None,
            rescue: None,
        };
        Ok(setup.open()?.into_iter().map(start).map(rig).collect())
    }

    /// Starts another shard on `disk`, with the same settings and clock.
    pub fn start_on(&self, disk: SimDisk) -> log::Result<Self> {
        Self::open(self.shard.config().clone(), disk, self.clock.clone())
    }

    pub fn kill_and_restart(&self) -> Self {
        self.start_on(self.disk.after_kill()).unwrap()
    }

    /// Stops the shard cleanly, and returns the disk as the shard left it.
    pub fn stop(&mut self) -> log::Result<SimDisk> {
        while self.run(JobKind::Sync) | self.run(JobKind::Segment) | self.run(JobKind::Rescue) {}
        self.shard.close()?;
        Ok(self.disk.after_kill())
    }

    pub fn connect(&mut self) -> Session {
        let client_address = ([127, 0, 0, 1], 50_000).into();
        let server_address = ([127, 0, 0, 1], 6379).into();
        let session = self
            .shard
            .open_session(client_address, server_address)
            .unwrap();
        self.shard.register_session(&session);
        session
    }

    /// Tries a request once, without ending the iteration or running jobs.
    pub fn execute(&mut self, session: &mut Session, request: Request) -> Outcome {
        self.shard.update_users();
        self.shard.read_clock();
        let outcome = self
            .shard
            .execute(session, request, commands().table.lookup(request));
        self.shard
            .update_client_info(session, 0, outcome != Outcome::Done);
        outcome
    }

    /// Ends the shard's event-loop iteration, and queues the jobs that the shard starts.
    pub fn end_iteration(&mut self) {
        self.shard.end_iteration(|job| match job {
            Job::Sync(job) => self.syncs.push_back(job),
            Job::Segment(job) => assert!(self.segment.replace(job).is_none()),
            Job::Checkpoint(job) => assert!(self.checkpoint.replace(job).is_none()),
            Job::Rescue(job) => assert!(self.rescue.replace(job).is_none()),
            Job::Free(_) => {}
        });
    }

    /// Runs the next job of that kind, and gives the shard its result. Returns whether there was a
    /// job.
    pub fn run(&mut self, kind: JobKind) -> bool {
        let done = self.work(kind, 1);
        done.map(|done| self.shard.complete(done)).is_some()
    }

    pub fn has_checkpoint_job(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// Runs a job, and returns its result without telling the shard. Up to `group` queued syncs are
    /// merged into one.
    pub fn work(&mut self, kind: JobKind, group: usize) -> Option<JobResult> {
        Some(match kind {
            JobKind::Sync => {
                let mut job = self.syncs.pop_front()?;
                let merged_count = (group - 1).min(self.syncs.len());
                for next in self.syncs.drain(..merged_count) {
                    job.absorb(next);
                }
                JobResult::Sync(job.run())
            }
            JobKind::Segment => JobResult::Segment(self.segment.take()?.run()),
            JobKind::Checkpoint => JobResult::Checkpoint(self.checkpoint.take()?.run()),
            JobKind::Rescue => JobResult::Rescue(self.rescue.take()?.run()),
        })
    }

    /// Runs iterations and jobs until all remaining work needs time to pass.
    pub fn settle(&mut self) {
        self.end_iteration();
        while self.run(JobKind::Sync)
            | self.run(JobKind::Segment)
            | self.run(JobKind::Checkpoint)
            | self.run(JobKind::Rescue)
        {
            self.end_iteration();
        }
    }

    /// Runs a request to its end, and returns the reply.
    pub fn call(&mut self, session: &mut Session, request: Request) -> Vec<u8> {
        for waited_ms in 0.. {
            let outcome = self.execute(session, request);
            self.settle();
            match outcome {
                Outcome::Done => break,
                Outcome::Blocked => self.clock.advance_ms(1),
                Outcome::Stalled => {}
                Outcome::Elsewhere(_) | Outcome::OnShardZero | Outcome::Everywhere => {
                    panic!("the request is for another shard")
                }
            }
            assert!(waited_ms < 10_000, "the command waits for ever");
        }
        assert_eq!(self.shard.reply_state(session), ReplyState::Released);
        let reply = session.reply.bytes().to_vec();
        session.reply.clear();
        reply
    }

    /// Runs an inline command on a new connection, and returns the reply in script notation.
    pub fn ask(&mut self, command: &str) -> String {
        let mut session = self.connect();
        let reply = self.call(&mut session, words(command).borrow());
        self.shard.close_session(session);
        render(&reply)
    }

    pub fn info(&mut self, field: &str) -> String {
        let info = self.ask("INFO");
        let value = info
            .split("\\r\\n")
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value
            .unwrap_or_else(|| panic!("INFO has no {field}"))
            .into()
    }

    pub fn digest(&self) -> String {
        self.shard.keyspace().digest().to_string()
    }

    pub fn refuse_writes(&mut self, refuse: bool) -> bool {
        self.shard.db.log_mut().refuse_writes(refuse)
    }

    /// Checks that the live data comes back both from a replay of the log and from a snapshot.
    pub fn check_replay(&mut self) {
        assert_ne!(self.shard.config().durability, Durability::Memory);
        self.settle();
        let mut replayed = self.kill_and_restart();
        assert_eq!(
            replayed.digest(),
            self.digest(),
            "replaying the log gives other data"
        );
        let mut session = replayed.connect();
        session.client.authenticated = true;
        assert_eq!(
            render(&replayed.call(&mut session, words("SAVE").borrow())),
            "OK"
        );
        let mut loaded = replayed.kill_and_restart();
        assert_eq!(
            loaded.digest(),
            self.digest(),
            "the snapshot holds other data"
        );
        let info = loaded.call(&mut session, words("INFO server").borrow());
        assert!(render(&info).contains("recovered_wal_records:0"));
    }
}
