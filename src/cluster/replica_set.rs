//! A primary's shard keeps track of the replicas that follow it, and of how far each has got.

use super::report::ReplicaStatus;
use crate::config::Endpoint;
use crate::log::Follower;

/// The log is kept for this long for a replica that has gone.
const ABSENCE_MS_MAX: u64 = 3_600_000;
/// The log is kept for at most this many replicas that have gone.
const ABSENT_REPLICAS_MAX: usize = 16;

/// The replicas of one shard, including those that have gone lately.
#[derive(Default)]
pub struct ReplicaSet {
    replicas: Vec<Replica>,
    committed: u64,
}

struct Replica {
    address: Endpoint,
    /// The id of the replica's connection, while it follows the log.
    link: Option<u64>,
    /// The pin keeps the log after the last record that the replica has confirmed.
    pin: Follower,
    sent: u64,
    heard_ms: u64,
}

impl ReplicaSet {
    /// Adds a replica in place of any with the same address, so that an old link that lingers does
    /// not count twice. A replica without a link only keeps the log.
    pub fn add(&mut self, address: Endpoint, link: Option<u64>, pin: Follower, now_ms: u64) {
        self.replicas.retain(|replica| replica.address != address);
        if self.replicas.len() - self.count() >= ABSENT_REPLICAS_MAX {
            let is_absent = |replica: &Replica| replica.link.is_none();
            let oldest = self.replicas.iter().position(is_absent);
            self.replicas.remove(oldest.expect("some are absent"));
        }
        self.replicas.push(Replica {
            address,
            link,
            sent: pin.sequence(),
            pin,
            heard_ms: now_ms,
        });
    }

    fn on_link(&mut self, link: u64) -> Option<&mut Replica> {
        let mut replicas = self.replicas.iter_mut();
        replicas.find(|replica| replica.link == Some(link))
    }

    pub fn disconnect(&mut self, link: u64) {
        if let Some(replica) = self.on_link(link) {
            replica.link = None;
        }
    }

    pub fn forget_long_absent(&mut self, now_ms: u64) {
        self.replicas
            .retain(|replica| replica.link.is_some() || now_ms - replica.heard_ms < ABSENCE_MS_MAX);
    }

    pub fn note_sent(&mut self, link: u64, sequence: u64) {
        if let Some(replica) = self.on_link(link) {
            replica.sent = sequence;
        }
    }

    /// Notes that a replica has record `sequence` on disk. Returns false if `link` has been replaced.
    pub fn confirm(&mut self, link: u64, sequence: u64, now_ms: u64) -> bool {
        let Some(replica) = self.on_link(link) else {
            return false;
        };
        replica.pin.move_to(sequence.min(replica.sent));
        replica.heard_ms = now_ms;
        true
    }

    /// Returns the last record that enough replicas have confirmed. On a replica, this is the
    /// number that its primary has sent.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// Raises the committed record to the last one that `count` replicas have.
    pub fn advance_committed(&mut self, count: usize) {
        let confirmed = self.connected().map(|replica| replica.pin.sequence());
        let held = confirmed.filter(|sequence| self.holding(*sequence) >= count);
        self.committed = held.fold(self.committed, u64::max);
    }

    /// Raises the committed record to the one that the primary reports.
    pub fn adopt_committed(&mut self, committed: u64) {
        self.committed = self.committed.max(committed);
    }

    fn connected(&self) -> impl Iterator<Item = &Replica> {
        self.replicas
            .iter()
            .filter(|replica| replica.link.is_some())
    }

    /// Returns how many connected replicas have this record on disk.
    pub fn holding(&self, sequence: u64) -> usize {
        let has_record = |replica: &&Replica| replica.pin.sequence() >= sequence;
        self.connected().filter(has_record).count()
    }

    /// Returns how many replicas are connected.
    pub fn count(&self) -> usize {
        self.connected().count()
    }

    /// Returns how many connected replicas have sent anything since this time.
    pub fn heard_since(&self, since_ms: u64) -> usize {
        let is_heard = |replica: &&Replica| replica.heard_ms >= since_ms;
        self.connected().filter(is_heard).count()
    }

    pub fn status(&self, now_ms: u64) -> Vec<ReplicaStatus> {
        let status = |replica: &Replica| ReplicaStatus {
            address: replica.address.clone(),
            confirmed: replica.pin.sequence(),
            sent: replica.sent,
            silent_ms: now_ms - replica.heard_ms,
        };
        self.connected().map(status).collect()
    }
}
