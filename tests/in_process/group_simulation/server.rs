//! A server is one run of a member's process: real shards on a simulated disk. This file opens and
//! kills it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot};

use super::executor::{DriftingClock, Thread, one_in, random, sleep_micros};
use super::network::{Host, LINK_TIMEOUT_MS};
use super::world::{Event, World};
use crate::acl::Users;
use crate::admin::commands;
use crate::clock::Clock;
use crate::cluster::{Assignment, ClusterMap, MemberReport};
use crate::config::Config;
use crate::log::DataDir;
use crate::migration::{LinkId, MapFile, MigrationMessage, Migrator, recover_at_start};
use crate::replication::{MemberAgent, RoleFile, open_or_set_aside};
use crate::shard::{Process, ProcessStatus, RecoveredShard, Shard, ShardSetup};
use crate::tests::sim_disk::SimDisk;

/// A machine is what outlasts a member's process.
pub struct Machine {
    pub world: Rc<World>,
    pub host: Host,
    pub config: Config,
    pub disk: RefCell<SimDisk>,
}

/// The ways in which a process can end without a clean stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    Kill,
    PowerCut,
}

/// A running server.
pub struct Server {
    pub machine: Rc<Machine>,
    /// The thread of all that does not run on a shard's thread.
    pub workers: Thread,
    pub shards: Vec<ShardThread>,
    pub agent: MemberAgent,
    /// This has a permit once the process has ended.
    pub ended: Notify,
    /// The fence that the negative control keeps from this server, and until when.
    pub withheld_fence: RefCell<Option<(Assignment, u64)>>,
    pub new_map: Rc<Cell<Option<Arc<ClusterMap>>>>,
    disk: SimDisk,
}

/// A shard, and what the tasks of its thread share.
pub struct ShardThread {
    pub thread: Thread,
    pub shard: RefCell<Shard>,
    pub migrator: RefCell<Migrator>,
    pub migration_links: RefCell<BTreeMap<LinkId, mpsc::UnboundedSender<MigrationMessage>>>,
    pub progress: Notify,
    pub appended: Notify,
    pub end_of_iteration: Notify,
    pub busy_connections: Cell<usize>,
    /// Whether the thread, if it is paused, runs a long command and is not stuck.
    pub is_busy: Cell<bool>,
    pub syncs_resume_micros: Cell<u64>,
}

/// The process keeps each new map for the task that stores it.
struct SimProcess(Rc<Cell<Option<Arc<ClusterMap>>>>);

impl Process for SimProcess {
    fn store_map(&self, map: Arc<ClusterMap>) {
        self.0.set(Some(map));
    }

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
        Err("there are no files".into())
    }
}

impl Server {
    /// Recovers the shards as the real program does. The caller starts the tasks.
    pub fn open(machine: &Rc<Machine>) -> (Rc<Self>, RoleFile) {
        let config = &machine.config;
        let disk = machine.disk.borrow().clone();
        let clock = DriftingClock::random();
        let workers = Thread::of_new_process(&config.advertised_host, clock);
        let setup = ShardSetup {
            config,
            commands: commands(),
            disk: Arc::new(disk.clone()),
            clock: &clock,
            users: Users::new(config, &commands().table),
            port: machine.host.endpoint().port,
            storage_seed: random(..),
            recovery_threads: 1,
        };
        let manifests = disk.paths("MANIFEST").len();
        let recovered = open_or_set_aside(&setup).expect("a member can always start");
        let has_set_aside = manifests > 0 && disk.paths("MANIFEST").len() > manifests;
        machine.world.count_if(has_set_aside, Event::DamageSetAside);
        let dir = recovered[0].db.log().data_dir().unwrap();
        let role_file = RoleFile::read_at_start(dir, config).unwrap();
        let map = MapFile::newest(dir, recovered[0].db.keyspace(), config, None).unwrap();
        let map = map.map(Arc::new);
        let new_map = Rc::new(Cell::new(None));
        let start = |recovered: RecoveredShard| {
            let is_all_synced = recovered.is_all_synced;
            let process = Box::new(SimProcess(new_map.clone()));
            let role = role_file.initial_state(config);
            let mut shard =
                recovered.start(Box::new(clock), process, random(..), role, map.clone());
            recover_at_start(&mut shard, is_all_synced);
            ShardThread {
                thread: workers.sibling(),
                shard: shard.into(),
                migrator: RefCell::default(),
                migration_links: RefCell::default(),
                progress: Notify::new(),
                appended: Notify::new(),
                end_of_iteration: Notify::new(),
                busy_connections: 0.into(),
                is_busy: false.into(),
                syncs_resume_micros: 0.into(),
            }
        };
        let shards = Vec::from_iter(recovered.into_iter().map(start));
        let agent = shards[0].with(|shard| MemberAgent::of(shard));
        let server = Self {
            machine: machine.clone(),
            workers,
            shards,
            agent,
            ended: Notify::new(),
            withheld_fence: RefCell::default(),
            new_map,
            disk,
        };
        (Rc::new(server), role_file)
    }

