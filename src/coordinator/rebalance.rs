//! The rebalance planner is the pure function that lists the migrations which even out the groups'
//! numbers of slots.

use std::cmp::Reverse;

use super::cluster_state::PlannedMigration;
use crate::cluster::{ClusterMap, MapGroup};
use crate::routing::{SLOT_COUNT, SlotRange};

/// Plans a rebalance in which no slot migrates twice, and no group both gives and takes slots. The
/// groups in `emptied` end up without slots, so the map must have at least one other group.
pub fn plan_rebalance(map: &ClusterMap, emptied: &[&str]) -> Vec<PlannedMigration> {
    let mut groups = Vec::from_iter(&map.groups);
    let is_emptied = |group: &MapGroup| emptied.contains(&&*group.name);
    groups.sort_by_key(|group| (is_emptied(group), Reverse(group.slot_count())));
    let staying = groups.iter().filter(|group| !is_emptied(group)).count();
    let mut surpluses = Vec::new();
    let mut deficits = Vec::new();
    for (rank, group) in groups.into_iter().enumerate() {
        let share = if is_emptied(group) {
            0
        } else {
            // If the slots do not divide evenly, the groups that have the most keep one more.
            (usize::from(SLOT_COUNT) + staying - 1).saturating_sub(rank) / staying
        };
        let mut quotas = Vec::from_iter(group.shards.iter().map(|runs| slot_count(runs)));
        adjust_to_total(&mut quotas, share);
        for (shard, (runs, quota)) in group.shards.iter().zip(quotas).enumerate() {
            surpluses.extend(skip_slots(quota, runs).map(|slots| (&group.name, slots)));
            if quota > slot_count(runs) {
                deficits.push((&group.name, shard, quota - slot_count(runs)));
            }
        }
    }
    let mut planned = Vec::new();
    for (target_group, target_shard, mut missing) in deficits {
        while missing > 0 {
            let (source_group, surplus) = surpluses.pop().expect("the shares add up");
            let first = surplus.last + 1 - missing.min(surplus.len()) as u16;
            let slots = SlotRange { first, ..surplus };
            if let [Some(rest), _] = surplus.without(slots) {
                surpluses.push((source_group, rest));
            }
            missing -= slots.len();
            planned.push(PlannedMigration {
                slots,
                source_group: source_group.clone(),
                target_group: target_group.clone(),
                target_shard,
            });
        }
    }
    planned
}

fn slot_count(runs: &[SlotRange]) -> usize {
    runs.iter().map(|slots| slots.len()).sum()
}

/// Lowers the highest counts, or raises the lowest, until the counts add up to `total`.
fn adjust_to_total(counts: &mut [usize], total: usize) {
    let old_total = counts.iter().sum();
    for _ in total..old_total {
        *counts.iter_mut().max().expect("a group has a shard") -= 1;
    }
    for _ in old_total..total {
        *counts.iter_mut().min().expect("a group has a shard") += 1;
    }
}

/// Returns what is left of `runs` without their first `skipped` slots.
fn skip_slots(mut skipped: usize, runs: &[SlotRange]) -> impl Iterator<Item = SlotRange> {
    runs.iter().filter_map(move |run| {
        let first = run.first + skipped.min(run.len()) as u16;
        skipped = skipped.saturating_sub(run.len());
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
        map.groups
            .push(MapGroup::new(&name, address, shards, slots).unwrap());
    }

    /// Applies the plan to the map, and returns how many slots have migrated.
    fn carry_out(map: &mut ClusterMap, plan: Vec<PlannedMigration>) -> usize {
        let mut migrated = 0;
        for migration in plan {
            let slots = migration.slots;
            let (owner, shard) = map.owner(slots.first);
            assert_eq!(map.owner(slots.last), (owner, shard));
            assert_eq!(owner.name, migration.source_group);
            assert_ne!(migration.source_group, migration.target_group);
            let target = MigrationSide {
                group: migration.target_group,
                shard: migration.target_shard,
                replicas: 0,
            };
            map.assign(slots, &target);
            migrated += slots.len();
        }
        assert_eq!(map.check(), Ok(()));
        migrated
    }

    #[test]
    fn each_new_group_gets_its_share_and_no_more_than_that_migrates() {
        let mut map = ClusterMap::default();
        let mut rng = fastrand::Rng::with_seed(1);
        add_group(&mut map, 2, &["0-16383".into()]);
        for groups in 2..=30 {
            add_group(&mut map, rng.usize(1..=4), &[]);
            let plan = plan_rebalance(&map, &[]);
            assert_eq!(carry_out(&mut map, plan), 16384 / groups);
            let counts = Vec::from_iter(map.groups.iter().map(MapGroup::slot_count));
            assert!(counts.iter().all(|count| count - 16384 / groups <= 1));
            let shards = &map.groups[groups - 1].shards;
            for runs in shards {
                assert!(slot_count(runs).abs_diff(slot_count(&shards[0])) <= 1);
            }
            assert_eq!(plan_rebalance(&map, &[]), []);
        }
        let plan = plan_rebalance(&map, &["g0", "g7"]);
        let before = [0, 7].map(|index| map.groups[index].slot_count());
        assert_eq!(carry_out(&mut map, plan), before[0] + before[1]);
        assert_eq!([0, 7].map(|index| map.groups[index].slot_count()), [0, 0]);
    }
}
