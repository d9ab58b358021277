//! `StorageDir` names, creates and opens the numbered files of a data directory or a backup. It
//! does not know which of them a manifest or a catalog lists.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::log::disk::{Disk, DiskFile, Volume, is_url};
use crate::log::error::{IoContext, Result, StorageError};
use crate::log::file_reader::{Access, FileReader, OnRead, open_expected};
use crate::log::format::file_kind::FileKind;
use crate::log::format::manifest::MANIFEST;
use crate::log::format::shard_files::ShardFiles;

/// `StorageDir` is the root of a data directory or a backup, with a subdirectory of numbered files
/// for each shard.
pub struct StorageDir {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    /// The manifest or catalog that says which files count.
    pub listing_path: PathBuf,
    /// The identity of the history that the files belong to.
    pub identity: [u8; 16],
    pub on_read: Option<OnRead>,
    /// Files that were opened in advance, so that they stay readable if another process removes
    /// them.
    pinned: HashMap<PathBuf, Arc<dyn DiskFile>>,
    next_id: AtomicU64,
    salts: Mutex<fastrand::Rng>,
}

/// `StoredShard` holds one shard's segments and snapshots, as a manifest or a catalog lists them.
#[derive(Clone, Copy)]
pub struct StoredShard<'a> {
    pub storage_dir: &'a StorageDir,
    pub shard: usize,
    pub files: &'a ShardFiles,
    pub access: Access,
}

/// `NewFile` is a file under a temporary name. The file is removed when this is dropped, unless
/// `keep` was called.
pub struct NewFile {
    pub id: u64,
    pub file: Arc<dyn DiskFile>,
    pub path: PathBuf,
    remove_from: Option<Arc<dyn Disk>>,
    /// While this lives, the file's space counts as part of its shard's snapshot reserve.
    _reservation: Option<Arc<u64>>,
}

impl NewFile {
    /// Wraps a scratch file that has no name. Errors show `error_path` in its place.
    pub fn unnamed(file: Arc<dyn DiskFile>, error_path: PathBuf) -> Self {
        Self {
            id: 0,
            file,
            path: error_path,
            remove_from: None,
            _reservation: None,
        }
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result {
        self.file
            .write_at(offset, bytes)
            .trying_to("write", &self.path)
    }

    pub fn truncate(&self, len: u64) -> Result {
        self.file.truncate(len).trying_to("shorten", &self.path)
    }

    pub fn sync(&self) -> Result {
        self.file.sync().trying_to("sync", &self.path)
    }

    pub fn keep(&mut self) {
        self.remove_from = None;
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(disk) = &self.remove_from {
            remove_unneeded(&**disk, &self.path);
        }
    }
}

impl StorageDir {
    pub fn new(
        disk: Arc<dyn Disk>,
        root: &Path,
        listing_name: &str,
        identity: [u8; 16],
        salts: fastrand::Rng,
    ) -> Self {
        Self {
            disk,
            root: root.into(),
            listing_path: root.join(listing_name),
            identity,
            on_read: None,
            pinned: HashMap::new(),
            next_id: AtomicU64::new(1),
            salts: Mutex::new(salts),
        }
    }

    /// Returns the same directory, set up for the files of another history.
    pub fn with_identity(&self, identity: [u8; 16]) -> Self {
        self.derive(&self.root, identity)
    }

    fn derive(&self, root: &Path, identity: [u8; 16]) -> Self {
        let salts = fastrand::Rng::with_seed(self.new_salt());
        Self::new(self.disk.clone(), root, MANIFEST, identity, salts)
    }

    /// Creates a new, empty `set-aside-*` directory within this one, for files that are discarded.
    pub fn create_set_aside_dir(&self, now_ms: u64, shards: usize) -> Result<Self> {
        let names = self.disk.list(&self.root).trying_to("list", &self.root)?;
        let mut candidates = (now_ms..).map(|ms| format!("set-aside-{ms}"));
        let name = candidates.find(|name| !names.contains(name));
        let aside = self.derive(
            &self.root.join(name.expect("some number is free")),
            self.identity,
        );
        create_last_dir(&*self.disk, &aside.root)?;
        aside.set_up(shards).map(|()| aside)
    }

