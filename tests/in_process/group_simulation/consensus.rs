//! Raft is the one part that is modelled: a register that takes decisions by compare-and-swap.
//!
//! The model allows more than Raft does. A coordinator that has been replaced as the leader can still
//! get a decision recorded, long after it has proposed it and has given up waiting.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Notify, oneshot};

use super::executor::{Thread, now_micros, one_in, pick, random, sleep_micros, sleep_ms, timeout};
use super::scenario::COORDINATORS;
use super::world::{Event, World};
use crate::coordinator::{AgreedStage, ClusterState, Decision, Group, Groups};

const ELECTION_INTERVAL_MS: u64 = 300;
const PROPOSAL_TIMEOUT_MS: u64 = 1000;

/// The register's contents. Each coordinator has a copy, which may be stale.
#[derive(Clone, Default)]
pub struct Agreed {
    pub groups: Groups,
    pub cluster: Option<ClusterState>,
    pub leader: Option<usize>,
}

/// The register, and which coordinators can reach it.
pub struct Consensus {
    world: Rc<World>,
    /// The register's own tasks run here, and end when the coordinators lose their state.
    thread: RefCell<Thread>,
    agreed: RefCell<Rc<Agreed>>,
    pub changed: Notify,
    /// Until when each coordinator is down, paused or cut off from the others.
    pub absent_until_micros: [Cell<u64>; COORDINATORS],
}

impl Consensus {
    pub fn start(world: &Rc<World>) -> Rc<Self> {
        let consensus = Rc::new(Self {
            world: world.clone(),
            thread: new_thread().into(),
            agreed: RefCell::default(),
            changed: Notify::new(),
            absent_until_micros: Default::default(),
        });
        Thread::current().spawn(consensus.clone().hold_elections());
        consensus
    }

    pub fn agreed(&self) -> Rc<Agreed> {
        self.agreed.borrow().clone()
    }

    /// Empties the register. All coordinators must be down.
    pub fn lose_state(&self) {
        self.thread.replace(new_thread()).kill_process();
        self.agreed.take();
    }

    /// Returns whether the coordinator is in touch with a majority.
    pub fn is_in_majority(&self, index: usize) -> bool {
        let is_present = |until: &&Cell<u64>| until.get() <= now_micros();
        let absences = &self.absent_until_micros;
        is_present(&&absences[index])
            && absences.iter().filter(is_present).count() > COORDINATORS / 2
    }

    pub fn elect(&self) {
        let present = Vec::from_iter((0..COORDINATORS).filter(|it| self.is_in_majority(*it)));
        if !present.is_empty() {
            let leader = pick(&present);
            tracing::info!("coordinator {leader} is elected");
            Rc::make_mut(&mut self.agreed.borrow_mut()).leader = Some(leader);
            self.changed.notify_waiters();
        }
    }

    async fn hold_elections(self: Rc<Self>) {
        loop {
            if self
                .agreed()
                .leader
                .is_none_or(|it| !self.is_in_majority(it))
            {
                self.elect();
            }
            sleep_ms(ELECTION_INTERVAL_MS).await;
        }
    }

    /// Returns whether the decision is known to have taken effect.
    pub async fn propose(self: &Rc<Self>, proposer: usize, decision: Decision) -> bool {
        let (sender, outcome) = oneshot::channel();
        let this = self.clone();
        let latency_micros = self.world.scenario.latency_micros;
        self.thread.borrow().spawn(async move {
            sleep_micros(random(latency_micros..3 * latency_micros)).await;
            while !this.is_in_majority(proposer) {
                sleep_ms(100).await;
            }
            let is_stale = this.agreed().leader != Some(proposer);
            this.world.count_if(is_stale, Event::StaleProposal);
            let is_recorded = (!is_stale || one_in(2)) && this.apply(decision);
            sleep_micros(random(..latency_micros)).await;
            // The proposer may have given up.
            _ = sender.send(is_recorded);
        });
        matches!(timeout(PROPOSAL_TIMEOUT_MS, outcome).await, Ok(Ok(true)))
    }

    fn apply(&self, decision: Decision) -> bool {
        let old = self.agreed();
        let mut new = Agreed::clone(&old);
        if !decision.apply(&mut new.groups, &mut new.cluster) {
            return false;
        }
        for (name, group) in &new.groups {
            if let Some(old) = old
                .groups
                .get(name)
                .filter(|it| it.revision != group.revision)
            {
                self.count_changes(old, group);
            }
        }
        let migration = |agreed: &Agreed| agreed.cluster.as_ref()?.latest_migration.clone();
        if let Some(latest) = migration(&new).filter(|it| Some(it) != migration(&old).as_ref()) {
            tracing::info!("{latest:?}");
            match latest.stage {
                AgreedStage::Committed => self.world.count(Event::CommittedMove),
                AgreedStage::Cancelled(_) => self.world.count(Event::CancelledMove),
                AgreedStage::Copying | AgreedStage::Done => {}
            }
        }
        self.agreed.replace(Rc::new(new));
        self.changed.notify_waiters();
        true
    }

    fn count_changes(&self, old: &Group, new: &Group) {
        let world = &self.world;
        if old.is_failing_over && !new.is_failing_over && new.term.is_some() {
            match (old.failover.is_first, old.failover.is_switchover) {
                (true, _) => world.count_if(old.epoch > 1, Event::Rediscovery),
                (false, true) => world.count(Event::Switchover),
                (false, false) => world.count(Event::Failover),
            }
        }
        if old.epoch != new.epoch || new.term.is_none() {
            return;
        }
        let (before, after) = (&old.in_sync.members, &new.in_sync.members);
        world.count_if(!after.is_superset(before), Event::InSyncShrink);
        world.count_if(!after.is_subset(before), Event::InSyncGrowth);
        world.count_if(
            new.in_sync.copies == 1 && before != after,
            Event::PrimaryAlone,
        );
        let has_grant = |group: &Group| group.term.as_ref().is_some_and(|it| it.lease_grants > 0);
        world.count_if(has_grant(new) && !has_grant(old), Event::LeaseGrant);
        for (address, identity) in &new.identities {
            if old.id_at(address) != Some(identity.id) {
                world.count(match old.watermark(identity.id) {
                    Some(_) => Event::MovedIdentity,
                    None => Event::NewIdentity,
                });
            }
        }
    }
}

fn new_thread() -> Thread {
    Thread::of_new_process("consensus", Thread::current().clock())
}
