//! The numbered files under a data directory or a backup, whatever lists them.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::layout::MANIFEST;
use super::source::OnRead;
use super::{
    Access, Disk, DiskFile, FileKind, FileReader, IoContext, Result, ShardFiles, StorageError,
    Volume,
};

pub struct StorageDir {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    /// The manifest or catalog that says which files count.
    pub listing_path: PathBuf,
    pub identity: [u8; 16],
    pub on_read: Option<OnRead>,
    /// Opened ahead, so that they stay readable although another process removes them.
    pinned: HashMap<PathBuf, Arc<dyn DiskFile>>,
    next_id: AtomicU64,
    salts: Mutex<fastrand::Rng>,
}

/// One shard's log and snapshots, as a listing has them.
#[derive(Clone, Copy)]
pub struct StoredShard<'a> {
    pub storage_dir: &'a StorageDir,
    pub shard: usize,
    pub files: &'a ShardFiles,
    pub access: Access,
}

/// A file under a temporary name. Dropping it removes it, unless it is kept.
pub struct NewFile {
    pub id: u64,
    pub file: Arc<dyn DiskFile>,
    pub path: PathBuf,
    remove_from: Option<Arc<dyn Disk>>,
    /// While this lives, the file's space counts as part of its shard's snapshot reserve.
    _reservation: Option<Arc<u64>>,
}

impl NewFile {
    /// Scratch space that has no name. `place` stands for it in errors.
    pub fn unnamed(file: Arc<dyn DiskFile>, place: PathBuf) -> Self {
        Self {
            id: 0,
            file,
            path: place,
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

    /// The same place, for the files of another history.
    pub fn with_identity(&self, identity: [u8; 16]) -> Self {
        self.derive(&self.root, identity)
    }

    fn derive(&self, root: &Path, identity: [u8; 16]) -> Self {
        let salts = fastrand::Rng::with_seed(self.new_salt());
        Self::new(self.disk.clone(), root, MANIFEST, identity, salts)
    }

    /// Makes a new, empty directory within this one, for files that are given up.
    pub fn set_aside_folder(&self, now_ms: u64, shards: usize) -> Result<Self> {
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

    /// Gives the manifest and some files second names, in such a directory.
    pub fn set_aside(
        &self,
        now_ms: u64,
        shards: usize,
        files: impl Iterator<Item = (usize, FileKind, u64)>,
    ) -> Result<PathBuf> {
        let (disk, aside) = (&self.disk, self.set_aside_folder(now_ms, shards)?);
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

    /// Whether `path` is that of a shard's file here.
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().nth(2) == Some(&self.root)
    }

    /// The shard's files that are there, listed or not.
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

    /// Says whether the file is there.
    pub fn pin(&mut self, path: PathBuf) -> Result<bool> {
        let file = match self.disk.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file.trying_to("open", &path)?,
        };
        self.pinned.insert(path, file);
        Ok(true)
    }

    /// Opens a file that should be there.
    pub fn open_file(&self, path: &Path) -> Result<Arc<dyn DiskFile>> {
        match self.pinned.get(path) {
            Some(file) => Ok(file.clone()),
            None => open_expected(&*self.disk, path),
        }
    }

    /// Opens a file that should have at least `len_min` bytes.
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

    /// Keeps new files clear of those that are there or listed.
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

    /// Makes a new file out of the reserve at `from`, and keeps `reservation` for as long as that is new.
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
        let (dir, path) = (self.shard_dir(shard), self.path(shard, kind, new.id));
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

    /// Creates the directories of `shards` shards, and makes them and all above them durable.
    pub fn set_up(&self, shards: usize) -> Result {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for shard in 0..shards {
            create_last_dir(&*self.disk, &self.shard_dir(shard))?;
        }
        // Any of these may be new. One that we may not open, or cannot sync, was not made by us.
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

    /// What a crash left behind: files that were not yet, or no longer, listed.
    pub fn strays(&self) -> Result<Vec<(FileKind, u64)>> {
        let listed: std::collections::HashSet<_> = self.files.files().collect();
        let mut found = self.storage_dir.list(self.shard)?;
        found.retain(|file| file.0 != FileKind::Torn && !listed.contains(file));
        Ok(found)
    }
}

pub(super) fn open_expected(disk: &dyn Disk, path: &Path) -> Result<Arc<dyn DiskFile>> {
    match disk.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(StorageError::damaged(path, 0, "the file is missing"))
        }
        file => file.trying_to("open", path),
    }
}

/// A failure costs only space, and the next start tries again.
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
