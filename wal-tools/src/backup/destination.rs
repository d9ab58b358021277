//! The destination is the locked backup directory. Its set of files changes only when a new catalog
//! is published.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ruvio::log::layout::{DirLayout, NEXT_CATALOG};
use ruvio::log::metadata::{MetadataBlock, write_whole};
use ruvio::log::{
    FileKind, LockedDir, ShardFiles, StorageDir, StorageError, create_last_dir, is_url,
    remove_unneeded, rename_durably,
};

use crate::error::{Error, Result};
use crate::history::{Catalog, CatalogFault, FileRef, LogChain, StoredHistory, stored_catalog_ids};
use crate::tools::Tools;

const KEPT_CATALOGS: usize = 2;

/// These are the delays of `--follow` that depend on where the backup is.
struct FollowDelays {
    idle_interval: Duration,
    /// The time that programs get to finish reading a file.
    removal_delay: Duration,
}

const LOCAL_DELAYS: FollowDelays = FollowDelays {
    idle_interval: Duration::from_secs(10),
    removal_delay: Duration::from_secs(600),
};
/// An object store charges for each request, and a reader cannot hold a removed object open.
const STORE_DELAYS: FollowDelays = FollowDelays {
    idle_interval: Duration::from_secs(30),
    removal_delay: Duration::from_secs(3600),
};

/// The destination holds the backup's lock and its current catalog.
pub struct Destination {
    pub storage_dir: Arc<StorageDir>,
    pub catalog: Catalog,
    /// The ids of the current catalog and of the one before it, which stays in case of damage.
    catalog_ids: VecDeque<u64>,
    shards: usize,
    lock: Box<dyn LockedDir>,
    /// Whether a change failed at a point where either catalog may be the durable one.
    is_in_doubt: bool,
    /// The files that the next catalog will not list.
    unlisted: Vec<FileRef>,
    /// The files that the catalog does not list any more, each with the time at which that became
    /// durable.
    retired: VecDeque<(u64, PathBuf)>,
}

impl Destination {
    pub fn open(tools: &Tools, root: &Path, source: &StoredHistory) -> Result<Self> {
        match read_catalog(tools, root, source) {
            // Another writer may have just replaced the catalog, which is read again below.
            Err(error) if error.is_damage() => {}
            checked => drop(checked?),
        }
        create_last_dir(&*tools.disk, root)?;
        let lock = tools.lock(root)?;
        let (catalog, is_stored) = read_catalog(tools, root, source)?;
        let mut opened = Self::new(tools, root, lock, catalog.clone(), source.shards().len())?;
        if is_stored {
            // A catalog of an earlier writer may still arrive, and list files that are now strays.
            // It must not become the newest.
            if opened.catalog_ids.back() < Some(&opened.lock.inherited_id()) {
                opened.publish(&catalog, 0)?;
            }
            opened.remove_strays()?;
        } else {
            if !catalog.chains.is_empty() {
                tracing::warn!(
                    "{} was damaged, and has a catalog that is rebuilt from its files",
                    root.display()
                );
            }
            opened.replace_catalogs(&catalog)?;
        }
        Ok(opened)
    }

    /// Takes over a directory that is locked, and holds what `catalog` lists.
    pub fn new(
        tools: &Tools,
        root: &Path,
        lock: Box<dyn LockedDir>,
        catalog: Catalog,
        shards: usize,
    ) -> Result<Self> {
        let storage_dir = tools.storage_dir(root, NEXT_CATALOG, catalog.identity);
        let mut ids = stored_catalog_ids(&storage_dir)?;
        // A file name is never used twice, not even a name that a failed run used, so that programs
        // that copy by name cannot be misled.
        storage_dir.use_ids_above(ids.iter().copied().fold(tools.clock.now_ms(), u64::max));
        storage_dir.use_ids_above(lock.inherited_id());
        for shard in 0..shards {
            storage_dir.use_ids_above_those_of(shard, &ShardFiles::default())?;
        }
        // This also syncs a catalog that a killed run left, which a power cut could take back.
        storage_dir.set_up(shards)?;
        Ok(Self {
            storage_dir: Arc::new(storage_dir),
            catalog,
            catalog_ids: ids
                .split_off(ids.len().saturating_sub(KEPT_CATALOGS))
                .into(),
            shards,
            lock,
            is_in_doubt: false,
            unlisted: Vec::new(),
            retired: VecDeque::new(),
        })
    }

    /// Returns how often a backup that follows an idle server records that it is still up to date.
    pub fn idle_interval_micros(&self) -> u64 {
        self.delays().idle_interval.as_micros() as u64
    }

    /// Returns how long a backup that follows a server keeps a file that it does not need any more.
    pub fn removal_delay(&self) -> Duration {
        self.delays().removal_delay
    }

    fn delays(&self) -> FollowDelays {
        if is_url(&self.storage_dir.root) {
            STORE_DELAYS
        } else {
            LOCAL_DELAYS
        }
    }

    /// Publishes `catalog`, and removes all older catalogs and all files that it does not list.
    pub fn replace_catalogs(&mut self, catalog: &Catalog) -> Result {
        self.catalog_ids.clear();
        self.catalog.chains.clear();
        self.publish(catalog, 0)?;
        self.retired.clear();
        self.remove_strays()
    }

    pub fn note_unlisted(&mut self, files: impl IntoIterator<Item = FileRef>) {
        self.unlisted.extend(files);
    }

