//! The promotion rule is the pure function that decides which member a failover promotes.

/// This is what the promotion rule says to do next. `M` identifies a member.
#[derive(Debug, PartialEq)]
pub enum PromotionChoice<M> {
    /// A confirmed write could exist only on members that have not been heard from.
    Wait,
    /// On some shard, `source` has records that `candidate` must get before it is promoted.
    CatchUp {
        candidate: M,
        source: M,
    },
    Promote(M),
}

/// Returns how many members a failover must hear from. A write that `replicas` replicas have
/// confirmed is on `replicas + 1` members, so every quorum includes a member that has the write.
pub fn quorum(members: usize, replicas: usize) -> usize {
    members.saturating_sub(replicas).max(1)
}

/// Chooses among the fenced members, each of which comes with the length of each shard's log. All
/// logs of a shard are prefixes of the same log, so the longest holds everything that any holds.
pub fn choose<M: Copy>(fenced: &[(M, &[u64])], quorum: usize) -> PromotionChoice<M> {
    let total = |(_, lengths): &&(M, &[u64])| lengths.iter().sum::<u64>();
    // Of members with equal totals, the first wins.
    let best = fenced.iter().rev().max_by_key(total);
    let Some(&(candidate, own)) = best.filter(|_| fenced.len() >= quorum) else {
        return PromotionChoice::Wait;
    };
    let is_ahead = |lengths: &[u64]| lengths.iter().zip(own).any(|(theirs, own)| theirs > own);
    match fenced.iter().find(|(_, lengths)| is_ahead(lengths)) {
        Some(&(source, _)) => PromotionChoice::CatchUp { candidate, source },
        None => PromotionChoice::Promote(candidate),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the lengths of the logs of the member that is promoted in the end.
    fn fail_over(mut logs: Vec<[u64; 3]>, quorum: usize) -> Option<[u64; 3]> {
        loop {
            let fenced = Vec::from_iter(logs.iter().map(|lengths| &lengths[..]).enumerate());
            match choose(&fenced, quorum) {
                PromotionChoice::Wait => return None,
                PromotionChoice::Promote(member) => return Some(logs[member]),
                PromotionChoice::CatchUp { candidate, source } => {
                    logs[candidate] = std::array::from_fn(|shard| {
                        logs[candidate][shard].max(logs[source][shard])
                    });
                }
            }
        }
    }

    /// Runs random failovers. Returns how many have lost a record that was on `replicas + 1`
    /// members, and how many have promoted a member without any loss.
    fn outcomes(quorum: fn(usize, usize) -> usize) -> (usize, usize) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut lossy = 0;
        let mut clean = 0;
        for _ in 0..20_000 {
            let members = rng.usize(2..=5);
            let replicas = rng.usize(1..members);
            let logs = Vec::from_iter((0..members).map(|_| [(); 3].map(|()| rng.u64(..6))));
            let confirmed = |shard: usize| {
                let mut lengths = Vec::from_iter(logs.iter().map(|log| log[shard]));
                lengths.sort_unstable();
                lengths[members - 1 - replicas]
            };
            let fenced = logs.iter().copied().filter(|_| rng.u8(..4) > 0).collect();
            match fail_over(fenced, quorum(members, replicas)) {
                Some(new) if (0..3).any(|shard| new[shard] < confirmed(shard)) => lossy += 1,
                Some(_) => clean += 1,
                None => {}
            }
        }
        (lossy, clean)
    }

    #[test]
    fn the_promoted_member_has_every_confirmed_record_and_no_smaller_quorum_would_do() {
        assert!(matches!(outcomes(quorum), (0, 10_000..)));
        let (lossy, _) = outcomes(|members, replicas| quorum(members, replicas + 1));
        assert!(lossy > 0);
    }
}
