//! The destination is the locked backup directory. Its set of files changes only when a new catalog
//! is published.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ruvio::log::layout::{DirLayout, NEXT_CATALOG, catalog_ids};
use ruvio::log::metadata::{MetadataBlock, write_whole};
use ruvio::log::{
    FileKind, IoContext, LockedDir, StorageDir, StorageError, create_last_dir, remove_unneeded,
    rename_durably,
};

use crate::error::{Error, Result};
use crate::history::{Catalog, FileRef, LogChain, StoredHistory};
use crate::tools::Tools;

/// The destination holds the backup's lock and its current catalog.
pub struct Destination {
    pub storage_dir: Arc<StorageDir>,
    pub catalog: Catalog,
    catalog_id: Option<u64>,
    shards: usize,
    lock: Box<dyn LockedDir>,
    /// Whether a change failed at a point where either catalog may be the durable one.
    is_in_doubt: bool,
    /// The files that the next catalog will not list.
    unlisted: Vec<PathBuf>,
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
        let (catalog_id, catalog) = read_catalog(tools, root, source)?;
        let mut opened = Self {
            storage_dir: Arc::new(tools.storage_dir(root, NEXT_CATALOG, catalog.identity)),
            catalog: catalog.clone(),
            catalog_id,
            shards: source.shards().len(),
            lock,
            is_in_doubt: false,
            unlisted: Vec::new(),
            retired: VecDeque::new(),
        };
        // A file name is never used twice, not even a name that a failed run used, so that programs
        // that copy by name cannot be misled.
        let storage_dir = &opened.storage_dir;
        storage_dir.use_ids_above(tools.clock.now_ms().max(catalog_id.unwrap_or(0)));
        let inherited_id = opened.lock.inherited_id();
        storage_dir.use_ids_above(inherited_id);
        let mut present = HashSet::new();
        for shard in 0..opened.shards {
            for (kind, id) in storage_dir.list(shard)? {
                storage_dir.use_ids_above(id);
                present.insert((shard, kind, id));
            }
        }
        let mut listed = catalog.files().into_iter();
        if let Some((shard, kind, id)) = listed.find(|file| !present.contains(file)) {
            let cause = "the file is missing. Put it back, or back up into a new directory";
            return Err(StorageError::damaged(&storage_dir.path(shard, kind, id), 0, cause).into());
        }
        // This also syncs a catalog that a killed run left, which a power cut could take back.
        storage_dir.set_up(opened.shards)?;
        // A catalog of an earlier writer may still arrive, and list files that are now strays. It
        // must not become the newest.
        if catalog_id.is_none_or(|id| id < inherited_id) {
            opened.publish(&catalog, 0)?;
        }
        opened.remove_strays()?;
        Ok(opened)
    }

    pub fn note_unlisted(&mut self, files: impl IntoIterator<Item = FileRef>) {
        let paths = files
            .into_iter()
            .map(|(shard, kind, id)| self.storage_dir.path(shard, kind, id));
        self.unlisted.extend(paths);
    }

    /// Makes `catalog` the backup's current catalog. The files that it lists must already be
    /// durable.
    pub fn publish(&mut self, catalog: &Catalog, now_ms: u64) -> Result {
        assert!(!self.is_in_doubt, "no run follows a failed one");
        let storage_dir = &self.storage_dir;
        let id = self.storage_dir.new_id();
        let draft = storage_dir.root.join(NEXT_CATALOG);
        write_whole(&*storage_dir.disk, &draft, &catalog.encode_block())?;
        self.is_in_doubt = true;
        let name = FileKind::Catalog.name(id);
        rename_durably(storage_dir, &*self.lock, NEXT_CATALOG, &name)?;
        self.is_in_doubt = false;

        self.catalog = catalog.clone();
        let old = self.catalog_id.replace(id).map(|id| self.catalog_path(id));
        // The old catalog is removed first, so that no catalog is left that lists a removed file.
        let paths = old.into_iter().chain(self.unlisted.drain(..));
        self.retired.extend(paths.map(|path| (now_ms, path)));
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
        let root = &self.storage_dir.root;
        let names = disk.list(root).trying_to("list", root)?;
        for id in catalog_ids(&names).filter(|id| Some(*id) != self.catalog_id) {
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

/// Returns the backup's catalog and the catalog's id. A new backup has an empty catalog, and no id.
fn read_catalog(
    tools: &Tools,
    root: &Path,
    source: &StoredHistory,
) -> Result<(Option<u64>, Catalog)> {
    let identity = source.storage_dir.identity;
    let chains = Vec::new();
    let content = match tools.layout_of_destination(root)? {
        DirLayout::Empty => return Ok((None, Catalog { identity, chains })),
        DirLayout::Backup(id) => {
            let catalog = Catalog::read(&*tools.disk, &root.join(FileKind::Catalog.name(id)))?;
            let fits = |chain: &LogChain| chain.ends.len() == source.shards().len();
            match (
                catalog.identity == identity,
                catalog.chains.iter().all(fits),
            ) {
                (true, true) => return Ok((Some(id), catalog)),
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
