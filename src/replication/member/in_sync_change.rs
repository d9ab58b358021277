//! Only the primary asks to change the in-sync set. It takes three steps: the shards commit under
//! both sets, the new set comes to hold all that is committed, and the coordinators record it.

use std::collections::BTreeSet;

use crate::cluster::{
    CommitRules, InSyncSet, MemberId, PendingInSyncSet, QuorumConfig, QuorumHealth,
};

/// A replica that has not kept up for this long leaves the in-sync set.
pub const BEHIND_MS_MAX: u64 = 1000;

/// Takes the change of the in-sync set a step further. If a change begins, it gets the number
/// `attempt`, which no earlier change may have had.
pub fn advance_change(
    config: &mut QuorumConfig,
    primary: MemberId,
    shards: &[&QuorumHealth],
    attempt: u64,
) {
    let wanted = wanted_set(&config.rules, primary, shards);
    match &mut config.pending {
        Some(pending) if pending.is_requested => {}
        Some(pending) if Some(&pending.set) == wanted.as_ref() => {
            pending.is_requested = shards
                .iter()
                .all(|shard| shard.ready_attempt == Some(pending.attempt));
        }
        pending => {
            *pending = wanted.map(|set| PendingInSyncSet {
                attempt,
                set,
                is_requested: false,
            });
        }
    }
}

/// Returns the set that should follow the recorded set, if any should.
fn wanted_set(
    rules: &CommitRules,
    primary: MemberId,
    shards: &[&QuorumHealth],
) -> Option<InSyncSet> {
    let recorded = &rules.in_sync;
    let belongs = |member: &MemberId| {
        let is_in = recorded.members.contains(member);
        shards
            .iter()
            .all(|shard| match shard.behind_ms.get(member) {
                Some(&behind_ms) => behind_ms == 0 || is_in && behind_ms < BEHIND_MS_MAX,
                // The shard has not heard of this member yet.
                None => is_in,
            })
    };
    let replicas = rules.listed.iter().copied().filter(belongs);
    let members = BTreeSet::from_iter(replicas.chain([primary]));
    // A set that is too small to commit would only leave fewer members that can be promoted.
    if members.len() < rules.copies && !rules.may_run_alone {
        return None;
    }
    let copies = rules.copies.min(members.len());
    (members != recorded.members || copies != recorded.copies).then(|| InSyncSet {
        version: recorded.version + 1,
        members,
        copies,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Member 0 is the primary, and the others have been behind for these times.
    fn wanted(recorded: &[u64], behind_ms: &[u64]) -> Option<(Vec<u64>, usize)> {
        let ids = |ids: &[u64]| ids.iter().copied().map(MemberId).collect();
        let rules = CommitRules {
            in_sync: InSyncSet {
                version: 1,
                members: ids(recorded),
                copies: recorded.len().min(2),
            },
            listed: (0..=behind_ms.len() as u64).map(MemberId).collect(),
            copies: 2,
            may_run_alone: behind_ms.len() < 2,
            lease_ms: 2000,
            waits_for_replicas: true,
        };
        let health = QuorumHealth {
            behind_ms: (1..).map(MemberId).zip(behind_ms.iter().copied()).collect(),
            ..QuorumHealth::default()
        };
        let set = wanted_set(&rules, MemberId(0), &[&health])?;
        Some((
            set.members.iter().map(|member| member.0).collect(),
            set.copies,
        ))
    }

    #[test]
    fn replicas_join_when_they_keep_up_and_leave_while_enough_remain() {
        assert_eq!(wanted(&[0, 1, 2], &[0, 999]), None);
        assert_eq!(wanted(&[0, 1, 2], &[0, 1000]), Some((vec![0, 1], 2)));
        assert_eq!(wanted(&[0, 1], &[0, 1]), None);
        assert_eq!(wanted(&[0, 1], &[0, 0]), Some((vec![0, 1, 2], 2)));
        assert_eq!(wanted(&[0, 1], &[5000, 0]), Some((vec![0, 2], 2)));
        assert_eq!(wanted(&[0, 1, 2], &[5000, 5000]), None);
    }

    #[test]
    fn only_a_group_of_two_shrinks_to_its_primary() {
        assert_eq!(wanted(&[0, 1], &[1000]), Some((vec![0], 1)));
        assert_eq!(wanted(&[0], &[0]), Some((vec![0, 1], 2)));
        assert_eq!(wanted(&[0, 1], &[1000, 1000]), None);
    }
}
