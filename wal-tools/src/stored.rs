//! A data directory or a backup, opened for reading while another process may be changing it.

use std::path::Path;

use super::catalog::{Catalog, Span};
use super::{Error, Result, Time, Tools};
use ruvio::log::layout::{DirLayout, MANIFEST, UNFINISHED_RESTORE};
use ruvio::log::metadata::version_of;
use ruvio::log::{self, FileKind, Manifest, StorageDir, StorageError, StoredShard, check_strays};

pub struct Stored {
    pub storage_dir: StorageDir,
    /// A data directory is one span.
    pub catalog: Catalog,
    pub is_backup: bool,
    /// The format version of the manifest or the catalog, which is that of its last writer.
    pub format_version: u32,
    /// When it was opened, by the tools' own clock.
    pub now: Time,
}

impl Stored {
    /// Takes no lock. The files are held open, so they stay readable if their owner drops them.
    pub fn open(tools: &Tools, root: &Path) -> Result<Self> {
        let mut missed = None;
        loop {
            let layout = tools.layout_of(root)?;
            let mut stored = match Self::read_listing(tools, root, &layout) {
                // A running backup has replaced its catalog.
                Err(error) if error.is_damage() && tools.layout_of(root)? != layout => continue,
                stored => stored?,
            };
            let mut is_whole = true;
            let newest = stored.catalog.files().into_iter().rev();
            for (shard, kind, id) in newest.take(tools.open_files_max) {
                is_whole &= stored
                    .storage_dir
                    .pin(stored.storage_dir.path(shard, kind, id))?;
            }
            // A file that is missing although it stays listed is for its reader to report.
            let files = Some(stored.catalog.files());
            if is_whole || missed == files {
                return Ok(stored);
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
                (MANIFEST.into(), Catalog::of_data(manifest, now.0))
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
        if catalog.spans.is_empty() {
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

    pub fn spans(&self) -> &[Span] {
        &self.catalog.spans
    }

    pub fn newest(&self) -> &Span {
        self.spans().last().expect("it was checked")
    }

    pub fn shards(&self) -> std::ops::Range<usize> {
        0..self.newest().manifest.shards.len()
    }

    pub fn log<'a>(&'a self, span: &'a Span, shard: usize) -> StoredShard<'a> {
        self.storage_dir.shard(shard, &span.manifest.shards[shard])
    }

    /// Makes sure that no unlisted segment goes on after record `last`, as it does when an old
    /// manifest was put back. If a server has written a new manifest meanwhile, that explains it.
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
