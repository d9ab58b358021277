//! Mends a damaged data directory, from its own intact parts and from another copy.

mod plan;
mod relist;
mod report;
mod rewrite;
mod trace;

use std::path::Path;

use plan::{ShardPlan, copies};
use report::ShardRepair;
pub use report::{RecordRange, RepairReport};
pub use trace::unreadable_records;

use super::catalog::Catalog;
use super::stored::Stored;
use super::{Damage, Error, Event, Place, Result, Time, Tools};
use ruvio::log::layout::MANIFEST;
use ruvio::log::metadata::FORMAT_VERSION;
use ruvio::log::{LockedDir, VisitResult};
use ruvio::record::{self, Record};

/// A plan, for a directory that stays locked.
pub struct Repair<'t> {
    tools: &'t Tools,
    lock: Box<dyn LockedDir>,
    own: Stored,
    other: Option<Stored>,
    plans: Vec<ShardPlan>,
    pub report: RepairReport,
}

impl Tools {
    /// Changes nothing.
    pub fn plan_repair(&self, root: &Path, other: Option<&Path>) -> Result<Repair<'_>> {
        let lock = self.lock_data(root, "repair")?;
        let other = other.map(|other| Stored::open(self, other)).transpose()?;
        let mut report = RepairReport::default();
        let (mut own, has_torn_tail) = match Stored::open(self, root) {
            Ok(own) => {
                let verified = self.verify_stored(&own, true)?;
                report.damage = verified.damage;
                (own, !verified.torn_tails.is_empty())
            }
            Err(Error::Storage(error)) => {
                report.damage.push(Damage::of(error)?);
                report.rebuilds_manifest = true;
                let manifest = relist::relist(self, root, other.as_ref())?;
                let relisted = Stored {
                    now: Time(self.clock.now_micros()),
                    storage_dir: self.storage_dir(root, MANIFEST, manifest.identity),
                    catalog: Catalog::of_data(manifest, 0),
                    is_backup: false,
                    format_version: FORMAT_VERSION,
                };
                (relisted, false)
            }
            Err(error) => return Err(error),
        };
        if let Some(other) = &other
            && (other.shards() != own.shards() || copies(&own, Some(other), 0).len() == 1)
        {
            let reason = format!("holds another history than {}", root.display());
            return Err(Error::refusing(other.root(), reason));
        }
        // The lost ops are listed from these, after the repair has moved them.
        for shard in own.shards() {
            let files = own.storage_dir.list(shard)?.into_iter().rev();
            for (kind, id) in files.take(self.open_files_max) {
                own.storage_dir.pin(own.storage_dir.path(shard, kind, id))?;
            }
        }

        let mut plans = Vec::new();
        // Damage to the very last write looks like a torn tail, but the other copy may have it.
        if !report.damage.is_empty() || (has_torn_tail && other.is_some()) {
            for shard in own.shards() {
                let plan = ShardPlan::make(&copies(&own, other.as_ref(), shard), &report.damage)?;
                (report.shards).push(ShardRepair::of(own.newest(), shard, &plan));
                plans.push(plan);
            }
        }
        if report.damage.is_empty() && (report.shards.iter()).all(|one| one.records_from_other == 0)
        {
            report.shards.clear();
            plans.clear();
        }
        let is_lossless = |one: &ShardRepair| one.lost.is_none() && one.lost_history.is_none();
        report.is_lossless = report.shards.iter().all(is_lossless);
        Ok(Repair {
            tools: self,
            lock,
            own,
            other,
            plans,
            report,
        })
    }
}

impl Repair<'_> {
    pub fn is_needed(&self) -> bool {
        !self.plans.is_empty()
    }

    /// Shows the ops that are lost, as far as they can be read.
    pub fn lost_ops(&self, mut show: impl FnMut(&Event) -> std::io::Result<()>) -> Result {
        for (shard, plan) in self.plans.iter().enumerate() {
            let logs = copies(&self.own, self.other.as_ref(), shard);
            let mut visit = |record: Record| -> VisitResult<Error> {
                let place = Place {
                    cursor: self.own.newest().cursor(shard, record.sequence),
                    time: Time(record.time_micros),
                };
                for op in record::ops(record.ops) {
                    match op.and_then(|op| op.decode()) {
                        Ok(op) => show(&Event::new(place, &op)).map_err(Error::Output)?,
                        Err(error) => return Ok(Err(error.to_string())),
                    }
                }
                Ok(Ok(()))
            };
            for step in plan.readable.iter().flat_map(|chain| &chain.steps) {
                step.visit(logs[step.supply].0, &mut visit)?;
            }
        }
        Ok(())
    }
}
