//! A simulated coordinator runs the real controllers. Its tasks follow `coordinator::monitor`, `leader`
//! and `health`.

use std::cell::RefCell;
use std::io::Result;
use std::rc::Rc;

use tokio::sync::Notify;

use super::consensus::{Agreed, Consensus};
use super::executor::{DriftingClock, Thread, one_in, random, sleep_micros, sleep_ms, timeout};
use super::network::{Host, Stream};
use super::scenario::{COORDINATORS, Scenario};
use super::world::{Event, World};
use crate::clock::Clock;
use crate::cluster::{MemberReport, Ping, Role};
use crate::config::Endpoint;
use crate::coordinator::{Decision, Group, GroupController, GroupStatus, PingTag};
use crate::net::frame::encode_frame;

const TICK_MS: u64 = 50;
const RECHECK_DELAY_MICROS_MIN: u64 = 2000;
const RECHECK_DELAY_MICROS_MAX: u64 = 100_000;

/// The running process of each coordinator.
pub type Coordinators = RefCell<[Option<Rc<Coordinator>>; COORDINATORS]>;

/// One run of a coordinator's process.
pub struct Coordinator {
    pub world: Rc<World>,
    pub index: usize,
    pub thread: Thread,
    consensus: Rc<Consensus>,
    /// The agreed state, as far as this coordinator has learnt it.
    known: RefCell<Rc<Agreed>>,
    controllers: Vec<RefCell<GroupController>>,
    ping_now: Vec<Notify>,
    pub reported: Vec<Notify>,
    /// The state of a group of which nothing has been agreed.
    no_group: Group,
}

impl Coordinator {
    /// Starts a coordinator that has `stored` on its disk.
    pub fn start(
        world: &Rc<World>,
        consensus: &Rc<Consensus>,
        peers: &Rc<Coordinators>,
        index: usize,
        stored: &Agreed,
    ) -> Rc<Self> {
        let scenario = &world.scenario;
        let groups = scenario.groups().iter().enumerate();
        let controller = |(group, name): (usize, &&str)| {
            GroupController::new(name, scenario.policy(group), random(..)).into()
        };
        let this = Rc::new(Self {
            world: world.clone(),
            index,
            thread: Thread::of_new_process(
                &format!("coordinator {index}"),
                DriftingClock::random(),
            ),
            consensus: consensus.clone(),
            known: RefCell::new(Rc::new(Agreed {
                leader: None,
                ..stored.clone()
            })),
            controllers: groups.clone().map(controller).collect(),
            ping_now: groups.clone().map(|_| Notify::new()).collect(),
            reported: groups.clone().map(|_| Notify::new()).collect(),
            no_group: Group::default(),
        });
        this.thread.spawn(this.clone().keep_learning());
        for (group, _) in groups {
            this.thread.spawn(this.clone().lead(group, peers.clone()));
            for host in scenario.member_hosts(group) {
                this.thread
                    .spawn(this.clone().keep_pinging(group, host.endpoint()));
            }
        }
        this
    }

    pub fn host(&self) -> Host {
        Scenario::coordinator_host(self.index)
    }

    pub fn known(&self) -> Rc<Agreed> {
        self.known.borrow().clone()
    }

    pub fn is_leader(&self) -> bool {
        self.known.borrow().leader == Some(self.index)
    }

    /// Calls `visit` with a group's controller and state, after telling the controller of the time.
    pub fn with_controller<T>(
        &self,
        index: usize,
        visit: impl FnOnce(&mut GroupController, &Group) -> T,
    ) -> T {
        let known = self.known();
        let name = self.world.scenario.groups()[index];
        let group = known.groups.get(name).unwrap_or(&self.no_group);
        let controller = &mut *self.controllers[index].borrow_mut();
        controller.advance_time(group, self.thread.clock().elapsed_ms());
        visit(controller, group)
    }

    pub fn status(&self, group: usize) -> GroupStatus {
        self.with_controller(group, |controller, group| controller.status(group, true))
    }

    /// Returns whether the decision is known to have taken effect.
    pub async fn propose(&self, decision: Decision) -> bool {
        let is_recorded = self.consensus.propose(self.index, decision).await;
        if is_recorded || self.consensus.is_in_majority(self.index) {
            self.learn();
        }
        is_recorded
    }

    pub async fn propose_group(&self, index: usize, group: Group) -> bool {
        let name = self.world.scenario.groups()[index];
        self.propose(Decision::Group(name.into(), group.into()))
            .await
    }

    fn learn(&self) {
        let new = self.consensus.agreed();
        let old = self.known.replace(new.clone());
        let revision = |agreed: &Agreed| agreed.cluster.as_ref().map(|it| it.revision);
        for (name, ping_now) in self.world.scenario.groups().iter().zip(&self.ping_now) {
            let [before, after] = [&old, &new].map(|agreed| {
                let group = agreed.groups.get(*name)?;
                Some((group.epoch, &group.in_sync, &group.identities))
            });
            if before != after || revision(&old) != revision(&new) {
                ping_now.notify_waiters();
            }
        }
    }

