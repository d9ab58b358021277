//! Which files `--keep` lets go.

use std::collections::{HashMap, HashSet};
use std::thread::JoinHandle;

use super::Pass;
use super::horizon::Horizon;
use crate::Result;
use crate::catalog::{Catalog, StoredFile};
use ruvio::log::{self, SnapshotFile, StorageDir, StoredShard};
use ruvio::snapshot::SnapshotReader;

/// The older files are the way past a base that has rotted since it was copied, so it checks a base
/// before they go. That takes long, so a thread does it.
#[derive(Default)]
pub struct Keeper {
    /// By id, since the last time that files were dropped.
    is_intact: HashMap<u64, bool>,
    checking: Option<(u64, JoinHandle<log::Result>)>,
}

impl Keeper {
    /// Takes what no restore within the window needs off the catalog, and gives that.
    pub fn drop_older(
        &mut self,
        storage_dir: &StorageDir,
        catalog: &mut Catalog,
        pass: &mut Pass,
    ) -> Result<Vec<StoredFile>> {
        let trimmed = pass.horizon.map(|horizon| trim(catalog.clone(), horizon));
        let Some(trimmed) = trimmed.filter(|trimmed| trimmed != catalog) else {
            return Ok(Vec::new());
        };
        for span in &trimmed.spans {
            for (shard, files) in span.manifest.shards.iter().enumerate() {
                if let Some(base) = files.bases().next().flatten()
                    && !self.is_known_intact(storage_dir.shard(shard, files), base, pass)?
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
        pass: &mut Pass,
    ) -> Result<bool> {
        while !self.is_intact.contains_key(&base.id) {
            self.checking.get_or_insert_with(|| {
                let opened = SnapshotReader::open(log, base);
                (base.id, std::thread::spawn(|| opened?.check_checksums()))
            });
            let Some((id, thread)) =
                (self.checking).take_if(|(_, thread)| pass.waits || thread.is_finished())
            else {
                return Ok(false);
            };
            let checked = thread.join().expect("checking does not panic");
            (self.is_intact).insert(id, pass.findings.note(checked)?.is_some());
        }
        Ok(self.is_intact[&base.id])
    }
}

fn trim(mut catalog: Catalog, horizon: Horizon) -> Catalog {
    let pairs = catalog.spans.windows(2);
    let is_needed = Vec::from_iter(pairs.map(|pair| horizon.needs(&pair[0], &pair[1])));
    let mut is_needed = is_needed.into_iter();
    catalog.spans.retain(|_| is_needed.next().unwrap_or(true));
    for span in &mut catalog.spans {
        let beginning = span.beginning();
        for files in &mut span.manifest.shards {
            if let Some(base) = horizon.newest_base(beginning, &files.snapshots) {
                files.drop_before_snapshot(base);
            }
        }
    }
    catalog
}
