//! The pruner drops the files that no restore within the window of `--keep` needs.

use std::collections::{HashMap, HashSet};
use std::thread::JoinHandle;

use ruvio::log::{self, SnapshotFile, StorageDir, StoredShard};
use ruvio::snapshot::SnapshotReader;

use super::retention::RetentionWindow;
use super::run_state::RunState;
use crate::error::Result;
use crate::history::{Catalog, FileRef};

/// The pruner checks a base before it drops the older files, which are the only way past a base
/// that was damaged after it was copied. The check takes long, so it runs on a thread.
#[derive(Default)]
pub struct Pruner {
    /// The results of the checks since files were last dropped, by snapshot id.
    is_intact: HashMap<u64, bool>,
    checking: Option<(u64, JoinHandle<log::Result>)>,
}

impl Pruner {
    /// Removes from the catalog the files that no restore within the window needs, and returns
    /// them.
    pub fn prune(
        &mut self,
        storage_dir: &StorageDir,
        catalog: &mut Catalog,
        run: &mut RunState,
    ) -> Result<Vec<FileRef>> {
        let trimmed = run.window.map(|window| trim(catalog.clone(), window));
        let Some(trimmed) = trimmed.filter(|trimmed| trimmed != catalog) else {
            return Ok(Vec::new());
        };
        for chain in &trimmed.chains {
            for (shard, files) in chain.manifest.shards.iter().enumerate() {
                if let Some(base) = files.bases().next().flatten()
                    && !self.is_known_intact(storage_dir.shard(shard, files), base, run)?
                {
                    return Ok(Vec::new());
                }
            }
        }
        self.is_intact.clear();
        let kept = HashSet::<_>::from_iter(trimmed.files());
        let all = std::mem::replace(catalog, trimmed).files().into_iter();
        Ok(all.filter(|file| !kept.contains(file)).collect())
    }

    fn is_known_intact(
        &mut self,
        log: StoredShard,
        base: SnapshotFile,
        run: &mut RunState,
    ) -> Result<bool> {
        while !self.is_intact.contains_key(&base.id) {
            self.checking.get_or_insert_with(|| {
                let opened = SnapshotReader::open(log, base);
                (base.id, std::thread::spawn(|| opened?.check_checksums()))
            });
            let Some((id, thread)) = self
                .checking
                .take_if(|(_, thread)| run.waits || thread.is_finished())
            else {
                return Ok(false);
            };
            let checked = thread.join().expect("checking does not panic");
            self.is_intact
                .insert(id, run.damage_list.note(checked)?.is_some());
        }
        Ok(self.is_intact[&base.id])
    }
}

fn trim(mut catalog: Catalog, window: RetentionWindow) -> Catalog {
    let pairs = catalog.chains.windows(2);
    let is_needed = Vec::from_iter(pairs.map(|pair| window.needs(&pair[0], &pair[1])));
    let mut is_needed = is_needed.into_iter();
    catalog.chains.retain(|_| is_needed.next().unwrap_or(true));
    for chain in &mut catalog.chains {
        let beginning = chain.beginning();
        for files in &mut chain.manifest.shards {
            if let Some(base) = window.newest_base(beginning, &files.snapshots) {
                files.drop_before_snapshot(base);
            }
        }
        let is_recent =
            |shard: usize| !window.is_after(chain.manifest.shards[shard].oldest().time_micros);
        let is_at_end = |shard: usize, after| chain.ends[shard].point.sequence == after;
        chain
            .gaps
            .retain(|&(shard, after)| is_recent(shard) || is_at_end(shard, after));
        chain
            .seen_earlier
            .retain(|period| !window.is_after(period.end));
        let last_use = chain.last_use_micros();
        chain
            .in_use
            .retain(|period| period.end == last_use || !window.is_after(period.end));
    }
    catalog
}
