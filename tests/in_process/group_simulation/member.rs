//! A member is a machine that starts its server again whenever that has ended. This file stands in for
//! `server::lifecycle`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::executor::{Thread, extend, random, sleep_ms, sleep_past, timeout};
use super::network::Host;
use super::replication::SimEnvironment;
use super::server::{Crash, Handle, Machine, Server, ShardThread};
use super::world::{Event, World};
use super::{connection, event_loop};
use crate::migration::MapFile;
use crate::replication::Supervisor;
use crate::shard::Shard;
use crate::snapshot::Scrub;

const SWITCHOVER_TIMEOUT_MS: u64 = 5000;
const DRAIN_TIMEOUT_MS: u64 = 30_000;
const REPLICA_TIMEOUT_MS: u64 = 2000;
const MAP_STORE_INTERVAL_MS: u64 = 300;

/// One member of a group.
pub struct Member {
    pub machine: Rc<Machine>,
    server: RefCell<Option<Rc<Server>>>,
    restarts_micros: Cell<u64>,
    is_terminating: Cell<bool>,
}

impl Member {
    pub fn start(world: &Rc<World>, group: usize, host: Host) -> Rc<Self> {
        let member = Rc::new(Self {
            machine: Rc::new(Machine {
                world: world.clone(),
                host,
                config: world.scenario.config(group, host),
                disk: RefCell::default(),
            }),
            server: RefCell::default(),
            restarts_micros: Cell::new(random(..20_000)),
            is_terminating: false.into(),
        });
        Thread::current().spawn(member.clone().keep_running());
        member
    }

    async fn keep_running(self: Rc<Self>) {
        loop {
            sleep_past(&self.restarts_micros).await;
            tracing::info!("starting {:?}", self.machine.host);
            let server = start_server(&self.machine);
            self.is_terminating.set(false);
            self.server.replace(Some(server.clone()));
            server.ended.notified().await;
            self.server.take();
            extend(&self.restarts_micros, random(1..200));
        }
    }

    /// Returns the server, if it is running.
    pub fn server(&self) -> Option<Rc<Server>> {
        self.server
            .borrow()
            .clone()
            .filter(|server| server.workers.is_alive())
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating.get()
    }

    /// Ends the server, and keeps it down for at least `down_ms`.
    pub fn crash(&self, crash: Crash, down_ms: u64) {
        extend(&self.restarts_micros, down_ms);
        if let Some(server) = self.server() {
            server.crash(crash);
        }
    }

    /// Does what SIGTERM does.
    pub fn terminate(&self, down_ms: u64) {
        extend(&self.restarts_micros, down_ms);
        if let Some(server) = self.server().filter(|_| !self.is_terminating.replace(true)) {
            server.workers.spawn(stop_cleanly(server.clone()));
        }
    }
}

fn start_server(machine: &Rc<Machine>) -> Rc<Server> {
    let (server, role_file) = Server::open(machine);
    let first = Handle {
        server: server.clone(),
        index: 0,
    };
    event_loop::start_all(&server);
    let supervisor = Supervisor::new(SimEnvironment::new(first.clone()), role_file).unwrap();
    first.thread.spawn(supervisor.run());
    server.workers.spawn(scrub(server.clone()));
    if machine.config.cluster_group.is_some() {
        server.workers.spawn(store_maps(server.clone()));
    }
    let (address, shards) = (machine.host.endpoint(), machine.config.shards);
    let network = &machine.world.network;
    for index in 0..shards {
        let port = network.listen(address.for_shard(index, shards));
        server
            .workers
            .spawn(connection::accept(first.sibling(index), port, false));
    }
    if shards > 1 {
        server
            .workers
            .spawn(connection::accept(first, network.listen(address), true));
    }
    server
}

async fn scrub(server: Rc<Server>) {
    let mut scrub = Scrub::default();
    let mut current = None;
    let mut pause_ms = 1000;
    loop {
        sleep_ms(pause_ms).await;
        let Some(dir) = server.data_dir().filter(|dir| !dir.is_retired()) else {
            continue;
        };
        if current.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &dir)) {
            scrub = Scrub::default();
        }
        let was_intact = dir.first_damage().is_none();
        pause_ms = scrub.step(&dir).pause.as_millis() as u64 + 1;
        let has_found = was_intact && dir.first_damage().is_some();
        server.world().count_if(has_found, Event::DamageFound);
        current = Some(dir);
    }
}

/// Stores the newest map now and then, so that a restart often finds an older one.
async fn store_maps(server: Rc<Server>) {
    let group = server.machine.config.cluster_group.clone().unwrap();
    loop {
        sleep_ms(MAP_STORE_INTERVAL_MS).await;
        if let Some(dir) = server.data_dir()
            && let Some(map) = server.new_map.take()
        {
            MapFile::write(&dir, group.clone(), &map).unwrap();
        }
    }
}

async fn stop_cleanly(server: Rc<Server>) {
    let wait_until = async |limit_ms, condition: &dyn Fn(&ShardThread) -> bool| {
        let wait = async {
            while server
                .shards
                .iter()
                .any(|it| it.thread.is_paused() || !condition(it))
            {
                sleep_ms(5).await;
            }
        };
        // The real server also goes on after each of these timeouts.
        _ = timeout(limit_ms, wait).await;
    };
    let has_handed_over = || !server.agent.awaits_switchover(server.elapsed_ms());
    wait_until(SWITCHOVER_TIMEOUT_MS, &|_| has_handed_over()).await;
    for shard in &server.shards {
        shard.with(Shard::shut_down);
    }
    wait_until(DRAIN_TIMEOUT_MS, &|shard| shard.busy_connections.get() == 0).await;
    let has_no_lag = |shard: &mut Shard| {
        let replicas = shard.role.replicas();
        replicas.holding(shard.log().last_sequence()) == replicas.count()
    };
    wait_until(REPLICA_TIMEOUT_MS, &|shard| shard.with(has_no_lag)).await;
    let is_idle = |shard: &ShardThread| !shard.with(|shard| shard.log().has_running_jobs());
    wait_until(DRAIN_TIMEOUT_MS, &is_idle).await;
    if server
        .shards
        .iter()
        .all(|shard| is_idle(shard) && shard.with(Shard::close).is_ok())
    {
        server.world().count(Event::CleanStop);
    }
    server.crash(Crash::Kill);
}
