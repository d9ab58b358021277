//! A planned repair can be examined before it is applied.

use ruvio::log::{LockedDir, VisitResult};
use ruvio::record::{self, Record};

use super::plan::{ShardPlan, copies};
use super::report::RepairReport;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::history::{RecoveryPoint, StoredHistory, Time};
use crate::tools::Tools;

/// A `Repair` is the plan for a directory, which stays locked as long as the plan exists.
pub struct Repair<'t> {
    pub(super) tools: &'t Tools,
    pub(super) lock: Box<dyn LockedDir>,
    pub(super) own: StoredHistory,
    pub(super) other: Option<StoredHistory>,
    pub(super) plans: Vec<ShardPlan>,
    pub report: RepairReport,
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
                let point = RecoveryPoint {
                    cursor: self.own.newest().cursor(shard, record.sequence),
                    time: Time(record.time_micros),
                };
                for op in record::ops(record.ops) {
                    match op.and_then(|op| op.decode()) {
                        Ok(op) => show(&Event::new(point, &op)).map_err(Error::Output)?,
                        Err(error) => return Ok(Err(error.to_string())),
                    }
                }
                Ok(Ok(()))
            };
            for part in plan.readable.iter().flat_map(|run| &run.parts) {
                part.visit(logs[part.source].0, &mut visit)?;
            }
        }
        Ok(())
    }
}
