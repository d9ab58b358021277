//! What a repair would do, or has done.

use std::fmt;

use serde::Serialize;

use super::plan::ShardPlan;
use super::trace::Hole;
use crate::catalog::Span;
use crate::{Cursor, Damage, Place};

#[derive(Debug, Default, Serialize)]
pub struct RepairReport {
    pub damage: Vec<Damage>,
    pub rebuilds_manifest: bool,
    /// Empty if there is nothing to repair.
    pub shards: Vec<ShardRepair>,
    pub is_lossless: bool,
    /// Once it is done, the directory that has the old files.
    pub set_aside: Option<String>,
    /// Once it is done, and if records were lost.
    pub new_generation: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct ShardRepair {
    pub shard: usize,
    /// The last record that stays.
    pub last: Place,
    pub records_from_other: u64,
    pub snapshot_from_other: bool,
    /// The writes that are undone.
    pub lost: Option<RecordRange>,
    /// Those of them that cannot be listed.
    pub unreadable: Vec<RecordRange>,
    /// Records whose effect stays, in a snapshot, but which leave the log.
    pub lost_history: Option<RecordRange>,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RecordRange {
    pub first: Cursor,
    /// `None` if nothing says where the records end, or whether there are any.
    pub last: Option<Cursor>,
}

impl RecordRange {
    pub(crate) fn of(span: &Span, shard: usize, hole: Hole) -> Self {
        Self {
            first: span.cursor(shard, hole.first),
            last: hole.last.map(|last| span.cursor(shard, last)),
        }
    }
}

impl fmt::Display for RecordRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let first = self.first;
        match self.last {
            Some(last) if last == first => write!(out, "record {first}"),
            Some(last) => {
                let count = last.sequence - first.sequence + 1;
                write!(out, "the {count} records from {first} to {last}")
            }
            None => write!(out, "the records from {first} on, if there were any"),
        }
    }
}

impl ShardRepair {
    pub(super) fn of(span: &Span, shard: usize, plan: &ShardPlan) -> Self {
        let range = |first, last| RecordRange::of(span, shard, Hole { first, last });
        let (start, end) = (plan.chain.start.point, plan.chain.end.point);
        let borrowed = plan.chain.steps.iter().filter(|step| step.supply > 0);
        let last_readable = plan.readable.last().map(|chain| chain.end.point.sequence);
        let lost = plan.holes.last().map(|hole| {
            let last = hole.last.map(|last| last.max(last_readable.unwrap_or(0)));
            range(end.sequence + 1, last)
        });
        let retained_after = span.manifest.shards[shard].retained_after;
        Self {
            shard,
            last: span.place(shard, plan.chain.end),
            records_from_other: (borrowed.map(|step| step.last - step.after.point.sequence)).sum(),
            snapshot_from_other: plan.base.supply > 0 && plan.base.snapshot.is_some(),
            lost,
            unreadable: (plan.holes.iter().map(|hole| range(hole.first, hole.last))).collect(),
            lost_history: (start.sequence > retained_after)
                .then(|| range(retained_after + 1, Some(start.sequence))),
        }
    }
}
