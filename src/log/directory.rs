//! A locked data directory, and the one way in which its set of files changes.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::manifest::{Generation, Manifest};
use super::sealed::Sealed;
use super::{
    Access, Context, Disk, File, FileKind, LockedDir, Result, ShardFiles, Source, StorageError,
};

const MANIFEST: &str = "MANIFEST";
const NEXT_MANIFEST: &str = "MANIFEST.tmp";

/// Its methods wait for the disk and for each other, so the serving thread leaves them to jobs.
pub struct DataDir {
    pub disk: Arc<dyn Disk>,
    pub identity: [u8; 16],
    pub generation: u64,
    root: PathBuf,
    next_id: AtomicU64,
    state: Mutex<State>,
    lock: Box<dyn LockedDir>,
}

struct State {
    manifest: Manifest,
    rng: fastrand::Rng,
    is_in_doubt: bool,
}

/// A file under a temporary name. Dropping it removes it, unless it has been published.
pub struct NewFile {
    pub id: u64,
    pub file: Arc<dyn File>,
    pub path: PathBuf,
    remove_from: Option<Arc<dyn Disk>>,
}

impl NewFile {
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result {
        self.file
            .write_at(offset, bytes)
            .trying_to("write", &self.path)
    }

    pub fn sync(&self) -> Result {
        self.file.sync().trying_to("sync", &self.path)
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(disk) = &self.remove_from {
            remove_unneeded(&**disk, &self.path);
        }
    }
}

impl DataDir {
    /// Locks the directory, and sets it up if it is missing or empty. Changes no other.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        shards: usize,
        seed: u64,
        now_ms: u64,
    ) -> Result<Self> {
        let root = &std::path::absolute(root).trying_to("find", root)?;
        create_dirs(&*disk, root)?;
        let lock = match disk.lock_dir(root) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let reason = "is in use by another process. Stop it, or choose another --data-dir";
                return Err(StorageError::unusable(root, reason));
            }
            lock => lock.trying_to("lock", root)?,
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        let names = disk.list(root).trying_to("list", root)?;
        let manifest = if names.iter().any(|name| name == MANIFEST) {
            read_manifest(&*disk, root, shards)?
        } else {
            refuse_unless_empty(&*disk, root, &names)?;
            let manifest = Manifest {
                identity: rng.u128(..).to_le_bytes(),
                generations: vec![Generation {
                    number: now_ms.max(1),
                    forks: vec![0; shards],
                }],
                shards: vec![ShardFiles::default(); shards],
            };
            set_up(&*disk, root, &*lock, &manifest)?;
            manifest
        };
        let dir = Self {
            disk,
            identity: manifest.identity,
            generation: manifest.generations.last().expect("it was checked").number,
            root: root.into(),
            next_id: AtomicU64::new(1),
            state: Mutex::new(State {
                manifest,
                rng,
                is_in_doubt: false,
            }),
            lock,
        };
        for shard in 0..shards {
            let listed = dir.files(shard);
            let ids = dir
                .list(shard)?
                .into_iter()
                .chain(listed.files())
                .map(|(_, id)| id);
            dir.next_id
                .fetch_max(ids.max().unwrap_or(0).saturating_add(1), Ordering::Relaxed);
        }
        Ok(dir)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn path(&self, shard: usize, kind: FileKind, id: u64) -> PathBuf {
        shard_dir(&self.root, shard).join(kind.name(id))
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.root.join(MANIFEST)
    }

    /// Whether a change failed at a point where either manifest may be the durable one. That is final.
    pub fn is_in_doubt(&self) -> bool {
        self.state().is_in_doubt
    }

    pub fn files(&self, shard: usize) -> ShardFiles {
        self.state().manifest.shards[shard].clone()
    }

    fn list(&self, shard: usize) -> Result<Vec<(FileKind, u64)>> {
        let dir = shard_dir(&self.root, shard);
        let names = self.disk.list(&dir).trying_to("list", &dir)?;
        Ok(names
            .iter()
            .filter_map(|name| FileKind::parse(name))
            .collect())
    }

    /// What a crash left behind: files that were not yet, or no longer, in the manifest.
    pub fn strays(&self, shard: usize) -> Result<Vec<(FileKind, u64)>> {
        let (mut found, listed) = (self.list(shard)?, self.files(shard));
        found.retain(|file| {
            file.0 != FileKind::Torn && !listed.files().any(|listed| listed == *file)
        });
        Ok(found)
    }

    pub fn remove_strays(&self, shard: usize) -> Result {
        // A killed process may have left a manifest that a power cut could still take back.
        self.lock.sync().trying_to("sync", &self.root)?;
        for (kind, id) in self.strays(shard)? {
            remove_unneeded(&*self.disk, &self.path(shard, kind, id));
        }
        Ok(())
    }

    pub fn new_salt(&self) -> u64 {
        self.state().rng.u64(..)
    }

    pub fn create(&self, shard: usize) -> Result<NewFile> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let path = self.path(shard, FileKind::Temporary, id);
        let file = self.disk.create(&path).trying_to("create", &path)?;
        Ok(NewFile {
            id,
            file,
            path,
            remove_from: Some(self.disk.clone()),
        })
    }

    /// Makes `new` durable under its final name.
    fn finish(&self, shard: usize, kind: FileKind, new: &mut NewFile) -> Result {
        new.sync()?;
        let (dir, path) = (shard_dir(&self.root, shard), self.path(shard, kind, new.id));
        self.disk
            .rename(&new.path, &path)
            .trying_to("rename", &new.path)?;
        new.path = path;
        self.disk.sync_dir(&dir).trying_to("sync", &dir)
    }

    /// Stores bytes in a file of their own, outside the manifest.
    pub fn set_aside(&self, shard: usize, bytes: &[u8]) -> Result<PathBuf> {
        let mut new = self.create(shard)?;
        new.write_at(0, bytes)?;
        self.finish(shard, FileKind::Torn, &mut new)?;
        new.remove_from = None;
        Ok(new.path.clone())
    }

    /// Changes a shard's list of files atomically. `edit` lists `added`, if there is one. The files
    /// that it takes off the list are removed once that is durable.
    pub fn update(
        &self,
        shard: usize,
        mut added: Option<(FileKind, NewFile)>,
        edit: impl FnOnce(&mut ShardFiles),
    ) -> Result {
        if let Some((kind, new)) = &mut added {
            self.finish(shard, *kind, new)?;
        }
        let mut state = self.state();
        if state.is_in_doubt {
            let reason = "could not be written earlier. Check the disk, then restart the server";
            return Err(StorageError::unusable(&self.manifest_path(), reason));
        }
        let mut manifest = state.manifest.clone();
        edit(&mut manifest.shards[shard]);
        write_next_manifest(&*self.disk, &self.root, &manifest)?;

        // From here on the durable manifest may name the new file, so it must stay.
        if let Some((_, new)) = &mut added {
            new.remove_from = None;
        }
        state.is_in_doubt = true;
        switch_manifest(&*self.disk, &self.root, &*self.lock)?;
        state.is_in_doubt = false;

        let kept: HashSet<u64> = manifest.shards[shard].files().map(|(_, id)| id).collect();
        let old = std::mem::replace(&mut state.manifest, manifest);
        drop(state);
        for (kind, id) in old.shards[shard]
            .files()
            .filter(|(_, id)| !kept.contains(id))
        {
            remove_unneeded(&*self.disk, &self.path(shard, kind, id));
        }
        Ok(())
    }
}

