//! `wal-tools repair` mends a damaged data directory or backup from its own intact parts and from another
//! copy. A repair is planned first, which changes nothing, and then applied.

mod backup;
mod plan;
mod planned;
mod rebuild_manifest;
mod report;
mod rewrite;

use std::path::Path;

use ruvio::log::layout::MANIFEST;

pub use self::backup::RepairMode;
use self::plan::{ShardPlan, copies};
pub use self::planned::Repair;
use self::rebuild_manifest::rebuild_manifest;
pub use self::report::RepairReport;
use self::report::ShardRepair;
use crate::damage::Damage;
use crate::error::{Error, Result};
use crate::history::{Catalog, StoredHistory};
use crate::tools::Tools;

impl Tools {
    /// Locks the directory and plans its repair, with `other` as a second copy. This changes no
    /// data.
    pub fn plan_repair(&self, root: &Path, other: Option<&Path>) -> Result<Repair<'_>> {
        let lock = self.lock_data(root, "repair")?;
        let other = other
            .map(|other| StoredHistory::open_path_or_url(self, other))
            .transpose()?;
        let mut report = RepairReport::default();
        let (mut own, has_torn_tail) = match StoredHistory::open(self, root) {
            Ok(own) => {
                let verified = self.verify_history(&own, true)?;
                report.damage = verified.damage;
                (own, !verified.torn_tails.is_empty())
            }
            Err(Error::Storage(error)) => {
                report.damage.push(Damage::of(error)?);
                report.rebuilds_manifest = true;
                let manifest = rebuild_manifest(self, root, other.as_ref())?;
                let storage_dir = self.storage_dir(root, MANIFEST, manifest.identity);
                let catalog = Catalog::for_data_dir(manifest, 0);
                (StoredHistory::new(self, storage_dir, catalog, false), false)
            }
            Err(error) => return Err(error),
        };
        if let Some(other) = &other
            && (other.shards() != own.shards() || copies(&own, Some(other), 0).len() == 1)
        {
            let reason = format!("holds another history than {}", root.display());
            return Err(Error::refusing(other.root(), reason));
        }
        // The files are held open because the lost ops are listed from them after the repair has
        // moved them.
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
                let plan =
                    ShardPlan::make(&copies(&own, other.as_ref(), shard), &report.damage, true)?;
                report
                    .shards
                    .push(ShardRepair::of(own.newest(), shard, &plan));
                plans.push(plan);
            }
        }
        if report.damage.is_empty()
            && report
                .shards
                .iter()
                .all(|shard| shard.records_from_other == 0)
        {
            report.shards.clear();
            plans.clear();
        }
        report.is_lossless = report.shards.iter().all(ShardRepair::is_lossless);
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
