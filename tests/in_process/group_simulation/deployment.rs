//! The deployment is all members and coordinators of a run, as an observer sees them who knows
//! everything.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::consensus::{Agreed, Consensus};
use super::coordinator::{Coordinator, Coordinators};
use super::executor::{Thread, extend, now_micros, sleep_ms, sleep_past};
use super::member::Member;
use super::scenario::{COORDINATORS, Layout};
use super::server::Server;
use super::world::World;
use crate::coordinator::{Group, GroupState};
use crate::shard::Shard;

/// Once faults have ended, every group must be whole within this time. It is enough for three links
/// in turn to time out.
const RECOVERY_MS_MAX: u64 = 40_000;

/// The members of each group, and the coordinators.
pub struct Deployment {
    pub world: Rc<World>,
    pub groups: Vec<Vec<Rc<Member>>>,
    pub consensus: Rc<Consensus>,
    coordinators: Rc<Coordinators>,
    /// What each coordinator that is down has on its disk.
    stored: RefCell<[Rc<Agreed>; COORDINATORS]>,
    restarts_micros: [Cell<u64>; COORDINATORS],
}

impl Deployment {
    pub fn start(world: &Rc<World>) -> Rc<Self> {
        let start_group = |group| {
            let hosts = world.scenario.member_hosts(group);
            hosts
                .map(|host| Member::start(world, group, host))
                .collect()
        };
        let deployment = Rc::new(Self {
            world: world.clone(),
            groups: (0..world.scenario.groups().len())
                .map(start_group)
                .collect(),
            consensus: Consensus::start(world),
            coordinators: Rc::default(),
            stored: RefCell::default(),
            restarts_micros: Default::default(),
        });
        for index in 0..COORDINATORS {
            deployment.restart_coordinator(index, 0);
        }
        Thread::current().spawn(deployment.clone().watch_leases());
        deployment
    }

    /// Looks for a deposed primary that still has its lease once a successor has been chosen. Clients
    /// would seldom notice so short an overlap.
    async fn watch_leases(self: Rc<Self>) {
        loop {
            self.consensus.changed.notified().await;
            let agreed = self.consensus.agreed();
            for (name, members) in self.world.scenario.groups().iter().zip(&self.groups) {
                let has_primary = |it: &&Group| it.term.is_some() && !it.is_failing_over;
                let Some(group) = agreed.groups.get(*name).filter(has_primary) else {
                    continue;
                };
                for server in members.iter().filter_map(|member| member.server()) {
                    if let Some(ms) = stale_lease_ms(&server, group) {
                        let text = format!(
                            "{:?} has {ms} ms left in epoch {}",
                            server.machine.host, group.epoch
                        );
                        self.world
                            .history
                            .borrow_mut()
                            .overlapping_leases
                            .push(text);
                    }
                }
            }
        }
    }

    pub fn coordinator(&self, index: usize) -> Option<Rc<Coordinator>> {
        self.coordinators.borrow()[index].clone()
    }

    pub fn leader(&self) -> Option<Rc<Coordinator>> {
        self.coordinator(self.consensus.agreed().leader?)
    }

    /// Kills a coordinator, and starts it again after `down_ms`.
    pub fn restart_coordinator(self: &Rc<Self>, index: usize, down_ms: u64) {
        let killed = self.coordinators.borrow_mut()[index].take();
        if let Some(killed) = killed {
            self.stored.borrow_mut()[index] = killed.known();
            killed.thread.kill_process();
        }
        extend(&self.restarts_micros[index], down_ms);
        extend(&self.consensus.absent_until_micros[index], down_ms);
        let this = self.clone();
        Thread::current().spawn(async move {
            sleep_past(&this.restarts_micros[index]).await;
            if this.coordinator(index).is_none() {
                let stored = this.stored.borrow()[index].clone();
                let Self {
                    world,
                    consensus,
                    coordinators,
                    ..
                } = &*this;
                let coordinator =
                    Coordinator::start(world, consensus, coordinators, index, &stored);
                if world.scenario.layout == Layout::Cluster {
                    coordinator.start_cluster_tasks();
                }
                coordinators.borrow_mut()[index] = Some(coordinator);
            }
        });
    }

