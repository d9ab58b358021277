//! Each shard of a managed primary works out its commit point and its lease from what its replicas
//! have acknowledged. `docs/GUARANTEES.md` argues why that is enough.

use std::collections::BTreeMap;

use super::assignment::{Assignment, CommitRules};
use super::in_sync::{InSyncSet, MemberId};
use super::member_state::{PendingInSyncSet, QuorumConfig, QuorumHealth};
use super::replica_set::ReplicaSet;

/// The quorum is one shard's state as the primary of one epoch. It has no clock of its own.
pub struct Quorum {
    member: MemberId,
    rules: CommitRules,
    pending: Option<PendingInSyncSet>,
    /// The pending set may be recorded once a quorum of it holds this record.
    pending_set_must_hold: u64,
    /// The last record from before this epoch's first write. Any record up to this one may have been
    /// committed by an earlier primary.
    inherited: u64,
    /// When the lease from the replicas' acknowledgements ends, on the monotonic clock.
    lease_until_ms: u64,
    /// When the lease from the coordinators ends, if they have granted one.
    grant_until_ms: Option<u64>,
    /// When each listed replica last kept up, or else when it was listed, on the awake clock.
    kept_up_ms: BTreeMap<MemberId, u64>,
    has_been_reachable: bool,
}

impl Quorum {
    /// Begins an epoch on a shard whose log ends with record `last`.
    pub fn new(assignment: &Assignment, last: u64) -> Self {
        Self {
            member: assignment.member,
            rules: assignment.rules.clone(),
            pending: None,
            pending_set_must_hold: 0,
            inherited: last,
            lease_until_ms: 0,
            grant_until_ms: None,
            kept_up_ms: BTreeMap::new(),
            has_been_reachable: false,
        }
    }

    pub fn rules(&self) -> &CommitRules {
        &self.rules
    }

    /// Takes newer rules of the same epoch. `advance` must follow.
    pub fn configure(&mut self, config: &QuorumConfig, committed: u64) {
        let attempt = |pending: &Option<PendingInSyncSet>| pending.as_ref().map(|it| it.attempt);
        if config.pending.is_some() && attempt(&config.pending) != attempt(&self.pending) {
            self.pending_set_must_hold = committed.max(self.inherited);
            // Replicas outside the pending set may have renewed the lease. A failover under that set
            // would not wait for them, so the lease ends now and is renewed under both sets.
            self.lease_until_ms = 0;
        }
        self.rules.clone_from(&config.rules);
        self.pending.clone_from(&config.pending);
        let grant_until_ms = config.lease_granted_ms.map(|ms| ms + self.rules.lease_ms);
        self.grant_until_ms = self.grant_until_ms.max(grant_until_ms);
    }

    fn sets(&self) -> impl Iterator<Item = &InSyncSet> {
        let pending = self.pending.as_ref().map(|pending| &pending.set);
        [&self.rules.in_sync].into_iter().chain(pending)
    }

    /// Returns the highest value that a quorum of each set has reached.
    fn reached(&self, value_of: impl Fn(MemberId) -> Option<u64>) -> Option<u64> {
        let reached = self
            .sets()
            .map(|set| set.reached_by_quorum(self.member, &value_of));
        reached.min().flatten()
    }

    /// Raises the commit point and renews the lease. `synced` is the last record on this shard's disk.
    pub fn advance(&mut self, replicas: &mut ReplicaSet, synced: u64) {
        if let Some(held) = self.reached(|member| replicas.confirmed_by(member)) {
            replicas.raise_committed(held.min(synced));
        }
        if let Some(sent_ms) = self.reached(|member| replicas.last_probe_of(member)) {
            let until_ms = sent_ms.saturating_add(self.rules.lease_ms);
            self.lease_until_ms = self.lease_until_ms.max(until_ms);
        }
    }

    /// Returns whether the replicas that are ahead of `member` are enough for a commit. Their ids
    /// rank replicas that have confirmed the same.
    pub fn is_surplus(&self, member: MemberId, replicas: &ReplicaSet) -> bool {
        let own = (replicas.confirmed_by(member), member);
        let if_ahead = |other| {
            let confirmed = replicas.confirmed_by(other);
            confirmed.filter(|_| (confirmed, other) > own)
        };
        self.reached(if_ahead).is_some()
    }

    /// Returns whether enough replicas for a commit have been heard from lately.
    pub fn check_reachable(&mut self, replicas: &ReplicaSet, awake_ms: u64) -> bool {
        let heard_ms = self.reached(|member| replicas.heard_awake_ms_of(member));
        let is_recent =
            |heard_ms| awake_ms.saturating_sub(heard_ms) < self.rules.replica_timeout_ms();
        let is_reachable = heard_ms.is_some_and(is_recent);
        self.has_been_reachable |= is_reachable;
        is_reachable
    }

    /// Returns the time before which no successor can be serving.
    #[inline]
    pub fn lease_until_ms(&self) -> u64 {
        self.lease_until_ms.max(self.grant_until_ms.unwrap_or(0))
    }

    /// Returns the last record that may be shown although too few replicas have it. When the
    /// coordinators grant a lease, they also agree to promote no member that lacks the inherited log.
    /// They store that record as `Group::shown`.
    ///
    /// The records after `last_write`, up to `last`, change nothing that clients can see. They must
    /// not stop reads that cover all keys.
    #[inline]
    pub fn shown_sequence(&self, committed: u64, last_write: u64, last: u64) -> u64 {
        match self.grant_until_ms {
            None => 0,
            Some(_) if committed.max(self.inherited) >= last_write => last,
            Some(_) => self.inherited,
        }
    }

    /// Describes the replicas, for the choice of the next in-sync set.
    pub fn health(&mut self, replicas: &ReplicaSet, synced: u64, awake_ms: u64) -> QuorumHealth {
        let mut behind_ms = BTreeMap::new();
        self.kept_up_ms
            .retain(|member, _| self.rules.listed.contains(member));
        for &member in self.rules.listed.iter().filter(|it| **it != self.member) {
            let caught_up_ms = replicas.caught_up_awake_ms_of(member);
            let keeps_up =
                caught_up_ms.is_some_and(|ms| awake_ms - ms < self.rules.replica_timeout_ms());
            let kept_up_ms = self.kept_up_ms.entry(member).or_insert(awake_ms);
            if keeps_up {
                *kept_up_ms = awake_ms;
            }
            behind_ms.insert(member, (awake_ms - *kept_up_ms).max((!keeps_up).into()));
        }
        let is_ready = |pending: &&PendingInSyncSet| {
            let held = pending
                .set
                .reached_by_quorum(self.member, |it| replicas.confirmed_by(it));
            held.is_some_and(|held| held.min(synced) >= self.pending_set_must_hold)
        };
        QuorumHealth {
            has_been_reachable: self.has_been_reachable,
            behind_ms,
            ready_attempt: self.pending.as_ref().filter(is_ready).map(|it| it.attempt),
            ..QuorumHealth::default()
        }
    }
}
