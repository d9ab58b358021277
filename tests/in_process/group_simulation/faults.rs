//! The fault injector causes a few faults in each run, which often overlap.
//!
//! Faults of processes, links and coordinators come at any time and in any number. Faults of disks stay
//! within the guarantee:
//!
//! - A group loses at most `durability_replicas` disks before it is whole again.
//! - No disk is lost while the in-sync set has too few others, as when a primary commits alone, or
//!   while too few others have the records that a primary without replicas was allowed to show.
//! - A disk that has gone back by less than the watermarks can tell still counts toward a failover.
//!   Another member that is merely unreachable then is a second fault, so this one comes alone.

use std::cell::Cell;
use std::rc::Rc;

use super::clients::CLIENTS;
use super::deployment::{Deployment, await_recovery};
use super::executor::{
    extend, one_in, pick, random, random_index, sleep_micros, sleep_ms, sleep_past, timeout,
};
use super::member::Member;
use super::network::{Host, LINK_TIMEOUT_MS};
use super::operator;
use super::scenario::{COORDINATORS, Layout, Safeguard, Scenario};
use super::server::{Crash, Server};
use super::world::{Event, World};
use crate::cluster::MemberId;
use crate::log::FileKind;
use crate::log::layout::ROLE;
use crate::shard::Shard;
use crate::tests::sim_disk::SimDisk;

/// The scrub has read every file within this time.
const SCRUB_MS: u64 = 2500;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    CrashAll,
    Terminate,
    PauseProcess,
    PauseShard,
    HangSyncs,
    /// The member hears no other member and no coordinator, or they do not hear it, or both.
    Isolate,
    /// Like `Isolate`, but the coordinators still reach the member.
    CutReplication,
    SilenceRoutes,
    BreakStreams,
    Switchover,
    Reset,
    Snapshot,
    CutOffLeader,
    PauseCoordinator,
    RestartCoordinators,
    ReplaceCoordinators,
    Wipe,
    Restore,
    FlipByte,
    SwapDisks,
}

/// Each fault, with how often it is chosen.
const FAULTS: [(Fault, usize); 21] = [
    (Fault::Crash, 8),
    (Fault::CrashAll, 2),
    (Fault::Terminate, 2),
    (Fault::PauseProcess, 4),
    (Fault::PauseShard, 2),
    (Fault::HangSyncs, 3),
    (Fault::Isolate, 7),
    (Fault::CutReplication, 4),
    (Fault::SilenceRoutes, 4),
    (Fault::BreakStreams, 2),
    (Fault::Switchover, 4),
    (Fault::Reset, 1),
    (Fault::Snapshot, 3),
    (Fault::CutOffLeader, 3),
    (Fault::PauseCoordinator, 1),
    (Fault::RestartCoordinators, 2),
    (Fault::ReplaceCoordinators, 1),
    (Fault::Wipe, 3),
    (Fault::Restore, 3),
    (Fault::FlipByte, 3),
    (Fault::SwapDisks, 2),
];

/// A copy of a member's disk, as a snapshot of its volume would make it.
#[derive(Clone)]
struct DiskCopy {
    disk: SimDisk,
    id: Option<MemberId>,
    /// No log of the copy is longer than this.
    lengths: Vec<u64>,
}

/// What has been done to the disks of one group.
#[derive(Clone)]
struct GroupDisks {
    copies: Vec<Option<DiskCopy>>,
    /// How many disks have been lost since the group was last whole.
    lost: usize,
    /// A flipped byte may go unnoticed, so its disk counts as lost for the rest of the run.
    flipped: usize,
}

/// The state of the fault injector.
pub struct FaultInjector {
    deployment: Rc<Deployment>,
    disks: Vec<GroupDisks>,
    /// When the last fault ends.
    calm_micros: Cell<u64>,
}

fn by_shard(server: &Server, look: fn(&mut Shard) -> u64) -> Vec<u64> {
    server.shards.iter().map(|shard| shard.with(look)).collect()
}

fn any_crash() -> Crash {
    pick(&[Crash::Kill, Crash::PowerCut])
}

impl FaultInjector {
    pub fn new(deployment: &Rc<Deployment>) -> Self {
        let disks = GroupDisks {
            copies: vec![None; deployment.world.scenario.members],
            lost: 0,
            flipped: 0,
        };
        Self {
            deployment: deployment.clone(),
            disks: vec![disks; deployment.groups.len()],
            calm_micros: 0.into(),
        }
    }

    fn world(&self) -> &World {
        &self.deployment.world
    }