    /// Replaces all coordinators with empty ones, after `down_ms`.
    pub fn replace_coordinators(self: &Rc<Self>, down_ms: u64) {
        for index in 0..COORDINATORS {
            self.restart_coordinator(index, down_ms);
        }
        self.stored.take();
        self.consensus.lose_state();
    }

    pub fn agreed_group(&self, group: usize) -> Group {
        let name = self.world.scenario.groups()[group];
        self.consensus
            .agreed()
            .groups
            .get(name)
            .cloned()
            .unwrap_or_default()
    }

    /// Returns the index of the member that is, or last was, the group's primary.
    pub fn primary(&self, group: usize) -> Option<usize> {
        let agreed = self.agreed_group(group);
        agreed
            .addresses()
            .position(|it| Some(it) == agreed.primary())
    }

    /// Checks that the leader rightly says `state=ok`, and that all that is committed is on all disks.
    pub fn check_whole(&self, group: usize) -> Result<Vec<Rc<Server>>, String> {
        let leader = self.leader().ok_or("there is no leader")?;
        let status = leader.status(group);
        if status.state != GroupState::Ok {
            return Err(format!("{status:?}"));
        }
        let members = self.groups[group].iter();
        let servers = members.map(|it| it.server().filter(|_| !it.is_terminating()));
        let servers: Vec<_> = servers.collect::<Option<_>>().ok_or("a member is down")?;
        let agreed = self.agreed_group(group);
        let reported = leader.with_controller(group, |controller, group| {
            Vec::from_iter(controller.reports(group).map(|(_, it)| it.run_id.clone()))
        });
        for (server, reported_run_id) in servers.iter().zip(reported) {
            let report = server.report();
            let is_settled = report.run_id == reported_run_id
                && agreed.is_aligned(&report)
                && agreed.is_in_sync(&server.machine.host.endpoint())
                && report
                    .primary
                    .as_ref()
                    .is_none_or(|it| !it.is_changing_in_sync)
                && server
                    .data_dir()
                    .is_some_and(|dir| dir.first_damage().is_none());
            if !is_settled {
                return Err(format!("the leader has not heard of {report:?}"));
            }
        }
        for index in 0..self.world.scenario.shards {
            let all = |look: fn(&mut Shard) -> u64| {
                servers
                    .iter()
                    .map(move |server| server.shards[index].with(look))
            };
            let committed = all(|shard| shard.role.replicas().committed()).max();
            if all(|shard| shard.log().synced_sequence()).min() < committed {
                return Err(format!("a replica of shard {index} is behind"));
            }
        }
        Ok(servers)
    }

    /// Checks that every group is whole, that no migration runs, and that all copies are equal.
    pub fn check_converged(&self) -> Result<(), String> {
        if self.world.scenario.layout == Layout::Cluster {
            let agreed = self.consensus.agreed();
            agreed
                .cluster
                .as_ref()
                .ok_or("there is no map")?
                .check_idle()?;
        }
        for group in 0..self.groups.len() {
            let digests = |server: &Rc<Server>| {
                let digest = |shard: &mut Shard| shard.keyspace().digest().to_string();
                Vec::from_iter(server.shards.iter().map(|shard| shard.with(digest)))
            };
            let digests = Vec::from_iter(self.check_whole(group)?.iter().map(digests));
            if digests.iter().any(|it| *it != digests[0]) {
                return Err(format!("the members' digests differ: {digests:?}"));
            }
        }
        Ok(())
    }
}

/// Returns for how much longer the server may serve as the primary of an earlier epoch, if it may.
fn stale_lease_ms(server: &Server, group: &Group) -> Option<u64> {
    let remaining_ms = |shard: &mut Shard| {
        let is_deposed = shard.role.takes_writes() && shard.role.state().epoch() < group.epoch;
        is_deposed.then(|| shard.role.status(&shard.context).lease_remaining_ms)?
    };
    let shards = server.shards.iter();
    shards
        .filter_map(|shard| shard.with(remaining_ms))
        .find(|ms| *ms > 0)
}

/// Repeats `attempt` until it succeeds. Returns its last error if that takes longer than a recovery may.
pub async fn await_recovery<T>(attempt: impl AsyncFn() -> Result<T, String>) -> Result<T, String> {
    let deadline_micros = now_micros() + RECOVERY_MS_MAX * 1000;
    loop {
        match attempt().await {
            Err(_) if now_micros() < deadline_micros => sleep_ms(50).await,
            outcome => return outcome,
        }
    }
}
