//! A repair reports what it would do, or has done.

use serde::Serialize;

use super::plan::ShardPlan;
use crate::damage::Damage;
use crate::history::{LogChain, RecoveryPoint};
use crate::record_range::RecordRange;
use crate::salvage::MissingRecords;

/// The report describes a repair's plan, and its result once the repair is applied.
#[derive(Debug, Default, Serialize)]
pub struct RepairReport {
    pub damage: Vec<Damage>,
    pub rebuilds_manifest: bool,
    pub rebuilds_catalog: bool,
    /// The records that a backup never got, and whether this repair has accepted their lack.
    pub gaps: Vec<RecordRange>,
    pub accepts_gaps: bool,
    /// The list is empty if no log needs to be written anew.
    pub shards: Vec<ShardRepair>,
    pub is_lossless: bool,
    pub is_applied: bool,
    /// The directory that holds the old files, once the repair is applied.
    pub set_aside: Option<String>,
    /// The new generation, once the repair is applied and if records were lost.
    pub new_generation: Option<u64>,
}

/// This part of the report says what one shard keeps and loses.
#[derive(Debug, Serialize)]
pub struct ShardRepair {
    pub shard: usize,
    /// The last record that stays.
    pub last: RecoveryPoint,
    pub records_from_other: u64,
    pub snapshot_from_other: bool,
    /// The writes that are undone.
    pub lost: Option<RecordRange>,
    /// The lost records that cannot be read, and so cannot be listed.
    pub unreadable: Vec<RecordRange>,
    /// Records whose effect stays, in a snapshot, but which leave the log.
    pub lost_history: Option<RecordRange>,
}

impl RepairReport {
    /// Returns whether nothing is left to repair.
    pub fn is_sound(&self) -> bool {
        (self.is_applied || self.damage.is_empty() && self.shards.is_empty())
            && (self.accepts_gaps || self.gaps.is_empty())
    }
}

impl ShardRepair {
    pub(super) fn is_lossless(&self) -> bool {
        self.lost.is_none() && self.lost_history.is_none()
    }

    pub(super) fn of(chain: &LogChain, shard: usize, plan: &ShardPlan) -> Self {
        let range = |first, last| RecordRange::of(chain, shard, MissingRecords { first, last });
        let start = plan.run.start.point;
        let end = plan.run.end.point;
        let borrowed = plan.run.parts.iter().filter(|part| part.source > 0);
        let last_readable = plan.readable.last().map(|run| run.end.point.sequence);
        let lost = plan.missing.last().map(|records| {
            let last = records
                .last
                .map(|last| last.max(last_readable.unwrap_or(0)));
            range(end.sequence + 1, last)
        });
        let retained_after = chain.manifest.shards[shard].retained_after;
        Self {
            shard,
            last: chain.recovery_point(shard, plan.run.end),
            records_from_other: borrowed
                .map(|part| part.last - part.after.point.sequence)
                .sum(),
            snapshot_from_other: plan.base.source > 0 && plan.base.snapshot.is_some(),
            lost,
            unreadable: plan
                .missing
                .iter()
                .map(|records| range(records.first, records.last))
                .collect(),
            lost_history: (start.sequence > retained_after)
                .then(|| range(retained_after + 1, Some(start.sequence))),
        }
    }
}
