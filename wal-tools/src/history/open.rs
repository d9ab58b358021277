//! A history is opened without a lock, while another process may be changing it.

use std::path::Path;
use std::sync::Arc;

use ruvio::backup::{LogExtent, ShardExtent};
use ruvio::log::layout::{DirLayout, MANIFEST, UNFINISHED_RESTORE};
use ruvio::log::metadata::{FORMAT_VERSION, version_of};
use ruvio::log::{
    self, FileKind, IoContext, Manifest, StorageDir, StorageError, StoredShard, check_strays,
};

use super::catalog::Catalog;
use super::chain::LogChain;
use super::point::Time;
use super::recover::CatalogFault;
use crate::error::{Error, Result};
use crate::remote::{RemoteServer, is_server_url};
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
    /// How far a data directory's log is committed and up to date, if its server says so.
    pub extent: Option<LogExtent>,
    /// Whether the files are read from a server over the network.
    pub is_remote: bool,
    /// Whether a server is known to be running on the data.
    pub is_served: bool,
    /// Why a backup's catalog has been rebuilt from its files, if it has been.
    pub catalog_fault: Option<CatalogFault>,
}

impl StoredHistory {
    pub fn new(tools: &Tools, storage_dir: StorageDir, catalog: Catalog, is_backup: bool) -> Self {
        Self {
            storage_dir,
            catalog,
            is_backup,
            format_version: FORMAT_VERSION,
            now: Time(tools.clock.now_micros()),
            extent: None,
            is_remote: false,
            is_served: false,
            catalog_fault: None,
        }
    }

    pub fn open_path_or_url(tools: &Tools, argument: &Path) -> Result<Self> {
        if is_server_url(argument) {
            Self::open_server(tools, &RemoteServer::connect(argument)?)
        } else {
            Self::open(tools, argument)
        }
    }

    /// Opens what a running server has now.
    pub fn open_server(tools: &Tools, server: &RemoteServer) -> Result<Self> {
        let mut listing = server.client().list().trying_to("read", &server.root)?;
        let mut storage_dir = tools.storage_dir(&server.root, MANIFEST, listing.manifest.identity);
        storage_dir.disk = Arc::new(server.clone());
        listing.manifest.check(&storage_dir.listing_path)?;
        // A log that ends before a record which the server has synced is damaged.
        for (files, extent) in listing
            .manifest
            .shards
            .iter_mut()
            .zip(&listing.extent.shards)
        {
            files.synced = files.synced.max(extent.last);
        }
        let catalog = Catalog::for_data_dir(listing.manifest, 0);
        let mut history = Self::new(tools, storage_dir, catalog, false);
        history.is_remote = true;
        history.is_served = true;
        history.set_extent(listing.extent);
        Ok(history)
    }

    /// Takes the server's word on how far its log is complete. The extent must have been read before
    /// the manifest. An extent of another generation counts as covering no record and no time.
    fn set_extent(&mut self, mut extent: LogExtent) {
        let chain = &mut self.catalog.chains[0];
        let shards = chain.manifest.shards.len();
        if (extent.generation, extent.shards.len()) != (chain.manifest.generation(), shards) {
            extent.shards = vec![ShardExtent::default(); shards];
            extent.is_primary = false;
        }
        chain.seen_until_micros = extent.complete_until_micros().min(self.now.0);
        self.extent = Some(extent);
    }

    /// Opens a backup with the catalog that tells most about what it should hold.
    pub fn open_for_repair(tools: &Tools, root: &Path) -> Result<Self> {
        let mut history = Self::open_even_if_unusable(tools, root)?;
        if let Some(fault) = history.catalog_fault.as_ref().filter(|it| it.lacks_records) {
            history.catalog = fault.listed.clone();
        }
        history.check_has_chains()
    }

    /// Opens a history without a lock. Its files are held open, so they stay readable if their
    /// owner deletes them.
    pub fn open(tools: &Tools, root: &Path) -> Result<Self> {
        Self::open_even_if_unusable(tools, root)?.check_has_chains()
    }

    fn check_has_chains(self) -> Result<Self> {
        match &self.catalog_fault {
            Some(fault) if self.chains().is_empty() => Err(fault.cause.clone().into()),
            _ => Ok(self),
        }
    }

    fn recover(tools: &Tools, root: &Path, id: u64, cause: StorageError) -> Result<Self> {
        let mut storage_dir = tools.storage_dir(root, &FileKind::Catalog.name(id), [0; 16]);
        let (catalog, fault) = CatalogFault::recover(&storage_dir, cause)?;
        tracing::warn!(
            "{}. The backup's catalog is rebuilt from its files",
            fault.cause
        );
        storage_dir.identity = catalog.identity;
        Ok(Self {
            catalog_fault: Some(fault),
            ..Self::new(tools, storage_dir, catalog, true)
        })
    }

    fn open_even_if_unusable(tools: &Tools, root: &Path) -> Result<Self> {
        let mut missed = None;
        loop {
            let layout = tools.layout_of(root)?;
            let mut history = match Self::read_listing(tools, root, &layout) {
                // A running backup has replaced its catalog.
                Err(error) if error.is_damage() && tools.layout_of(root)? != layout => continue,
                Err(Error::Storage(cause @ StorageError::Damaged { .. }))
                    if let DirLayout::Backup(id) = layout =>
                {
                    return Self::recover(tools, root, id, cause);
                }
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
                if let DirLayout::Backup(id) = layout
                    && !is_whole
                    && let Some(cause) =
                        CatalogFault::find_missing(&history.storage_dir, &history.catalog)?
                {
                    return Self::recover(tools, root, id, cause);
                }
                return Ok(history);
            }
            missed = files;
        }
    }

    fn read_listing(tools: &Tools, root: &Path, layout: &DirLayout) -> Result<Self> {
        let wrong = |reason: &str| Err(Error::WrongPath(format!("{} {reason}", root.display())));
        let now = Time(tools.clock.now_micros());
        let mut extent = None;
        let (name, catalog) = match layout {
            DirLayout::Data | DirLayout::Unlisted => {
                extent = LogExtent::read(&*tools.disk, root)?;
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
        let storage_dir = tools.storage_dir(root, &name, catalog.identity);
        let mut history = Self {
            format_version: version_of(&*tools.disk, &root.join(&name))?,
            now,
            ..Self::new(
                tools,
                storage_dir,
                catalog,
                matches!(layout, DirLayout::Backup(_)),
            )
        };
        if let Some(extent) = extent {
            history.set_extent(extent);
        }
        Ok(history)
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
        if self.is_backup || self.is_remote {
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