    /// Hard-links the manifest and `files` into a new `set-aside-*` directory, and returns its
    /// path.
    pub fn set_aside(
        &self,
        now_ms: u64,
        shards: usize,
        files: impl Iterator<Item = (usize, FileKind, u64)>,
    ) -> Result<PathBuf> {
        let disk = &self.disk;
        let aside = self.create_set_aside_dir(now_ms, shards)?;
        let link = |from: PathBuf, to: PathBuf| disk.link(&from, &to).trying_to("create", &to);
        for (shard, kind, id) in files {
            link(self.path(shard, kind, id), aside.path(shard, kind, id))?;
        }
        let names = disk.list(&self.root).trying_to("list", &self.root)?;
        if names.iter().any(|name| name == MANIFEST) {
            link(self.root.join(MANIFEST), aside.listing_path.clone())?;
        }
        let shard_dirs = (0..shards).map(|shard| aside.shard_dir(shard));
        for dir in shard_dirs.chain([aside.root.clone()]) {
            disk.sync_dir(&dir).trying_to("sync", &dir)?;
        }
        Ok(aside.root)
    }

    pub fn shard<'a>(&'a self, shard: usize, files: &'a ShardFiles) -> StoredShard<'a> {
        StoredShard {
            storage_dir: self,
            shard,
            files,
            access: Access::Read,
        }
    }

    pub fn shard_dir(&self, shard: usize) -> PathBuf {
        self.root.join(format!("shard-{shard}"))
    }

    pub fn path(&self, shard: usize, kind: FileKind, id: u64) -> PathBuf {
        self.shard_dir(shard).join(kind.name(id))
    }

    /// Returns whether `path` names a file in one of this directory's shard directories.
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().nth(2) == Some(&self.root)
    }

    /// Returns the shard's files that exist on disk, listed or not, in order of id.
    pub fn list(&self, shard: usize) -> Result<Vec<(FileKind, u64)>> {
        let dir = self.shard_dir(shard);
        let names = match self.disk.list(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.trying_to("list", &dir)?,
        };
        let mut found: Vec<_> = names
            .iter()
            .flat_map(|name| FileKind::parse(name))
            .collect();
        found.sort_by_key(|(_, id)| *id);
        Ok(found)
    }