    /// Causes the run's faults, and returns once the last has ended. Fails if a group does not recover
    /// in a calm between them.
    pub async fn run(mut self) -> Result<(), String> {
        if !one_in(8) {
            await_recovery(async || self.deployment.check_converged()).await?;
            self.begin_burst(40);
            sleep_ms(200).await;
        }
        self.world().allows_crashes.set(true);
        let down_after_ms = self.world().scenario.down_after_ms;
        let faults = Vec::from_iter(FAULTS.iter().flat_map(|(it, weight)| [*it].repeat(*weight)));
        for _ in 0..random(4..=8) {
            self.copy_disks();
            let group = random_index(self.disks.len());
            self.await_next_fault(group).await;
            if self.deployment.check_whole(group).is_ok() {
                self.disks[group].lost = 0;
            }
            let primary = self.deployment.primary(group).filter(|_| one_in(2));
            let victim = primary.unwrap_or(random_index(self.world().scenario.members));
            let ms = match random(..40) {
                0 => LINK_TIMEOUT_MS + random(..2000),
                1..12 => random(1..300),
                _ => random(down_after_ms / 2..down_after_ms + 2500),
            };
            let (fault, victim, ms) = match self.world().scenario.removed {
                // Only a primary that is cut off until it has a successor can show the lack of a lease.
                Some(Safeguard::Lease) => {
                    let victim = self.deployment.primary(group).unwrap_or(victim);
                    (Fault::Isolate, victim, down_after_ms + 2500)
                }
                _ => (pick(&faults), victim, ms),
            };
            tracing::info!("FAULT {fault:?} of member {victim} of group {group} for {ms} ms");
            self.inject(fault, group, victim, ms).await?;
            extend(&self.calm_micros, ms);
        }
        sleep_past(&self.calm_micros).await;
        self.world().allows_crashes.set(false);
        Ok(())
    }

    /// Waits for a while. Half of the faults instead follow a step of a failover or a change of the
    /// in-sync set within a few round trips, since chance would seldom meet those moments.
    async fn await_next_fault(&self, group: usize) {
        let scenario = &self.world().scenario;
        let stage = || {
            let agreed = self.deployment.agreed_group(group);
            (agreed.epoch, agreed.in_sync.version)
        };
        let longest_ms = if one_in(2) {
            let old = stage();
            let next_stage = async {
                while stage() == old {
                    self.deployment.consensus.changed.notified().await;
                }
            };
            // The faults so far may have changed nothing.
            _ = timeout(scenario.down_after_ms + 1000, next_stage).await;
            pick(&[1, 1, 100])
        } else {
            pick(&[20, 300, scenario.down_after_ms, 2 * scenario.down_after_ms])
        };
        sleep_ms(random(..longest_ms)).await;
        self.begin_burst(25);
        let round_trip_micros = 2 * scenario.latency_micros + scenario.sync_micros;
        sleep_micros(random(..pick(&[1, 4, 8]) * round_trip_micros)).await;
    }

    /// Has the clients hurry for a few round trips and this long.
    fn begin_burst(&self, ms: u64) {
        let world = self.world();
        extend(
            &world.burst_until_micros,
            ms + world.scenario.latency_micros / 250,
        );
        world.burst.notify_waiters();
    }

