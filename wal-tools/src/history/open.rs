//! A history is opened without a lock, while another process may be changing it.

use std::path::Path;

use ruvio::log::layout::{DirLayout, MANIFEST, UNFINISHED_RESTORE};
use ruvio::log::metadata::version_of;
use ruvio::log::{self, FileKind, Manifest, StorageDir, StorageError, StoredShard, check_strays};

use super::catalog::Catalog;
use super::chain::LogChain;
use super::point::Time;
use crate::error::{Error, Result};
use crate::tools::Tools;

/// A stored history is a data directory or a backup that is open for reading.
pub struct StoredHistory {
    pub storage_dir: StorageDir,
    /// The catalog of a data directory has exactly one chain.
    pub catalog: Catalog,
    pub is_backup: bool,
    /// The format version of the manifest or the catalog, which is the version of the last writer.
    pub format_version: u32,
    /// When the history was opened, by the tool's own clock.
    pub now: Time,
}

impl StoredHistory {
    /// Opens a history without a lock. Its files are held open, so they stay readable if their
    /// owner deletes them.
    pub fn open(tools: &Tools, root: &Path) -> Result<Self> {
        let mut missed = None;
        loop {
            let layout = tools.layout_of(root)?;
            let mut history = match Self::read_listing(tools, root, &layout) {
                // A running backup has replaced its catalog.
                Err(error) if error.is_damage() && tools.layout_of(root)? != layout => continue,
                history => history?,
            };
            let mut is_whole = true;
            let newest = history.catalog.files().into_iter().rev();
            for (shard, kind, id) in newest.take(tools.open_files_max) {
                is_whole &= history
                    .storage_dir
                    .pin(history.storage_dir.path(shard, kind, id))?;
            }
            // A file that is missing although it stays listed is reported by the code that reads
            // it.
            let files = Some(history.catalog.files());
            if is_whole || missed == files {
                return Ok(history);
            }
            missed = files;
        }
    }

    fn read_listing(tools: &Tools, root: &Path, layout: &DirLayout) -> Result<Self> {
        let wrong = |reason: &str| Err(Error::WrongPath(format!("{} {reason}", root.display())));
        let now = Time(tools.clock.now_micros());
        let (name, catalog) = match layout {
            DirLayout::Data | DirLayout::Unlisted => {
                let manifest = Manifest::read(&*tools.disk, root)?;
                (MANIFEST.into(), Catalog::for_data_dir(manifest, now.0))
            }
            DirLayout::Backup(id) => {
                let name = FileKind::Catalog.name(*id);
                let catalog = Catalog::read(&*tools.disk, &root.join(&name))?;
                (name, catalog)
            }
            DirLayout::UnfinishedRestore => {
                return Err(Error::refusing(root, UNFINISHED_RESTORE));
            }
            DirLayout::Empty => return wrong("is empty, not a data directory or a backup"),
            DirLayout::Foreign(name) if is_redis_name(name) => {
                return wrong(&format!("holds Redis's {name:?}, not Ruvio's files"));
            }
            DirLayout::Foreign(name) => {
                return wrong(&format!(
                    "is not a data directory or a backup: it holds {name:?} and no {MANIFEST}"
                ));
            }
        };
        if catalog.chains.is_empty() {
            let reason = "holds a first backup that has not finished. \
                          If `wal-tools backup` is not running, run it again";
            return Err(Error::refusing(root, reason));
        }
        Ok(Self {
            format_version: version_of(&*tools.disk, &root.join(&name))?,
            storage_dir: tools.storage_dir(root, &name, catalog.identity),
            catalog,
            is_backup: matches!(layout, DirLayout::Backup(_)),
            now,
        })
    }

    pub fn root(&self) -> &Path {
        &self.storage_dir.root
    }

    pub fn chains(&self) -> &[LogChain] {
        &self.catalog.chains
    }

    pub fn newest(&self) -> &LogChain {
        self.chains().last().expect("an opened history has a chain")
    }

    pub fn shards(&self) -> std::ops::Range<usize> {
        0..self.newest().manifest.shards.len()
    }

    pub fn log<'a>(&'a self, chain: &'a LogChain, shard: usize) -> StoredShard<'a> {
        self.storage_dir.shard(shard, &chain.manifest.shards[shard])
    }

    /// Checks that no unlisted segment continues after record `last`, as happens when an old
    /// manifest was put back. Such a segment is no damage if a server has written a new manifest
    /// meanwhile.
    pub fn check_strays(&self, shard: usize, last: u64) -> log::Result {
        if self.is_backup {
            return Ok(());
        }
        let log = self.log(self.newest(), shard);
        let checked = check_strays(log, last);
        let has_moved_on = || -> log::Result<bool> {
            let now = Manifest::read(&*self.storage_dir.disk, self.root())?;
            Ok(now != self.newest().manifest)
        };
        match checked {
            Err(StorageError::Damaged { .. }) if has_moved_on()? => Ok(()),
            checked => checked,
        }
    }
}

fn is_redis_name(name: &str) -> bool {
    name == "appendonlydir" || name.ends_with(".rdb") || name.contains(".aof")
}