    /// Opens a file and keeps it open, so that it stays readable if it is removed. Returns whether
    /// the file exists.
    pub fn pin(&mut self, path: PathBuf) -> Result<bool> {
        let file = match self.disk.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file.trying_to("open", &path)?,
        };
        self.pinned.insert(path, file);
        Ok(true)
    }

    /// Opens a file. A missing file is reported as damage.
    pub fn open_file(&self, path: &Path) -> Result<Arc<dyn DiskFile>> {
        match self.pinned.get(path) {
            Some(file) => Ok(file.clone()),
            None => open_expected(&*self.disk, path),
        }
    }

    /// Opens a file for reading. A file shorter than `len_min` is reported as damage.
    pub fn open(&self, path: PathBuf, len_min: u64, access: Access) -> Result<FileReader> {
        let file = self.open_file(&path)?;
        FileReader::new(file, path, len_min, access, self.on_read.clone())
    }

    pub fn new_salt(&self) -> u64 {
        self.salts.lock().expect("no holder panics").u64(..)
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn use_ids_above(&self, id: u64) {
        self.next_id
            .fetch_max(id.saturating_add(1), Ordering::Relaxed);
    }

    /// Makes sure that new files get higher ids than the shard's existing and listed files.
    pub fn use_ids_above_those_of(&self, shard: usize, files: &ShardFiles) -> Result {
        for (_, id) in self.list(shard)?.into_iter().chain(files.files()) {
            self.use_ids_above(id);
        }
        Ok(())
    }

    pub fn create(&self, shard: usize) -> Result<NewFile> {
        let id = self.new_id();
        let path = self.path(shard, FileKind::Temporary, id);
        let file = self.disk.create(&path).trying_to("create", &path)?;
        Ok(NewFile {
            id,
            file,
            path,
            remove_from: Some(self.disk.clone()),
            _reservation: None,
        })
    }

    /// Turns the reserve file at `from` into a new file, which holds `reservation` until it is
    /// dropped.
    pub(super) fn adopt(
        &self,
        shard: usize,
        from: &Path,
        file: Arc<dyn DiskFile>,
        reservation: Arc<u64>,
    ) -> Result<NewFile> {
        let id = self.new_id();
        let path = self.path(shard, FileKind::Temporary, id);
        self.disk.rename(from, &path).trying_to("rename", from)?;
        Ok(NewFile {
            id,
            file,
            path,
            remove_from: Some(self.disk.clone()),
            _reservation: Some(reservation),
        })
    }

    pub fn volume(&self) -> Result<Volume> {
        let volume = self.disk.volume(&self.root);
        volume.trying_to("measure the free space in", &self.root)
    }

    /// Makes `new` durable under its final name.
    pub fn finish(&self, shard: usize, kind: FileKind, new: &mut NewFile) -> Result {
        new.sync()?;
        let dir = self.shard_dir(shard);
        let path = self.path(shard, kind, new.id);
        self.disk
            .rename(&new.path, &path)
            .trying_to("rename", &new.path)?;
        new.path = path;
        self.disk.sync_dir(&dir).trying_to("sync", &dir)
    }

    /// Makes `new` durable under its final name, and keeps it although nothing lists it yet.
    pub fn store(&self, shard: usize, kind: FileKind, mut new: NewFile) -> Result<PathBuf> {
        self.finish(shard, kind, &mut new)?;
        new.keep();
        Ok(new.path.clone())
    }

    pub fn remove_unneeded(&self, shard: usize, (kind, id): (FileKind, u64)) {
        remove_unneeded(&*self.disk, &self.path(shard, kind, id));
    }

    /// Creates the directories of `shards` shards, and syncs the root and its ancestors.
    pub fn set_up(&self, shards: usize) -> Result {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for shard in 0..shards {
            create_last_dir(&*self.disk, &self.shard_dir(shard))?;
        }
        if is_url(&self.root) {
            return Ok(());
        }
        // Any ancestor may be new. An ancestor that this process may not open, or cannot sync, was
        // not created by it.
        let root = std::path::absolute(&self.root).trying_to("find", &self.root)?;
        for dir in root.ancestors() {
            match self.disk.sync_dir(dir) {
                Err(error)
                    if dir != root
                        && [PermissionDenied, InvalidInput, ReadOnlyFilesystem]
                            .contains(&error.kind()) =>
                {
                    break;
                }
                result => result.trying_to("sync", dir)?,
            }
        }
        Ok(())
    }
}

impl StoredShard<'_> {
    pub fn path(&self, kind: FileKind, id: u64) -> PathBuf {
        self.storage_dir.path(self.shard, kind, id)
    }

    /// Returns the stray files: those that exist but are not listed. A crash leaves them behind,
    /// either before they are listed or before they are removed.
    pub fn strays(&self) -> Result<Vec<(FileKind, u64)>> {
        let listed: std::collections::HashSet<_> = self.files.files().collect();
        let mut found = self.storage_dir.list(self.shard)?;
        found.retain(|file| file.0 != FileKind::Torn && !listed.contains(file));
        Ok(found)
    }
}

/// Removes a file, and only logs a failure: that costs only space, and the next start tries again.
pub fn remove_unneeded(disk: &dyn Disk, path: &Path) {
    if let Err(error) = disk.remove(path).trying_to("remove", path) {
        tracing::warn!("{error}");
    }
}

/// Creates the last directory of `path`, unless it exists. A missing parent is an error, because
/// the path is then probably mistyped, or on a volume that is not mounted.
pub fn create_last_dir(disk: &dyn Disk, path: &Path) -> Result {
    match (disk.create_dir(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            let reason = format!(
                "cannot be created, because {} does not exist. Check the path and that its volume \
                 is mounted, or create that directory",
                parent.display()
            );
            Err(StorageError::unusable(path, reason))
        }
        (result, _) => result.trying_to("create", path),
    }
}
