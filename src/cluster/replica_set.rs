//! A primary's shard keeps track of the replicas that follow it, and of how far each has got.

use super::in_sync::MemberId;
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

/// A replica's identity is its id if coordinators have given it one, and otherwise its address.
#[derive(Clone)]
pub struct ReplicaIdentity {
    pub address: Endpoint,
    pub member: Option<MemberId>,
}

/// An acknowledgement from a replica, with the state of the primary's shard when it arrived.
pub struct Acknowledgement {
    /// The last record on the replica's disk.
    pub synced: u64,
    /// When the primary sent the last lease probe that the replica has received.
    pub probe_ms: Option<u64>,
    /// The last record in the primary's log.
    pub last: u64,
    pub now_ms: u64,
    pub awake_ms: u64,
}

struct Replica {
    identity: ReplicaIdentity,
    /// The id of the replica's connection, while it follows the log.
    link: Option<u64>,
    /// The pin keeps the log after the last record that the replica has confirmed.
    pin: Follower,
    sent: u64,
    heard_ms: u64,
    heard_awake_ms: Option<u64>,
    probe_ms: Option<u64>,
    /// A record, and the time at which it was the primary's last. A replica that confirms it has
    /// caught up to that time.
    goal: Option<(u64, u64)>,
    caught_up_awake_ms: Option<u64>,
}

impl ReplicaSet {
    /// Adds a replica in place of any with the same identity, so that an old link that lingers does
    /// not count twice. A replica without a link only keeps the log.
    pub fn add(
        &mut self,
        identity: ReplicaIdentity,
        link: Option<u64>,
        pin: Follower,
        now_ms: u64,
    ) {
        self.replicas
            .retain(|old| match (old.identity.member, identity.member) {
                (Some(old_id), Some(id)) if old_id == id => false,
                (Some(_), _) if old.link.is_some() => true,
                _ => old.identity.address != identity.address,
            });
        if self.replicas.len() - self.count() >= ABSENT_REPLICAS_MAX {
            let is_absent = |replica: &Replica| replica.link.is_none();
            let oldest = self.replicas.iter().position(is_absent);
            self.replicas.remove(oldest.expect("some are absent"));
        }
        self.replicas.push(Replica {
            identity,
            link,
            sent: pin.sequence(),
            pin,
            heard_ms: now_ms,
            heard_awake_ms: None,
            probe_ms: None,
            goal: None,
            caught_up_awake_ms: None,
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

    /// Stops counting all links, whose acknowledgements belong to an epoch that has ended.
    pub fn disconnect_all(&mut self) {
        for replica in &mut self.replicas {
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

    /// Notes what the replica on `link` has acknowledged. Returns false if `link` has been replaced.
    pub fn confirm(&mut self, link: u64, ack: &Acknowledgement) -> bool {
        let Some(replica) = self.on_link(link) else {
            return false;
        };
        let confirmed = ack.synced.min(replica.sent);
        replica.pin.move_to(confirmed);
        replica.heard_ms = ack.now_ms;
        replica.heard_awake_ms = Some(ack.awake_ms);
        replica.probe_ms = replica
            .probe_ms
            .max(ack.probe_ms.map(|ms| ms.min(ack.now_ms)));
        if confirmed >= ack.last {
            replica.goal = Some((ack.last, ack.awake_ms));
        }
        if let Some((_, since_ms)) = replica.goal.take_if(|(goal, _)| confirmed >= *goal) {
            replica.caught_up_awake_ms = Some(since_ms);
        }
        replica.goal.get_or_insert((ack.last, ack.awake_ms));
        true
    }

    /// Returns the last record that enough replicas have confirmed. On a replica, this is the
    /// number that its primary has sent.
    #[inline]
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// Raises the committed record to the last one that any `count` replicas have. This is the rule
    /// of a primary that no coordinators manage.
    pub fn advance_committed(&mut self, count: usize) {
        let confirmed = self.connected().map(|replica| replica.pin.sequence());
        let held = confirmed.filter(|sequence| self.holding(*sequence) >= count);
        self.committed = held.fold(self.committed, u64::max);
    }

    pub fn raise_committed(&mut self, committed: u64) {
        self.committed = self.committed.max(committed);
    }

    /// Forgets that records after `last` are committed, since their numbers may be used anew.
    pub fn limit_committed(&mut self, last: u64) {
        self.committed = self.committed.min(last);
    }

    fn connected(&self) -> impl Iterator<Item = &Replica> {
        self.replicas
            .iter()
            .filter(|replica| replica.link.is_some())
    }

    fn member(&self, member: MemberId) -> Option<&Replica> {
        self.connected()
            .find(|replica| replica.identity.member == Some(member))
    }

    pub(super) fn confirmed_by(&self, member: MemberId) -> Option<u64> {
        Some(self.member(member)?.pin.sequence())
    }

    pub(super) fn last_probe_of(&self, member: MemberId) -> Option<u64> {
        self.member(member)?.probe_ms
    }

    pub(super) fn heard_awake_ms_of(&self, member: MemberId) -> Option<u64> {
        self.member(member)?.heard_awake_ms
    }

    pub(super) fn caught_up_awake_ms_of(&self, member: MemberId) -> Option<u64> {
        self.member(member)?.caught_up_awake_ms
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
            address: replica.identity.address.clone(),
            confirmed: replica.pin.sequence(),
            sent: replica.sent,
            silent_ms: now_ms - replica.heard_ms,
        };
        self.connected().map(status).collect()
    }
}