    async fn keep_learning(self: Rc<Self>) {
        loop {
            let latency_micros = self.world.scenario.latency_micros;
            sleep_micros(random(
                ..if one_in(20) {
                    300_000
                } else {
                    2 * latency_micros
                },
            ))
            .await;
            while !self.consensus.is_in_majority(self.index) {
                sleep_ms(100).await;
            }
            self.learn();
            self.consensus.changed.notified().await;
        }
    }

    async fn keep_pinging(self: Rc<Self>, group: usize, address: Endpoint) {
        let scenario = &self.world.scenario;
        let mut link = None;
        let mut recheck_micros = RECHECK_DELAY_MICROS_MIN;
        loop {
            let ping_now = self.ping_now[group].notified();
            let pinged = timeout(
                scenario.down_after_ms,
                self.ping(group, &address, &mut link),
            )
            .await;
            let (is_news, is_changing) = self.with_controller(group, |controller, group| {
                let is_news = match pinged.flatten() {
                    Ok((tag, report)) => controller.on_report(group, &address, tag, report),
                    Err(cause) => controller.on_silence(&address, cause.to_string()),
                };
                (is_news, controller.is_changing(group, &address))
            });
            self.reported[group].notify_waiters();
            if is_news {
                self.ping_now[group].notify_waiters();
            }
            // Frequent pings by a follower decide nothing, and would be most of what a run costs.
            let delay_ms = match is_changing && self.is_leader() {
                true => recheck_micros / 1000,
                false => scenario.ping_interval_ms,
            };
            recheck_micros = match timeout(delay_ms, ping_now).await {
                Ok(()) => RECHECK_DELAY_MICROS_MIN,
                Err(_) => RECHECK_DELAY_MICROS_MAX.min(recheck_micros * 2),
            };
        }
    }

    async fn ping(
        &self,
        group: usize,
        address: &Endpoint,
        link: &mut Option<Stream>,
    ) -> Result<(PingTag, MemberReport)> {
        let stream = match link.take() {
            Some(stream) => stream,
            None => {
                self.world
                    .network
                    .open_link(self.host(), address, "MANAGE", "")
                    .await?
            }
        };
        let (tag, assignment) = self.with_controller(group, |controller, group| {
            let assignment = self
                .is_leader()
                .then(|| controller.assignment(group, address));
            let assignment = assignment.flatten();
            if let Some(assignment) = &assignment {
                let is_catch_up = group.is_failing_over && assignment.role != Role::Replica(None);
                self.world.count_if(is_catch_up, Event::CatchUp);
                let is_stale = self.consensus.agreed().leader != Some(self.index);
                self.world.count_if(is_stale, Event::StaleAssignment);
            }
            (PingTag::of(group), assignment)
        });
        stream.send(encode_frame(&Ping { assignment }));
        let report = stream.next_frame().await?.decode()?;
        *link = Some(stream);
        Ok((tag, report))
    }

    async fn lead(self: Rc<Self>, index: usize, peers: Rc<Coordinators>) {
        loop {
            if !self.is_leader() {
                sleep_ms(2 * TICK_MS).await;
                continue;
            }
            // The controller steps after each report, and at each tick without one.
            _ = timeout(TICK_MS, self.reported[index].notified()).await;
            let (group, is_down) = self.with_controller(index, |controller, group| {
                (
                    group.clone(),
                    !group.is_failing_over && controller.is_primary_down(),
                )
            });
            let is_agreed_down = is_down && self.is_seconded(index, group.epoch, &peers).await;
            let clock = self.thread.clock();
            // The group's state may have become stale while the opinions were gathered.
            let step = self.with_stale_group(index, &group, |controller| {
                controller.step(&group, is_agreed_down, clock.now_ms())
            });
            if step.has_new_assignments {
                self.ping_now[index].notify_waiters();
            }
            if let Some(proposal) = step.proposal
                && self.propose_group(index, proposal.group.clone()).await
                && self.with_stale_group(index, &group, |it| it.on_recorded(proposal))
            {
                self.ping_now[index].notify_waiters();
            }
        }
    }

    fn with_stale_group<T>(
        &self,
        index: usize,
        group: &Group,
        visit: impl FnOnce(&mut GroupController) -> T,
    ) -> T {
        let controller = &mut *self.controllers[index].borrow_mut();
        controller.advance_time(group, self.thread.clock().elapsed_ms());
        visit(controller)
    }

    /// Returns whether another coordinator, which makes a majority of three, finds the primary down.
    async fn is_seconded(&self, group: usize, epoch: u64, peers: &Coordinators) -> bool {
        sleep_micros(self.world.scenario.latency_micros).await;
        let agrees = |peer: &Rc<Coordinator>| {
            peer.index != self.index
                && self.consensus.is_in_majority(peer.index)
                && peer.with_controller(group, |it, group| {
                    group.epoch == epoch && it.is_primary_down()
                })
        };
        let is_seconded = self.consensus.is_in_majority(self.index)
            && peers.borrow().iter().flatten().any(agrees);
        sleep_micros(self.world.scenario.latency_micros).await;
        is_seconded
    }
}
