//! A cluster's map remembers what its committed migrations have left in each shard's log. A shard
//! can then tell that its log is too old for the map, as after a restore.
//!
//! The source and the target both log a migration before it commits, and ids only rise. So a log
//! holds a migration if its last id is no lower. That stays true because a shard whose log is behind
//! takes part in no further migration.
//!
//! These types are stored and sent as JSON, so the names that serde uses must not change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::routing::SlotRange;

/// The slot history lists the shards of each group, up to the last one that has taken part in a
/// committed migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotHistory(BTreeMap<String, Vec<ShardHistory>>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ShardHistory {
    /// The last committed migration to or from the shard.
    last_id: u64,
    /// How the shard has got those of its present slots that have ever migrated, oldest first.
    arrivals: Vec<Arrival>,
    /// Whether an operator has accepted the loss of the keys that the shard lacks just now.
    is_loss_accepted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Arrival {
    id: u64,
    slots: SlotRange,
    /// When the migration was committed, in the format of RFC 3339.
    time: String,
}

/// These are slots that the map gives to a shard whose log does not hold their keys.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingSlots {
    pub slots: SlotRange,
    /// The migration that has brought the slots, or else the last one in the shard's log.
    pub id: u64,
    /// When that migration was committed. This is `None` if the map does not list it, and the log
    /// says that the slots have left.
    pub time: Option<String>,
}

impl MissingSlots {
    /// Says what is missing from `group`, and what an operator can do.
    pub fn describe(&self, group: &str) -> String {
        let Self { slots, id, time } = self;
        let (cause, moment) = match time {
            Some(time) => (
                format!("is from before migration {id} brought them"),
                &**time,
            ),
            None => (
                format!("has given them away by migration {id}"),
                "their last migration",
            ),
        };
        format!(
            "slots {slots} have no keys because the data of the group {group} {cause}. Restore a \
             backup of {group} that was taken after {moment} or accept the loss with COORDINATOR \
             ACCEPTLOSS {group}"
        )
    }
}

impl SlotHistory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, group: &str, shard: usize) -> Option<&ShardHistory> {
        self.0.get(group)?.get(shard)
    }

    fn entry(&mut self, group: &str, shard: usize) -> &mut ShardHistory {
        let shards = self.0.entry(group.into()).or_default();
        shards.resize_with(shards.len().max(shard + 1), ShardHistory::default);
        &mut shards[shard]
    }

    /// Records that migration `id` has taken `slots` from a shard.
    pub fn record_departure(&mut self, group: &str, shard: usize, id: u64, slots: SlotRange) {
        let history = self.entry(group, shard);
        history.last_id = id;
        let rest = history.arrivals.iter().flat_map(|old| {
            let parts = old.slots.without(slots).into_iter().flatten();
            parts.map(|slots| Arrival {
                slots,
                ..old.clone()
            })
        });
        history.arrivals = rest.collect();
    }

    /// Records that migration `id` has brought `slots` to a shard at `time`.
    pub fn record_arrival(
        &mut self,
        group: &str,
        shard: usize,
        id: u64,
        slots: SlotRange,
        time: &str,
    ) {
        let history = self.entry(group, shard);
        history.last_id = id;
        let time = time.into();
        history.arrivals.push(Arrival { id, slots, time });
    }

    /// Lets a shard serve as empty the slots whose keys it lacks.
    pub fn accept_loss(&mut self, group: &str, shard: usize) {
        self.entry(group, shard).is_loss_accepted = true;
    }

    /// Ends an acceptance that the group has acted on, so that it does not cover a later restore.
    pub fn end_acceptance(&mut self, group: &str) {
        for history in self.0.get_mut(group).into_iter().flatten() {
            history.is_loss_accepted = false;
        }
    }

    pub fn is_loss_accepted(&self, group: &str, shard: usize) -> bool {
        let history = self.get(group, shard);
        history.is_some_and(|history| history.is_loss_accepted)
    }

    /// Forgets the groups that have left the cluster.
    pub fn retain_groups(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    /// Returns the last committed migration to or from a shard, or 0 if there has been none.
    pub fn last_id(&self, group: &str, shard: usize) -> u64 {
        self.get(group, shard).map_or(0, |history| history.last_id)
    }

    /// Returns the slots that have come to a shard after migration `logged_id`, newest first.
    pub fn arrivals_after(&self, group: &str, shard: usize, logged_id: u64) -> Vec<MissingSlots> {
        let history = self.get(group, shard);
        let arrivals = history.into_iter().flat_map(|history| &history.arrivals);
        let missing = |arrival: &Arrival| MissingSlots {
            slots: arrival.slots,
            id: arrival.id,
            time: Some(arrival.time.clone()),
        };
        let later = arrivals.rev().take_while(|arrival| arrival.id > logged_id);
        later.map(missing).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_misses_only_the_later_arrivals_that_have_not_left_again() {
        let mut history = SlotHistory::default();
        history.record_arrival("b", 1, 1, "0-99".parse().unwrap(), "noon");
        history.record_departure("b", 1, 2, "10-19".parse().unwrap());
        history.record_arrival("b", 1, 5, "15-19".parse().unwrap(), "night");
        let json = serde_json::to_string(&history).unwrap();
        let history: SlotHistory = serde_json::from_str(&json).unwrap();
        let missing = |shard, logged_id| {
            let missing = history.arrivals_after("b", shard, logged_id);
            Vec::from_iter(missing.iter().map(|it| format!("{}:{}", it.id, it.slots)))
        };
        assert_eq!(missing(1, 0), ["5:15-19", "1:20-99", "1:0-9"]);
        assert_eq!(missing(1, 4), ["5:15-19"]);
        assert!(missing(1, 5).is_empty() && missing(0, 0).is_empty());
        assert_eq!(history.last_id("b", 1), 5);
    }
}
