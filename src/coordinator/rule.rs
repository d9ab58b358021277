//! Whom a failover promotes.

#[derive(Debug, PartialEq)]
pub enum Choice<M> {
    /// A confirmed write could be on those that have not been heard from, and nowhere else.
    Wait,
    /// The second has records on some shard that the first must have too.
    Fill(M, M),
    Promote(M),
}

/// A write that `replicas` have confirmed is on one more member than that, so any this many
/// members include one that has it.
pub fn quorum(members: usize, replicas: usize) -> usize {
    members.saturating_sub(replicas).max(1)
}

/// `heard` has the members that are fenced, each with the length of its logs. Those are all
/// beginnings of the same logs, so the longest has all that the others have.
pub fn choose<M: Copy>(heard: &[(M, &[u64])], quorum: usize) -> Choice<M> {
    let total = |(_, lengths): &&(M, &[u64])| lengths.iter().sum::<u64>();
    let best = heard.iter().rev().max_by_key(total);
    let Some(&(candidate, own)) = best.filter(|_| heard.len() >= quorum) else {
        return Choice::Wait;
    };
    let is_ahead = |lengths: &[u64]| lengths.iter().zip(own).any(|(theirs, own)| theirs > own);
    match heard.iter().find(|(_, lengths)| is_ahead(lengths)) {
        Some(&(source, _)) => Choice::Fill(candidate, source),
        None => Choice::Promote(candidate),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the logs of the member that is promoted in the end.
    fn fail_over(mut logs: Vec<[u64; 3]>, quorum: usize) -> Option<[u64; 3]> {
        loop {
            let heard = Vec::from_iter(logs.iter().map(|it| &it[..]).enumerate());
            match choose(&heard, quorum) {
                Choice::Wait => return None,
                Choice::Promote(member) => return Some(logs[member]),
                Choice::Fill(to, from) => {
                    logs[to] = std::array::from_fn(|shard| logs[to][shard].max(logs[from][shard]));
                }
            }
        }
    }

    /// How often a record that was on `replicas` + 1 members is lost, and how often all goes well.
    fn outcomes(quorum: fn(usize, usize) -> usize) -> (usize, usize) {
        let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(1), (0, 0));
        for _ in 0..20_000 {
            let members = rng.usize(2..=5);
            let replicas = rng.usize(1..members);
            let logs = Vec::from_iter((0..members).map(|_| [(); 3].map(|()| rng.u64(..6))));
            let confirmed = |shard: usize| {
                let mut lengths = Vec::from_iter(logs.iter().map(|log| log[shard]));
                lengths.sort_unstable();
                lengths[members - 1 - replicas]
            };
            let heard = logs.iter().copied().filter(|_| rng.u8(..4) > 0).collect();
            match fail_over(heard, quorum(members, replicas)) {
                Some(new) if (0..3).any(|shard| new[shard] < confirmed(shard)) => outcomes.0 += 1,
                Some(_) => outcomes.1 += 1,
                None => {}
            }
        }
        outcomes
    }

    #[test]
    fn the_promoted_member_has_every_confirmed_record_and_no_smaller_quorum_would_do() {
        assert!(matches!(outcomes(quorum), (0, 10_000..)));
        assert!(outcomes(|members, replicas| quorum(members, replicas + 1)).0 > 0);
    }
}
