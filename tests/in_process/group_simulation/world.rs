//! The world is what all parts of one run share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

use super::history::History;
use super::network::Network;
use super::scenario::Scenario;

/// An event is something that the seeds must reach, or they would prove little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Failover,
    Switchover,
    /// Coordinators have found the history of a group that has had a primary before.
    Rediscovery,
    CatchUp,
    InSyncShrink,
    InSyncGrowth,
    PrimaryAlone,
    LeaseGrant,
    NewIdentity,
    MovedIdentity,
    StaleAssignment,
    StaleProposal,
    Rewind,
    FullResync,
    Checkpoint,
    DamageFound,
    DamageSetAside,
    CrashInJob,
    CleanStop,
    UntoldRollback,
    CommittedMove,
    CancelledMove,
    AcknowledgedWrite,
    RefusedWrite,
    UnknownWrite,
    PrimaryRead,
    ReplicaRead,
    FeedChange,
    LeaseToken,
}

/// How often each event has happened.
pub type Coverage = BTreeMap<Event, u64>;

/// The state of a run that belongs to no process.
pub struct World {
    pub scenario: Scenario,
    pub network: Rc<Network>,
    pub history: RefCell<History>,
    pub coverage: RefCell<Coverage>,
    /// Whether a server may crash in the middle of a job on its disk.
    pub allows_crashes: Cell<bool>,
    /// Clients hardly pause before this time, so that faults meet writes that are under way.
    pub burst_until_micros: Cell<u64>,
    pub burst: Notify,
}

impl World {
    pub fn new(scenario: Scenario) -> Rc<Self> {
        Rc::new(Self {
            network: Network::new(scenario.latency_micros),
            scenario,
            history: RefCell::default(),
            coverage: RefCell::default(),
            allows_crashes: false.into(),
            burst_until_micros: 0.into(),
            burst: Notify::new(),
        })
    }

    pub fn count(&self, event: Event) {
        *self.coverage.borrow_mut().entry(event).or_default() += 1;
    }

    pub fn count_if(&self, has_happened: bool, event: Event) {
        if has_happened {
            self.count(event);
        }
    }
}
