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
    /// The list is empty if there is nothing to repair.
    pub shards: Vec<ShardRepair>,
    pub is_lossless: bool,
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

impl ShardRepair {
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