    async fn inject(
        &mut self,
        fault: Fault,
        group: usize,
        victim: usize,
        ms: u64,
    ) -> Result<(), String> {
        let deployment = &self.deployment.clone();
        let members = &deployment.groups[group];
        let member = &members[victim];
        let host = member.machine.host;
        let shard = random_index(deployment.world.scenario.shards);
        let all_members = || deployment.groups.iter().flatten().map(|it| it.machine.host);
        let coordinators = (0..COORDINATORS).map(Scenario::coordinator_host);
        let leader = deployment.consensus.agreed().leader.unwrap_or(0);
        let absences = &deployment.consensus.absent_until_micros;
        match (fault, member.server()) {
            (Fault::Crash, _) => member.crash(any_crash(), ms),
            (Fault::CrashAll, _) => {
                for member in members {
                    member.crash(Crash::PowerCut, random(..=ms));
                }
            }
            (Fault::Terminate, _) => member.terminate(ms),
            (Fault::PauseProcess, Some(server)) => server.workers.pause_process(ms),
            (Fault::PauseShard, Some(server)) => {
                server.shards[shard].is_busy.set(one_in(2));
                server.shards[shard].thread.pause(ms);
            }
            (Fault::HangSyncs, Some(server)) => {
                extend(&server.shards[shard].syncs_resume_micros, ms)
            }
            (Fault::Snapshot, Some(server)) => {
                // A shard that is loading refuses, as it would refuse `BGSAVE`.
                _ = server.shards[shard].with(Shard::request_snapshot);
            }
            (
                Fault::PauseProcess | Fault::PauseShard | Fault::HangSyncs | Fault::Snapshot,
                None,
            ) => {}
            (Fault::Isolate, _) => self.silence(host, all_members().chain(coordinators), ms),
            (Fault::CutReplication, _) => self.silence(host, all_members(), ms),
            (Fault::SilenceRoutes, _) => {
                let clients = (0..CLIENTS).map(Scenario::client_host);
                let others = all_members().chain(coordinators).chain(clients);
                self.silence(host, others.filter(|_| one_in(2)), ms);
            }
            (Fault::BreakStreams, _) => {
                let network = &deployment.world.network;
                network.break_streams(host, |_| !one_in(3), pick(&[0, ms]));
            }
            (Fault::Switchover, _) => operator::switch_over(deployment, group),
            (Fault::Reset | Fault::ReplaceCoordinators, _) if !self.has_data(group) => {}
            (Fault::Reset, _) => operator::reset(deployment, group),
            (Fault::CutOffLeader, _) => extend(&absences[leader], ms),
            (Fault::PauseCoordinator, _) => {
                extend(&absences[leader], ms);
                if let Some(leader) = deployment.leader() {
                    leader.thread.pause_process(ms);
                }
            }
            (Fault::RestartCoordinators, _) => {
                for index in (0..COORDINATORS).filter(|_| !one_in(4)) {
                    deployment.restart_coordinator(index, random(..=ms));
                }
            }
            // New coordinators take a cluster's map from the members, which the simulation leaves out.
            (Fault::ReplaceCoordinators, _)
                if deployment.world.scenario.layout == Layout::Cluster =>
            {
                operator::reset(deployment, group);
            }
            (Fault::ReplaceCoordinators, _) => deployment.replace_coordinators(ms),
            (Fault::Wipe, _) if self.can_lose(group, victim) => {
                self.replace_disk(group, victim, SimDisk::default(), ms);
            }
            (Fault::Wipe, _) => {}
            (Fault::Restore, _) => self.restore(group, victim, ms).await?,
            (Fault::FlipByte, _) => self.flip_byte(group, victim, ms).await?,
            (Fault::SwapDisks, _) => {
                let other = (victim + 1 + random_index(members.len() - 1)) % members.len();
                member.crash(any_crash(), random(..=ms));
                members[other].crash(any_crash(), random(..=ms));
                member.machine.disk.swap(&members[other].machine.disk);
                self.disks[group].copies.swap(victim, other);
            }
        }
        Ok(())
    }

    /// Returns whether the group's disks are known to hold a record. New coordinators cannot tell a
    /// group that has never had one from a group that has lost all, and wait for an operator.
    fn has_data(&self, group: usize) -> bool {
        let servers = self.deployment.groups[group]
            .iter()
            .filter_map(|it| it.server());
        let mut reports = servers.map(|server| server.report());
        reports.any(|it| !it.is_loading && it.synced.iter().any(|last| *last > 0))
    }

    /// Silences the routes between `host` and `others`, in one direction or in both.
    fn silence(&self, host: Host, others: impl Iterator<Item = Host>, ms: u64) {
        let (is_mute, is_deaf) = pick(&[(true, true), (true, true), (true, false), (false, true)]);
        let network = &self.world().network;
        for other in others.filter(|other| *other != host) {
            tracing::debug!("{host:?} and {other:?}: mute {is_mute}, deaf {is_deaf}");
            if is_mute {
                network.silence(host, other, ms);
            }
            if is_deaf {
                network.silence(other, host, ms);
            }
        }
    }

    /// Copies the disks that have no copy yet, and now and then renews a copy.
    fn copy_disks(&mut self) {
        for (disks, members) in self.disks.iter_mut().zip(&self.deployment.groups) {
            for (copy, member) in disks.copies.iter_mut().zip(members) {
                if let Some(server) = member.server().filter(|_| copy.is_none() || one_in(6))
                    && let report = server.report()
                    && !report.is_loading
                {
                    *copy = Some(DiskCopy {
                        disk: member.machine.disk.borrow().after_kill(),
                        id: report.member,
                        lengths: by_shard(&server, |shard| shard.log().last_sequence()),
                    });
                }
            }
        }
    }

    /// Returns whether the guarantee covers the loss of this member's disk just now.
    fn can_lose(&self, group: usize, victim: usize) -> bool {
        let GroupDisks { lost, flipped, .. } = self.disks[group];
        let scenario = &self.world().scenario;
        let agreed = self.deployment.agreed_group(group);
        let members = &self.deployment.groups[group];
        let has_shown = |member: &&Rc<Member>| {
            let lengths = member
                .server()
                .and_then(|server| agreed.lengths_of(&server.report()));
            let forks = agreed.lineage().and_then(|it| it.generations.last());
            lengths
                .zip(forks)
                .is_some_and(|(has, it)| has.iter().zip(&it.forks).all(|(has, fork)| has >= fork))
                && agreed.is_in_sync(&member.machine.host.endpoint())
        };
        let others = members
            .iter()
            .filter(|it| !Rc::ptr_eq(it, &members[victim]));
        lost + flipped < scenario.durability_replicas
            && !agreed.failover.is_first
            && agreed.in_sync.members.len() > scenario.durability_replicas
            && others.filter(has_shown).count() > flipped
            && (scenario.members > 2 || self.deployment.check_whole(group).is_ok())
    }

