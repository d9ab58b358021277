//! A repair is applied by writing new files first, and then replacing the manifest in one step.

use std::collections::HashSet;
use std::path::PathBuf;

use ruvio::log::layout::{MANIFEST, NEXT_MANIFEST};
use ruvio::log::{
    FileKind, LogCopy, Manifest, RestoreMark, SegmentLink, ShardFiles, StorageDir, StorageError,
    StoredShard, publish_manifest,
};
use ruvio::snapshot::SnapshotReader;

use super::plan::{ShardPlan, copies};
use super::planned::Repair;
use crate::damage::DamageList;
use crate::error::Result;
use crate::history::FileRef;
use crate::tools::Tools;

impl Repair<'_> {
    /// Applies the repair, unless that takes a loss which is not accepted. Returns whether the
    /// directory is sound afterwards. The old files stay in force until the manifest is replaced,
    /// so an interrupted repair can be run again.
    pub fn apply(&mut self, accepts_loss: bool) -> Result<bool> {
        let may_proceed = self.report.is_lossless || accepts_loss;
        if self.is_needed() && may_proceed {
            self.rewrite()?;
        }
        Ok(may_proceed)
    }

    fn rewrite(&mut self) -> Result {
        let root = self.own.root();
        let old = &self.own.newest().manifest;
        let storage_dir = self.tools.storage_dir(root, MANIFEST, old.identity);
        let mut manifest = old.clone();
        let is_lossy = self.report.shards.iter().any(|shard| shard.lost.is_some());
        if is_lossy {
            let others = self
                .other
                .iter()
                .map(|other| other.newest().manifest.generation());
            let named = self.plans.iter().map(|plan| plan.generation);
            let floor = others.chain(named).max().unwrap_or(0);
            let forks = self.plans.iter().map(|plan| plan.run.end.point.sequence);
            manifest.fork(forks.collect(), self.tools.clock.now_ms(), floor);
        }
        storage_dir.set_up(self.plans.len())?;
        let old_files = self.present_files(&storage_dir)?;

        let prepared = self
            .write_shards(&storage_dir, &mut manifest)
            .and_then(|()| self.set_aside(&storage_dir, &old_files));
        let set_aside = match prepared {
            Ok(set_aside) => set_aside,
            Err(error) => {
                match self.present_files(&storage_dir) {
                    Ok(present) => remove(&storage_dir, present.difference(&old_files)),
                    Err(error) => tracing::warn!("{error}"),
                }
                return Err(error);
            }
        };
        // A repaired replica has a newer generation, and must still not pass for a promoted one.
        if is_lossy {
            let generation = manifest.generation();
            RestoreMark { generation }.write(&storage_dir)?;
        }
        publish_manifest(&storage_dir, &*self.lock, NEXT_MANIFEST, &manifest)?;
        let mut replaced = old_files;
        for (shard, files) in manifest.shards.iter().enumerate() {
            for (kind, id) in files.files() {
                replaced.remove(&(shard, kind, id));
            }
        }
        remove(&storage_dir, replaced.iter());
        self.report.is_applied = true;
        self.report.set_aside = Some(set_aside.display().to_string());
        self.report.new_generation = is_lossy.then(|| manifest.generation());
        Ok(())
    }

    fn present_files(&self, storage_dir: &StorageDir) -> Result<HashSet<FileRef>> {
        let mut present = HashSet::new();
        for shard in self.own.shards() {
            let files = storage_dir.list(shard)?.into_iter();
            let ours = files.filter(|(kind, _)| *kind != FileKind::Torn);
            present.extend(ours.map(|(kind, id)| (shard, kind, id)));
        }
        Ok(present)
    }

    fn write_shards(&self, storage_dir: &StorageDir, manifest: &mut Manifest) -> Result {
        let generation = manifest.generation();
        for (shard, (plan, files)) in self.plans.iter().zip(&mut manifest.shards).enumerate() {
            storage_dir.use_ids_above_those_of(shard, files)?;
            let logs = copies(&self.own, self.other.as_ref(), shard);
            *files = write_shard(self.tools, storage_dir, &logs, plan, generation)?;
        }
        Ok(())
    }

    /// Hard-links the old files into a directory that is laid out as the data directory was.
    fn set_aside(&self, storage_dir: &StorageDir, files: &HashSet<FileRef>) -> Result<PathBuf> {
        Ok(storage_dir.set_aside(
            self.tools.clock.now_ms(),
            self.plans.len(),
            files.iter().copied(),
        )?)
    }
}

fn remove<'a>(storage_dir: &StorageDir, files: impl Iterator<Item = &'a FileRef>) {
    for &(shard, kind, id) in files {
        storage_dir.remove_unneeded(shard, (kind, id));
    }
}

/// Writes the log that `plan` has pieced together from `logs`, and checks that it replays.
pub(super) fn write_shard(
    tools: &Tools,
    storage_dir: &StorageDir,
    logs: &[(StoredShard, u64)],
    plan: &ShardPlan,
    generation: u64,
) -> Result<ShardFiles> {
    let shard = logs[0].0.shard;
    let mut files = ShardFiles {
        synced: plan.run.end.point.sequence,
        retained_after: plan.run.start.point.sequence,
        is_closed: true,
        ..ShardFiles::default()
    };
    let base = match plan.base.snapshot {
        Some(base) if plan.base.source > 0 => {
            let mut theirs = SnapshotReader::open(logs[plan.base.source].0, base)?;
            Some(theirs.copy_to(storage_dir, shard)?)
        }
        base => base,
    };
    files.snapshots = base.into_iter().chain(plan.snapshots.clone()).collect();
    let mut copy = LogCopy::new(
        storage_dir,
        shard,
        generation,
        SegmentLink::at(plan.run.start.point),
    );
    for part in &plan.run.parts {
        part.visit(logs[part.source].0, |record| copy.push(&record).map(Ok))?;
    }
    files.segments = copy.finish()?;
    let mut damage_list = DamageList::default();
    tools.check_shard(storage_dir.shard(shard, &files), true, &mut damage_list)?;
    if let Some(damage) = damage_list.0.first() {
        let reason = format!(
            "cannot be repaired, since what is left of it does not replay ({}). \
                     `wal-tools restore --before` can give the data up to there",
            damage.cause
        );
        return Err(StorageError::unusable(&storage_dir.root, reason).into());
    }
    Ok(files)
}
