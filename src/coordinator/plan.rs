//! The moves that even out the groups' numbers of slots.

use std::cmp::Reverse;

use super::cluster::Step;
use crate::cluster::{ClusterMap, MapGroup};
use crate::routing::{SLOT_COUNT, SlotRange};

/// No slot moves twice, and no group both gives and takes. Those in `emptied` end up with none, and
/// there must be another.
pub fn rebalance(map: &ClusterMap, emptied: &[&str]) -> Vec<Step> {
    let mut groups = Vec::from_iter(&map.groups);
    let is_emptied = |group: &MapGroup| emptied.contains(&&*group.name);
    groups.sort_by_key(|group| (is_emptied(group), Reverse(group.slot_count())));
    let staying = groups.iter().filter(|group| !is_emptied(group)).count();
    let (mut offers, mut wants) = (Vec::new(), Vec::new());
    for (rank, group) in groups.into_iter().enumerate() {
        // Those that have the most keep the odd ones.
        let share = (usize::from(SLOT_COUNT) + staying - 1).saturating_sub(rank) / staying;
        let share = if is_emptied(group) { 0 } else { share };
        let mut counts = Vec::from_iter(group.shards.iter().map(|runs| count(runs)));
        spread(&mut counts, share);
        for (shard, (runs, due)) in group.shards.iter().zip(counts).enumerate() {
            offers.extend(after_the_first(due, runs).map(|slots| (&group.name, slots)));
            wants.extend((due > count(runs)).then(|| (&group.name, shard, due - count(runs))));
        }
    }
    let mut steps = Vec::new();
    for (to, shard, mut wanted) in wants {
        while wanted > 0 {
            let (from, offer) = offers.pop().expect("the shares add up");
            let first = offer.last + 1 - wanted.min(offer.len()) as u16;
            let slots = SlotRange { first, ..offer };
            offers.extend(offer.without(slots)[0].map(|rest| (from, rest)));
            wanted -= slots.len();
            steps.push(Step {
                slots,
                from: from.clone(),
                to: to.clone(),
                shard,
            });
        }
    }
    steps
}

fn count(runs: &[SlotRange]) -> usize {
    runs.iter().map(|slots| slots.len()).sum()
}

/// Takes from the fullest shards, or adds to the emptiest, until they have `total` together.
fn spread(counts: &mut [usize], total: usize) {
    let had = counts.iter().sum();
    for _ in total..had {
        *counts.iter_mut().max().expect("there is a shard") -= 1;
    }
    for _ in had..total {
        *counts.iter_mut().min().expect("there is a shard") += 1;
    }
}

fn after_the_first(mut kept: usize, runs: &[SlotRange]) -> impl Iterator<Item = SlotRange> {
    runs.iter().filter_map(move |run| {
        let first = run.first + kept.min(run.len()) as u16;
        kept = kept.saturating_sub(run.len());
        (first <= run.last).then_some(SlotRange { first, ..*run })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::MigrationSide;

    fn add_group(map: &mut ClusterMap, shards: usize, slots: &[String]) {
        let name = format!("g{}", map.groups.len());
        let address = format!("{name}:1").parse().unwrap();
        (map.groups).push(MapGroup::new(&name, address, shards, slots).unwrap());
    }

    /// Gives the number of slots that have moved.
    fn carry_out(map: &mut ClusterMap, steps: Vec<Step>) -> usize {
        for Step {
            slots,
            from,
            to,
            shard,
        } in steps.clone()
        {
            let (first, last) = (map.owner(slots.first), map.owner(slots.last));
            assert!(first == last && first.0.name == from && from != to);
            map.assign(
                slots,
                &MigrationSide {
                    group: to,
                    shard,
                    replicas: 0,
                },
            );
        }
        assert_eq!(map.check(), Ok(()));
        steps.iter().map(|step| step.slots.len()).sum()
    }

    #[test]
    fn each_new_group_gets_its_share_and_no_more_than_that_moves() {
        let (mut map, mut rng) = (ClusterMap::default(), fastrand::Rng::with_seed(1));
        add_group(&mut map, 2, &["0-16383".into()]);
        for groups in 2..=30 {
            add_group(&mut map, rng.usize(1..=4), &[]);
            let steps = rebalance(&map, &[]);
            assert_eq!(carry_out(&mut map, steps), 16384 / groups);
            let counts = Vec::from_iter(map.groups.iter().map(MapGroup::slot_count));
            assert!(counts.iter().all(|count| count - 16384 / groups <= 1));
            let shards = &map.groups[groups - 1].shards;
            assert!(
                shards
                    .iter()
                    .all(|it| count(it).abs_diff(count(&shards[0])) <= 1)
            );
            assert_eq!(rebalance(&map, &[]), []);
        }
        let (steps, had) = (
            rebalance(&map, &["g0", "g7"]),
            [0, 7].map(|it| map.groups[it].slot_count()),
        );
        assert_eq!(carry_out(&mut map, steps), had[0] + had[1]);
        assert_eq!([0, 7].map(|it| map.groups[it].slot_count()), [0, 0]);
    }
}
