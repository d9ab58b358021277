//! The replicas that follow one shard, and how far each has got.

use crate::cluster::ReplicaStatus;
use crate::config::Endpoint;
use crate::log::Follower;

/// For this long the log is held back for a replica that has gone.
const ABSENCE_MS_MAX: u64 = 3_600_000;
const ABSENT_MAX: usize = 16;

#[derive(Default)]
pub struct Replicas {
    all: Vec<Replica>,
    /// The last record that enough of them have confirmed. On a replica, what its primary says.
    pub committed: u64,
}

struct Replica {
    address: Endpoint,
    /// The id of its connection, while it is following the log.
    link: Option<u64>,
    /// Stands at the last record that it has confirmed.
    pin: Follower,
    sent: u64,
    heard_ms: u64,
}

impl Replicas {
    /// A replica has one link at a time, so an old one that lingers does not count twice. Without
    /// a link it only holds the log back.
    pub fn add(&mut self, address: Endpoint, link: Option<u64>, pin: Follower, now_ms: u64) {
        self.all.retain(|replica| replica.address != address);
        if self.all.len() - self.connected().count() >= ABSENT_MAX {
            let oldest = self.all.iter().position(|replica| replica.link.is_none());
            self.all.remove(oldest.expect("some are absent"));
        }
        self.all.push(Replica {
            address,
            link,
            sent: pin.sequence(),
            pin,
            heard_ms: now_ms,
        });
    }

    fn on(&mut self, link: u64) -> Option<&mut Replica> {
        self.all.iter_mut().find(|it| it.link == Some(link))
    }

    pub fn disconnect(&mut self, link: u64) {
        if let Some(replica) = self.on(link) {
            replica.link = None;
        }
    }

    pub fn forget_the_long_absent(&mut self, now_ms: u64) {
        (self.all).retain(|it| it.link.is_some() || now_ms - it.heard_ms < ABSENCE_MS_MAX);
    }

    pub fn note_sent(&mut self, link: u64, sequence: u64) {
        if let Some(replica) = self.on(link) {
            replica.sent = sequence;
        }
    }

    /// Says whether the link is still that replica's.
    pub fn confirm(&mut self, link: u64, sequence: u64, now_ms: u64) -> bool {
        let Some(replica) = self.on(link) else {
            return false;
        };
        replica.pin.move_to(sequence.min(replica.sent));
        replica.heard_ms = now_ms;
        true
    }

    /// Raises `committed` to what `count` of them have.
    pub fn commit(&mut self, count: usize) {
        let confirmed = self.connected().map(|replica| replica.pin.sequence());
        let held = confirmed.filter(|sequence| self.holding(*sequence) >= count);
        self.committed = held.fold(self.committed, u64::max);
    }

    fn connected(&self) -> impl Iterator<Item = &Replica> {
        self.all.iter().filter(|replica| replica.link.is_some())
    }

    pub fn holding(&self, sequence: u64) -> usize {
        let has_it = |replica: &&Replica| replica.pin.sequence() >= sequence;
        self.connected().filter(has_it).count()
    }

    pub fn count(&self) -> usize {
        self.connected().count()
    }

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