fn shard_dir(root: &Path, shard: usize) -> PathBuf {
    root.join(format!("shard-{shard}"))
}

/// A failure costs only space, and the next start tries again.
fn remove_unneeded(disk: &dyn Disk, path: &Path) {
    if let Err(error) = disk.remove(path).trying_to("remove", path) {
        tracing::warn!("{error}");
    }
}

fn create_dirs(disk: &dyn Disk, path: &Path) -> Result {
    match (disk.create_dir(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            create_dirs(disk, parent)?;
            disk.create_dir(path).trying_to("create", path)
        }
        (result, _) => result.trying_to("create", path),
    }
}

fn read_manifest(disk: &dyn Disk, root: &Path, shards: usize) -> Result<Manifest> {
    let path = root.join(MANIFEST);
    let mut source = Source::open(disk, path.clone(), 0, Access::Read)?;
    let manifest = Manifest::unseal(source.read(0..source.len)?, &path, 0)?;
    if manifest.generations.is_empty() {
        return Err(StorageError::damaged(&path, 0, "it lists no generation"));
    }
    let found = manifest.shards.len();
    if found != shards {
        let reason = format!("holds {found} shards, not {shards}. Start with --shards {found}");
        return Err(StorageError::unusable(root, reason));
    }
    Ok(manifest)
}

/// An empty state never replaces existing files.
fn refuse_unless_empty(disk: &dyn Disk, root: &Path, names: &[String]) -> Result {
    for name in names {
        let path = root.join(name);
        if name.starts_with("shard-") {
            if !disk.list(&path).trying_to("list", &path)?.is_empty() {
                return Err(StorageError::damaged(
                    &root.join(MANIFEST),
                    0,
                    "the file is missing",
                ));
            }
        } else if name != NEXT_MANIFEST && name != "lost+found" && !name.starts_with('.') {
            let reason = format!(
                "is not a Ruvio data directory: it holds {name:?} and no {MANIFEST}. \
                 Give --data-dir an empty or new directory"
            );
            return Err(StorageError::unusable(root, reason));
        }
    }
    Ok(())
}

fn set_up(disk: &dyn Disk, root: &Path, lock: &dyn LockedDir, manifest: &Manifest) -> Result {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    for shard in 0..manifest.shards.len() {
        create_dirs(disk, &shard_dir(root, shard))?;
    }
    // Any of these may be new. One that we may not open, or cannot sync, was not made by us.
    for dir in root.ancestors() {
        match disk.sync_dir(dir) {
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
    write_next_manifest(disk, root, manifest)?;
    switch_manifest(disk, root, lock)
}

fn write_next_manifest(disk: &dyn Disk, root: &Path, manifest: &Manifest) -> Result {
    let path = root.join(NEXT_MANIFEST);
    let file = disk.create(&path).trying_to("create", &path)?;
    file.write_at(0, &manifest.seal())
        .trying_to("write", &path)?;
    file.sync().trying_to("sync", &path)
}

fn switch_manifest(disk: &dyn Disk, root: &Path, lock: &dyn LockedDir) -> Result {
    let path = root.join(MANIFEST);
    disk.rename(&root.join(NEXT_MANIFEST), &path)
        .trying_to("replace", &path)?;
    lock.sync().trying_to("sync", root)
}
