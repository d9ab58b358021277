//! The promotion rule is the pure function that decides which member a failover promotes.

/// A fenced member, as the promotion rule sees it. All logs of a shard are prefixes of the same log,
/// so the longest holds everything that any holds.
pub struct FencedLog<M> {
    pub member: M,
    /// The length of each shard's log.
    pub lengths: Vec<u64>,
    /// Whether the member can send its records, and whether it can become the primary.
    pub can_supply: bool,
    pub can_lead: bool,
}

/// This is what the promotion rule says to do next. `M` identifies a member.
#[derive(Debug, PartialEq)]
pub enum PromotionChoice<M> {
    /// A committed write could exist only on members that have not been heard from.
    Wait,
    /// No member that can lead can get all records that may be committed.
    NoCandidate,
    /// On some shard, `source` has records that `candidate` should get before it is promoted.
    CatchUp {
        candidate: M,
        source: M,
    },
    Promote(M),
}

/// Returns whether `lengths` has a record on some shard that `other` lacks.
pub fn is_ahead(lengths: &[u64], other: &[u64]) -> bool {
    lengths.iter().zip(other).any(|(own, theirs)| own > theirs)
}

/// Chooses among the fenced members, which come in the order of preference. A candidate needs all
/// records of some `quorum` of them. It also gets those of the others, unless that `has_failed`.
pub fn choose<M: Copy>(
    fenced: &[FencedLog<M>],
    quorum: usize,
    has_failed: impl Fn(M, M) -> bool,
) -> PromotionChoice<M> {
    if fenced.len() < quorum {
        return PromotionChoice::Wait;
    }
    for log in fenced.iter().filter(|log| log.can_lead) {
        let candidate = log.member;
        let ahead = Vec::from_iter(
            fenced
                .iter()
                .filter(|other| is_ahead(&other.lengths, &log.lengths)),
        );
        if let Some(source) = ahead
            .iter()
            .find(|other| other.can_supply && !has_failed(candidate, other.member))
        {
            return PromotionChoice::CatchUp {
                candidate,
                source: source.member,
            };
        }
        if fenced.len() - ahead.len() >= quorum {
            return PromotionChoice::Promote(candidate);
        }
    }
    PromotionChoice::NoCandidate
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the lengths of the logs of the member that is promoted in the end.
    fn fail_over(mut logs: Vec<FencedLog<usize>>, quorum: usize) -> Option<Vec<u64>> {
        loop {
            match choose(&logs, quorum, |_, _| false) {
                PromotionChoice::Wait | PromotionChoice::NoCandidate => return None,
                PromotionChoice::Promote(member) => return Some(logs.swap_remove(member).lengths),
                PromotionChoice::CatchUp { candidate, source } => {
                    let pairs = logs[candidate].lengths.iter().zip(&logs[source].lengths);
                    logs[candidate].lengths = pairs.map(|(own, theirs)| *own.max(theirs)).collect();
                }
            }
        }
    }

    /// Runs random failovers. Returns how many have lost a record that was on `copies` members, and
    /// how many have promoted a member without any loss.
    fn outcomes(quorum: fn(usize, usize) -> usize) -> (usize, usize) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut lossy = 0;
        let mut clean = 0;
        for _ in 0..20_000 {
            let members = rng.usize(2..=5);
            let copies = rng.usize(2..=members);
            let logs = Vec::from_iter((0..members).map(|_| [(); 3].map(|()| rng.u64(..6))));
            let committed = |shard: usize| {
                let mut lengths = Vec::from_iter(logs.iter().map(|log| log[shard]));
                lengths.sort_unstable();
                lengths[members - copies]
            };
            let answering = Vec::from_iter(logs.iter().filter(|_| rng.u8(..4) > 0));
            let fenced = answering
                .iter()
                .enumerate()
                .map(|(member, lengths)| FencedLog {
                    member,
                    lengths: lengths.to_vec(),
                    can_supply: rng.u8(..8) > 0,
                    can_lead: rng.u8(..8) > 0,
                });
            match fail_over(fenced.collect(), quorum(members, copies)) {
                Some(new) if (0..3).any(|shard| new[shard] < committed(shard)) => lossy += 1,
                Some(_) => clean += 1,
                None => {}
            }
        }
        (lossy, clean)
    }

    #[test]
    fn the_promoted_member_has_every_committed_record_and_no_smaller_quorum_would_do() {
        assert!(matches!(
            outcomes(|members, copies| members - copies + 1),
            (0, 10_000..)
        ));
        let (lossy, _) = outcomes(|members, copies| (members - copies).max(1));
        assert!(lossy > 0);
    }
}