    pub fn world(&self) -> &World {
        &self.machine.world
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.workers.clock().elapsed_ms()
    }

    pub fn report(&self) -> MemberReport {
        let is_running = |index: usize| {
            let shard = &self.shards[index];
            shard.is_busy.get() || !shard.thread.is_paused()
        };
        self.agent.report(self.elapsed_ms(), is_running)
    }

    pub fn data_dir(&self) -> Option<Arc<DataDir>> {
        self.shards[0].with(|shard| shard.log().data_dir().cloned())
    }

    /// Ends the process, and leaves the machine with the disk as it is then.
    pub fn crash(&self, crash: Crash) {
        if !self.workers.is_alive() {
            return;
        }
        let machine = &self.machine;
        let disk = match crash {
            Crash::Kill => self.disk.after_kill(),
            Crash::PowerCut => {
                let notice_ms = if one_in(3) {
                    LINK_TIMEOUT_MS + 2000
                } else {
                    500
                };
                machine
                    .world
                    .network
                    .break_streams(machine.host, |_| true, notice_ms);
                self.disk
                    .after_power_cut(&mut fastrand::Rng::with_seed(random(..)))
            }
        };
        // Recovery reads on several threads, so a fault leaves the count of calls to chance.
        disk.state().calls = 0;
        machine.disk.replace(disk);
        self.workers.kill_process();
        self.ended.notify_one();
    }

    /// Runs work on the disk after a delay. In one of `crash_odds` cases the process is to crash at
    /// one of the work's calls.
    pub async fn on_disk<T>(&self, crash_odds: u64, work: impl FnOnce() -> T) -> T {
        let sync_micros = self.world().scenario.sync_micros;
        sleep_micros(random(50..sync_micros)).await;
        if self.world().allows_crashes.get() && one_in(crash_odds) {
            let state = &mut *self.disk.state();
            let calls_max = if one_in(2) { 6 } else { 60 };
            state.faults.fail_from_call = Some(state.calls + random(1..calls_max));
        }
        let output = work();
        if self.disk.state().is_dead() {
            tracing::info!("crashing in the middle of a job");
            self.world().count(Event::CrashInJob);
            self.crash(if one_in(2) {
                Crash::Kill
            } else {
                Crash::PowerCut
            });
            std::future::pending::<()>().await;
        }
        self.disk.state().faults.fail_from_call = None;
        output
    }
}

impl ShardThread {
    pub fn with<T>(&self, action: impl FnOnce(&mut Shard) -> T) -> T {
        action(&mut self.shard.borrow_mut())
    }

    pub fn request_end_of_iteration(&self) {
        self.end_of_iteration.notify_one();
    }
}

/// A handle names one shard of a server.
#[derive(Clone)]
pub struct Handle {
    pub server: Rc<Server>,
    pub index: usize,
}

impl Deref for Handle {
    type Target = ShardThread;

    fn deref(&self) -> &ShardThread {
        &self.server.shards[self.index]
    }
}

impl Handle {
    pub fn sibling(&self, index: usize) -> Self {
        let server = self.server.clone();
        Self { server, index }
    }

    /// Starts `work` on this shard's thread. Dropping the result cancels it.
    pub fn start<T: 'static, W: AsyncFnOnce(Handle) -> T + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let (mut sender, result) = oneshot::channel();
        let handle = self.clone();
        self.thread.spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                value = work(handle) => drop(sender.send(value)),
            }
        });
        async { result.await.expect("a task ends only with its process") }
    }

    /// Runs `work` on another thread, which goes on while the shard's thread is paused.
    pub fn blocking<T: 'static, W: FnOnce() -> T + 'static>(
        &self,
        crash_odds: u64,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let (sender, result) = oneshot::channel();
        let server = self.server.clone();
        let run = async move { drop(sender.send(server.on_disk(crash_odds, work).await)) };
        self.server.workers.spawn(run);
        async { result.await.expect("a job ends only with its process") }
    }
}
