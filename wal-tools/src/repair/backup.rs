//! A backup is mended from its own files and from a server or another copy. The log of each damaged
//! chain is written anew, and one new catalog then switches to it.

use std::path::Path;

use ruvio::log::FileKind;

use super::plan::{ShardPlan, other_copies};
use super::report::{RepairReport, ShardRepair};
use super::rewrite::write_shard;
use crate::backup::Destination;
use crate::damage::Damage;
use crate::error::{Error, Result};
use crate::history::StoredHistory;
use crate::record_range::RecordRange;
use crate::tools::Tools;

/// How far a repair may go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum RepairMode {
    /// The repair is only planned.
    Plan,
    /// The repair is applied if it loses nothing.
    Lossless,
    /// The repair is applied whatever it loses, and the backup's gaps are accepted.
    AcceptLoss,
}

impl Tools {
    /// Repairs the backup at `root` as far as `mode` allows, with `other` as a second copy.
    pub fn repair_backup(
        &self,
        root: &Path,
        other: Option<&Path>,
        mode: RepairMode,
    ) -> Result<RepairReport> {
        let lock = self.lock(root)?;
        let other = other
            .map(|other| StoredHistory::open_path_or_url(self, other))
            .transpose()?;
        let own = StoredHistory::open_for_repair(self, root)?;
        if let Some(other) = &other
            && (other.catalog.identity, other.shards()) != (own.catalog.identity, own.shards())
        {
            let reason = format!("holds another history than {}", root.display());
            return Err(Error::refusing(other.root(), reason));
        }
        let mut report = RepairReport {
            damage: self.verify_history(&own, true)?.damage,
            rebuilds_catalog: own.catalog_fault.is_some(),
            gaps: RecordRange::gaps_in(&own.catalog),
            ..RepairReport::default()
        };
        let mut catalog = own.catalog.clone();
        // The other chains can help too, since they share records with the damaged one.
        let sources = Vec::from_iter(other.iter().chain([&own]));
        let mut plans = Vec::new();
        for (index, chain) in own.chains().iter().enumerate() {
            for shard in own.shards() {
                let log = own.log(chain, shard);
                let is_in = |damage: &Damage, (kind, id): (FileKind, u64)| {
                    Path::new(&damage.file) == log.path(kind, id)
                };
                if log
                    .files
                    .files()
                    .any(|file| report.damage.iter().any(|it| is_in(it, file)))
                {
                    let mut copies = vec![(log, u64::MAX)];
                    copies.extend(sources.iter().flat_map(|it| other_copies(chain, it, shard)));
                    let plan = ShardPlan::make(&copies, &report.damage, false)?;
                    report.shards.push(ShardRepair::of(chain, shard, &plan));
                    plans.push((index, shard, copies, plan));
                }
            }
        }
        report.is_lossless = report.shards.iter().all(ShardRepair::is_lossless);
        let needed = if report.is_lossless {
            RepairMode::Lossless
        } else {
            RepairMode::AcceptLoss
        };
        let has_work =
            !report.damage.is_empty() || mode == RepairMode::AcceptLoss && !report.gaps.is_empty();
        if !has_work || mode < needed {
            return Ok(report);
        }

        let mut destination =
            Destination::new(self, root, lock, catalog.clone(), own.shards().len())?;
        for (index, shard, copies, plan) in plans {
            let chain = &mut catalog.chains[index];
            let generation = chain.manifest.generation();
            chain.manifest.shards[shard] =
                write_shard(self, &destination.storage_dir, &copies, &plan, generation)?;
            if std::mem::replace(&mut chain.ends[shard], plan.run.end).point != plan.run.end.point {
                chain.seen_until_micros = 0;
                chain.seen_earlier.clear();
            }
        }
        if mode == RepairMode::AcceptLoss {
            catalog
                .chains
                .iter_mut()
                .for_each(|chain| chain.gaps.clear());
        }
        destination.replace_catalogs(&catalog)?;
        report.is_applied = true;
        report.accepts_gaps = mode == RepairMode::AcceptLoss;
        Ok(report)
    }
}