    /// Makes `catalog` the backup's current catalog. The files that it lists must already be
    /// durable.
    pub fn publish(&mut self, catalog: &Catalog, now_ms: u64) -> Result {
        // The files tell all but the generations, so the catalog before the newest must have those.
        let generations =
            |it: &Catalog| Vec::from_iter(it.chains.iter().map(|it| it.manifest.generation()));
        if generations(catalog) != generations(&self.catalog) {
            self.write_catalog(catalog, now_ms)?;
        }
        self.write_catalog(catalog, now_ms)?;
        // The chains of a rebuilt catalog can share files.
        let unlisted = std::mem::take(&mut self.unlisted);
        let listed = HashSet::<_>::from_iter(catalog.files());
        for (shard, kind, id) in unlisted.into_iter().filter(|file| !listed.contains(file)) {
            self.retired
                .push_back((now_ms, self.storage_dir.path(shard, kind, id)));
        }
        Ok(())
    }

    fn write_catalog(&mut self, catalog: &Catalog, now_ms: u64) -> Result {
        assert!(!self.is_in_doubt, "no run follows a failed one");
        let storage_dir = &self.storage_dir;
        let id = self.storage_dir.new_id();
        let temporary = storage_dir.root.join(NEXT_CATALOG);
        write_whole(&*storage_dir.disk, &temporary, &catalog.encode_block())?;
        self.is_in_doubt = true;
        let name = FileKind::Catalog.name(id);
        rename_durably(storage_dir, &*self.lock, NEXT_CATALOG, &name)?;
        self.is_in_doubt = false;
        self.catalog = catalog.clone();
        self.catalog_ids.push_back(id);
        if self.catalog_ids.len() > KEPT_CATALOGS
            && let Some(old) = self.catalog_ids.pop_front()
        {
            self.retired.push_back((now_ms, self.catalog_path(old)));
        }
        Ok(())
    }

    fn catalog_path(&self, id: u64) -> PathBuf {
        self.storage_dir.root.join(FileKind::Catalog.name(id))
    }

    pub fn remove_retired(&mut self, until_ms: u64) {
        while let Some((_, path)) = self.retired.pop_front_if(|(since, _)| *since <= until_ms) {
            remove_unneeded(&*self.storage_dir.disk, &path);
        }
    }

    pub fn remove_strays(&self) -> Result {
        if self.is_in_doubt {
            return Ok(());
        }
        let disk = &*self.storage_dir.disk;
        for id in stored_catalog_ids(&self.storage_dir)?
            .into_iter()
            .filter(|id| !self.catalog_ids.contains(id))
        {
            remove_unneeded(disk, &self.catalog_path(id));
        }
        let listed = HashSet::<_>::from_iter(self.catalog.files());
        for shard in 0..self.shards {
            for (kind, id) in self.storage_dir.list(shard)? {
                if !listed.contains(&(shard, kind, id)) {
                    self.storage_dir.remove_unneeded(shard, (kind, id));
                }
            }
        }
        Ok(())
    }
}

/// Returns the backup's catalog, and whether it was read from a file, as opposed to rebuilt or new.
/// A new backup has an empty catalog.
fn read_catalog(tools: &Tools, root: &Path, source: &StoredHistory) -> Result<(Catalog, bool)> {
    let identity = source.storage_dir.identity;
    let chains = Vec::new();
    let content = match tools.layout_of_destination(root)? {
        DirLayout::Empty => return Ok((Catalog { identity, chains }, false)),
        DirLayout::Backup(id) => {
            let (catalog, is_stored) = read_or_rebuild(tools, root, id)?;
            let fits = |chain: &LogChain| chain.ends.len() == source.shards().len();
            match (
                catalog.identity == identity,
                catalog.chains.iter().all(fits),
            ) {
                (true, true) => return Ok((catalog, is_stored)),
                (true, false) => "a backup with another number of shards".into(),
                (false, _) => "the backup of another history".into(),
            }
        }
        DirLayout::Data | DirLayout::Unlisted | DirLayout::UnfinishedRestore => {
            "a data directory".into()
        }
        DirLayout::Foreign(name) => format!("{name:?}, and no backup"),
    };
    let reason = format!("holds {content}. Back up into a new directory");
    Err(Error::refusing(root, reason))
}

/// Returns the catalog `id` and `true`. If that catalog is damaged or lists a missing file, returns a
/// rebuilt catalog and `false`, or fails if the rebuilt catalog lacks records.
fn read_or_rebuild(tools: &Tools, root: &Path, id: u64) -> Result<(Catalog, bool)> {
    let storage_dir = tools.storage_dir(root, &FileKind::Catalog.name(id), [0; 16]);
    let cause = match Catalog::read(&*tools.disk, &storage_dir.listing_path) {
        Ok(catalog) => match CatalogFault::find_missing(&storage_dir, &catalog)? {
            Some(cause) => cause,
            None => return Ok((catalog, true)),
        },
        Err(cause @ StorageError::Damaged { .. }) => cause,
        Err(error) => return Err(error.into()),
    };
    let (catalog, fault) = CatalogFault::recover(&storage_dir, cause)?;
    if fault.lacks_records {
        let reason = format!(
            "is incomplete: {}. Mend it with `wal-tools repair`",
            fault.cause
        );
        return Err(Error::refusing(root, reason));
    }
    Ok((catalog, false))
}