    fn replace_disk(&mut self, group: usize, victim: usize, disk: SimDisk, ms: u64) {
        tracing::info!("replacing the disk of member {victim}");
        let member = &self.deployment.groups[group][victim];
        member.crash(any_crash(), ms);
        member.machine.disk.replace(disk);
        self.disks[group].lost += 1;
    }

    /// Waits until no fault lasts and the group is whole. No crash happens until `end_calm`.
    async fn begin_calm(&mut self, group: usize) -> Result<(), String> {
        self.world().allows_crashes.set(false);
        // What was sent during a silence may take a moment longer to arrive.
        sleep_past(&self.calm_micros).await;
        sleep_ms(250).await;
        await_recovery(async || self.deployment.check_whole(group)).await?;
        self.disks[group].lost = 0;
        Ok(())
    }

    async fn end_calm(&mut self, group: usize) -> Result<(), String> {
        self.begin_calm(group).await?;
        self.world().allows_crashes.set(true);
        Ok(())
    }

    async fn restore(&mut self, group: usize, victim: usize, ms: u64) -> Result<(), String> {
        let Some(copy) = self.disks[group].copies[victim].clone() else {
            return Ok(());
        };
        let agreed = self.deployment.agreed_group(group);
        let server = self.deployment.groups[group][victim].server();
        // A promotion can lower a watermark, but not below what is committed.
        let committed = server.map(|it| by_shard(&it, |shard| shard.role.replicas().committed()));
        let is_told = |id| {
            let Some((mark, committed)) = agreed.watermark(id).zip(committed) else {
                return false;
            };
            let had = mark
                .synced
                .iter()
                .zip(committed)
                .map(|(synced, it)| it.min(*synced));
            had.zip(&copy.lengths).any(|(had, has)| *has < had)
        };
        if copy.id.is_some_and(is_told) {
            if self.can_lose(group, victim) {
                self.replace_disk(group, victim, copy.disk.after_kill(), ms);
            }
        } else if self.disks[group].flipped == 0 {
            self.begin_calm(group).await?;
            let recent = self.deployment.groups[group][victim]
                .machine
                .disk
                .borrow()
                .after_kill();
            self.begin_burst(25);
            sleep_ms(random(..60)).await;
            self.world().count(Event::UntoldRollback);
            let disk = if one_in(3) {
                copy.disk.after_kill()
            } else {
                recent
            };
            self.replace_disk(group, victim, disk, random(..=ms));
            self.end_calm(group).await?;
        }
        Ok(())
    }

    /// Damage at the end of a log looks like a torn write, and in a group of two the damaged disk may
    /// soon be the only one. So those flips come alone.
    async fn flip_byte(&mut self, group: usize, victim: usize, ms: u64) -> Result<(), String> {
        let is_alone = self.world().scenario.members == 2 || one_in(3);
        if is_alone && self.disks[group].flipped == 0 {
            self.begin_calm(group).await?;
        } else if is_alone || !self.can_lose(group, victim) {
            return Ok(());
        }
        let member = self.deployment.groups[group][victim].clone();
        let server = member.server().filter(|it| it.report().member.is_some());
        let mut paths = Vec::new();
        if let Some(dir) = server.and_then(|server| server.data_dir()) {
            for (shard, files) in dir.manifest().shards.iter().enumerate() {
                let segments = files
                    .segments
                    .iter()
                    .filter(|it| is_alone || it.seal.is_some());
                paths.extend(segments.map(|it| dir.path(shard, FileKind::Segment, it.id)));
                paths.extend(
                    files
                        .snapshots
                        .iter()
                        .map(|it| dir.path(shard, FileKind::Snapshot, it.id)),
                );
            }
            paths.push(dir.listing_path.clone());
            paths.extend(is_alone.then(|| dir.root.join(ROLE)));
            let path = pick(&paths);
            member.machine.disk.borrow().flip_byte(&path, random(..));
            tracing::info!("flipping a byte of {}", path.display());
            // Only a start reads the role file.
            if one_in(3) || path.ends_with(ROLE) {
                member.crash(any_crash(), random(..=ms));
            }
            self.disks[group].flipped += usize::from(!is_alone);
        }
        if is_alone {
            sleep_ms(SCRUB_MS).await;
            self.end_calm(group).await?;
        }
        Ok(())
    }
}
