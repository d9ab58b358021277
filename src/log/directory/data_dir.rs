//! `DataDir` is a locked data directory. Every change to its set of files goes through one atomic
//! replacement of the manifest.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use super::budget::DiskBudget;
use super::damage::{DamageStatus, KnownDamage};
use super::layout::{DirLayout, NEXT_MANIFEST, UNFINISHED_RESTORE};
use super::pins::Pins;
use super::storage_dir::{NewFile, StorageDir, create_last_dir};
use crate::log::disk::{Disk, LockedDir, is_url};
use crate::log::error::{IoContext, Result, StorageError};
use crate::log::format::file_kind::FileKind;
use crate::log::format::lineage::Generation;
use crate::log::format::manifest::{MANIFEST, Manifest};
use crate::log::format::metadata::{MetadataBlock, write_whole};
use crate::log::format::shard_files::ShardFiles;

/// A file may take this much on disk beyond its length, in whole blocks and metadata.
const FILE_SLACK_BYTES: u64 = 64 << 10;

/// `DataDir` is a data directory that this process has locked.
///
/// Changes to it wait for the disk and for each other, so a shard's thread leaves them to
/// background jobs.
pub struct DataDir {
    storage_dir: StorageDir,
    /// The manifest as it is on disk. This lock is only held briefly.
    manifest: Mutex<Arc<Manifest>>,
    /// Whether it is unknown which manifest is durable. This lock is held throughout a change, so
    /// it also serializes changes.
    is_in_doubt: Mutex<bool>,
    pins: Vec<Pins>,
    disk_budget: DiskBudget,
    /// For each shard, the last record that its running log has synced. Every change of the
    /// manifest records them all, so that many shards need no more writes of it than one.
    synced: Vec<AtomicU64>,
    /// The damage that readers have found in listed files. This lock is taken before `manifest`.
    known_damage: Mutex<KnownDamage>,
    /// This is replaced only when the directory is created again, after it was deleted or moved.
    lock: Mutex<Arc<dyn LockedDir>>,
    /// The contents of the small files in the root, by name, for a directory that is created again.
    small_files: Mutex<BTreeMap<&'static str, Arc<[u8]>>>,
    /// Whether the directory's files are being replaced, after which a new `DataDir` takes over.
    is_retired: AtomicBool,
}

impl Deref for DataDir {
    type Target = StorageDir;

    fn deref(&self) -> &StorageDir {
        &self.storage_dir
    }
}

impl DataDir {
    /// Locks the directory, and initializes it if it is missing or empty. A directory that holds
    /// anything is left unchanged.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        shards: usize,
        seed: u64,
        now_ms: u64,
    ) -> Result<Self> {
        if is_url(root) {
            let reason = "cannot be a data directory, which must be on a local file system";
            return Err(StorageError::unusable(root, reason));
        }
        let root = &std::path::absolute(root).trying_to("find", root)?;
        create_last_dir(&*disk, root)?;
        let lock = lock(&*disk, root, "Stop it, or choose another --data-dir")?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let layout = DirLayout::of(&*disk, root)?;
        let refuse = |reason: &str| Err(StorageError::unusable(root, reason));
        let manifest = match &layout {
            DirLayout::Data | DirLayout::Unlisted => Manifest::read(&*disk, root)?,
            // An empty state never replaces existing files.
            DirLayout::Empty => Manifest::empty(rng.u128(..).to_le_bytes(), shards, now_ms),
            DirLayout::Backup(_) => {
                return refuse(
                    "is a backup. Make a data directory from it with `wal-tools restore`",
                );
            }
            DirLayout::UnfinishedRestore => return refuse(UNFINISHED_RESTORE),
            DirLayout::Foreign(name) => {
                return refuse(&format!(
                    "is not a Ruvio data directory: it holds {name:?} and no {MANIFEST}. \
                     Give --data-dir an empty or new directory"
                ));
            }
        };
        let found = manifest.shards.len();
        if found != shards {
            return refuse(&format!(
                "has a shard count of {found}, not {shards}. Start with --shards {found}, \
                 or change it with `wal-tools compact {} --shards {shards}`",
                root.display()
            ));
        }
        let storage_dir = StorageDir::new(disk, root, MANIFEST, manifest.identity, rng);
        if layout == DirLayout::Empty {
            storage_dir.set_up(shards)?;
            publish_manifest(&storage_dir, &*lock, NEXT_MANIFEST, &manifest)?;
            tracing::info!("created a new, empty database in {}", root.display());
        } else {
            tracing::info!("opening the existing database in {}", root.display());
        }
        Self::new(storage_dir, lock, manifest)
    }

    /// Takes over a directory that is already locked. The caller read `manifest` under `lock`.
    pub fn new(
        storage_dir: StorageDir,
        lock: impl Into<Arc<dyn LockedDir>>,
        manifest: Manifest,
    ) -> Result<Self> {
        for (shard, files) in manifest.shards.iter().enumerate() {
            storage_dir.use_ids_above_those_of(shard, files)?;
        }
        Ok(Self {
            disk_budget: DiskBudget::new(&storage_dir, manifest.shards.len()),
            synced: manifest.shards.iter().map(|_| AtomicU64::new(0)).collect(),
            storage_dir,
            pins: manifest.shards.iter().map(|_| Pins::default()).collect(),
            manifest: Mutex::new(Arc::new(manifest)),
            is_in_doubt: Mutex::new(false),
            known_damage: Mutex::default(),
            lock: Mutex::new(lock.into()),
            small_files: Mutex::default(),
            is_retired: false.into(),
        })
    }

    /// Reads the directory from disk again, and returns a new `DataDir` that shares the lock.
    pub fn successor(&self) -> Result<Self> {
        let manifest = Manifest::read(&*self.disk, &self.root)?;
        let storage_dir = self.with_identity(manifest.identity);
        let mut successor = Self::new(storage_dir, self.held_lock(), manifest)?;
        successor.small_files = locked(&self.small_files).clone().into();
        successor.known_damage = locked(&self.known_damage).counters_only().into();
        Ok(successor)
    }

    fn held_lock(&self) -> Arc<dyn LockedDir> {
        locked(&self.lock).clone()
    }

    /// Returns whether the root still names the directory that this server has locked.
    pub fn is_in_place(&self) -> Result<bool> {
        let is_in_place = self.held_lock().is_at(&self.root);
        is_in_place.trying_to("find", &self.root)
    }

    /// Puts back what has been deleted of the shard's directory and of the small files.
    ///
    /// The root itself is created again only if `may_create_root` is set. Its volume may have been
    /// unmounted, or an operator may be making room for another directory.
    pub fn restore_layout(&self, shard: usize, may_create_root: bool) -> Result {
        let disk = &*self.disk;
        // Several shards may try this at once, and only one may take the lock on a new root.
        let is_in_doubt = locked(&self.is_in_doubt);
        if !self.is_in_place()? {
            if !may_create_root {
                let reason = "has been deleted or moved under the server. Move it back, or send \
                              SAVE to write the data in memory to a new directory at that path";
                return Err(StorageError::unusable(&self.root, reason));
            }
            let remedy = "Move it away, and send SAVE again";
            create_last_dir(disk, &self.root)?;
            let new_lock = lock(disk, &self.root, remedy)?;
            if DirLayout::of(disk, &self.root)? != DirLayout::Empty {
                let reason =
                    format!("has been replaced by a directory that is not empty. {remedy}");
                return Err(StorageError::unusable(&self.root, reason));
            }
            self.set_up(self.pins.len())?;
            *locked(&self.lock) = new_lock.into();
        }
        create_last_dir(disk, &self.shard_dir(shard))?;
        let small_files = locked(&self.small_files);
        let names = disk.list(&self.root).trying_to("list", &self.root)?;
        for (name, bytes) in &*small_files {
            if !names.iter().any(|found| found == name) {
                let temporary_name = format!("{name}.tmp");
                write_whole(disk, &self.root.join(&temporary_name), bytes)?;
                rename_durably(self, &*self.held_lock(), &temporary_name, name)?;
            }
        }
        drop(is_in_doubt);
        self.held_lock().sync().trying_to("sync", &self.root)
    }

    /// Remembers the contents of a small file in the root, for `restore_layout`.
    pub fn remember_file(&self, name: &'static str, bytes: &[u8]) {
        locked(&self.small_files).insert(name, bytes.into());
    }

    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub fn generation(&self) -> u64 {
        locked(&self.manifest).generation()
    }

    /// Replaces a small file in the root atomically. On a full volume, the first shard's deletion
    /// reserve makes room for it.
    pub fn replace_file(&self, name: &'static str, temporary_name: &str, bytes: &[u8]) -> Result {
        let replace = || {
            write_whole(&*self.disk, &self.root.join(temporary_name), bytes)?;
            rename_durably(self, &*self.held_lock(), temporary_name, name)
        };
        // A file at this path would make the directory that has taken its name unusable.
        if !self.is_in_place()? {
            return Err(StorageError::removed(&self.root));
        }
        let mut small_files = locked(&self.small_files);
        self.retry_with_reserve(0, temporary_name, bytes.len(), replace)?;
        small_files.insert(name, bytes.into());
        Ok(())
    }

    /// Runs `replace`, which writes `len` bytes to the file `temporary_name` and renames it. If that
    /// file does not fit, the old one is intact, and the shard's deletion reserve makes room.
    fn retry_with_reserve(
        &self,
        shard: usize,
        temporary_name: &str,
        len: usize,
        mut replace: impl FnMut() -> Result,
    ) -> Result {
        match replace() {
            Err(error) if error.is_disk_full() && error.path().ends_with(temporary_name) => {
                let released_bytes = len as u64 + FILE_SLACK_BYTES;
                self.disk_budget
                    .with_released(self, shard, released_bytes, replace)
            }
            replaced => replaced,
        }
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        locked(&self.manifest).clone()
    }

    pub fn pins(&self, shard: usize) -> &Pins {
        &self.pins[shard]
    }

    #[inline]
    pub fn disk_budget(&self) -> &DiskBudget {
        &self.disk_budget
    }

    /// Notes that a shard's log is synced up to this record, for the next change of the manifest.
    pub fn note_synced(&self, shard: usize, sequence: u64) {
        self.synced[shard].store(sequence, SeqCst);
    }

    /// Returns the last record that a shard's log is known to have synced. A manifest that is taken
    /// afterwards lists the segment which holds that record, unless a snapshot has replaced it.
    pub fn synced(&self, shard: usize) -> u64 {
        let noted = self.synced[shard].load(SeqCst);
        noted.max(self.manifest().shards[shard].synced)
    }

    /// Rewrites the manifest, only to record what `note_synced` has been told.
    pub fn record_synced(&self) -> Result {
        self.change(None, None, |_| {})
    }

    pub fn follower_count(&self) -> usize {
        self.pins.iter().map(Pins::follower_count).sum()
    }

    /// Remembers and logs `error` if it is the first to report damage in the manifest or in a
    /// listed file. A file that was removed while it was being read is not damaged.
    pub fn note_damage(&self, error: &StorageError) {
        if !error.is_stored_damage() || self.is_retired() {
            return;
        }
        let mut known = locked(&self.known_damage);
        let path = error.path();
        let is_new = (path == self.listing_path || self.lists(path)) && known.insert(error);
        drop(known);
        if is_new {
            tracing::error!("found damage in the stored data: {error}");
        }
    }

    /// Fails with the remembered error if `path` is known to be damaged.
    pub fn check_known_damage(&self, path: &Path) -> Result {
        let error = locked(&self.known_damage).in_file(path).cloned();
        error.map_or(Ok(()), Err)
    }

    /// Returns the first damage that was found in a file which is still part of the data.
    pub fn first_damage(&self) -> Option<StorageError> {
        locked(&self.known_damage).first().cloned()
    }

    /// Returns the known damage in the shard's files. The manifest counts as a file of shard 0.
    pub fn damage_of(&self, shard: usize) -> Vec<StorageError> {
        let is_own = |error: &&StorageError| {
            error.path().starts_with(self.shard_dir(shard))
                || (shard == 0 && error.path() == self.listing_path)
        };
        let known = locked(&self.known_damage);
        known.all().iter().filter(is_own).cloned().collect()
    }

    pub fn count_scrub_pass(&self) {
        locked(&self.known_damage).count_scrub_pass();
    }

    pub fn damage_status(&self) -> DamageStatus {
        locked(&self.known_damage).status()
    }

    /// Returns whether `path` names a segment or a snapshot that the manifest lists.
    pub fn lists(&self, path: &Path) -> bool {
        let manifest = self.manifest();
        (0..manifest.shards.len())
            .any(|shard| path.starts_with(self.shard_dir(shard)) && manifest.lists(shard, path))
    }

    /// Takes a manifest that has just been written. That ends the damage to the old manifest, and
    /// to the files that the new one does not list.
    fn set_manifest(&self, manifest: Manifest) {
        let mut known = locked(&self.known_damage);
        *locked(&self.manifest) = Arc::new(manifest);
        known.retain(|path| self.lists(path));
    }

    /// Returns whether a change failed at a point where either the old or the new manifest may be
    /// the durable one. No further change is then accepted.
    pub fn is_in_doubt(&self) -> bool {
        *locked(&self.is_in_doubt)
    }

    pub fn files(&self, shard: usize) -> ShardFiles {
        self.manifest().shards[shard].clone()
    }

    /// Removes the shard's files that the manifest does not list.
    pub fn remove_strays(&self, shard: usize) -> Result {
        // A killed process may have left a manifest that a power cut could still take back.
        self.held_lock().sync().trying_to("sync", &self.root)?;
        for file in self.shard(shard, &self.files(shard)).strays()? {
            self.remove_unneeded(shard, file);
        }
        Ok(())
    }

    /// Replaces the whole manifest, for a tool that has the directory to itself. The files that
    /// `manifest` lists must be durable.
    pub fn replace(&self, manifest: Manifest) -> Result {
        publish_manifest(self, &*self.held_lock(), NEXT_MANIFEST, &manifest)?;
        self.set_manifest(manifest);
        // The noted sequences belong to logs that the new manifest does not list.
        for synced in &self.synced {
            synced.store(0, SeqCst);
        }
        Ok(())
    }

    /// Changes a shard's list of files atomically. If a file is `added`, `edit` must list it. The
    /// files that `edit` takes off the list are removed once the new manifest is durable.
    pub fn update(
        &self,
        shard: usize,
        added: Option<(FileKind, NewFile)>,
        edit: impl FnOnce(&mut ShardFiles),
    ) -> Result {
        self.change(Some(shard), added, |manifest| {
            edit(&mut manifest.shards[shard])
        })
    }

    /// Replaces the list of generations. No shard may be appending to its log, and every stored
    /// record must belong to the history that `generations` describes.
    pub fn set_generations(&self, generations: Vec<Generation>) -> Result {
        self.change(Some(0), None, |manifest| manifest.generations = generations)
    }

    /// Publishes an edited manifest. `edit` may change only the files of `shard`, whose deletion
    /// reserve makes room for the manifest on a full disk.
    fn change(
        &self,
        shard: Option<usize>,
        mut added: Option<(FileKind, NewFile)>,
        edit: impl FnOnce(&mut Manifest),
    ) -> Result {
        // Whatever has taken the directory's name may belong to another server.
        if !self.is_in_place()? {
            return Err(StorageError::removed(&self.root));
        }
        if let Some((shard, (kind, new))) = shard.zip(added.as_mut()) {
            self.finish(shard, *kind, new)?;
        }
        let mut is_in_doubt = locked(&self.is_in_doubt);
        if *is_in_doubt {
            let reason = "could not be written earlier. Check the disk, then restart the server";
            return Err(StorageError::unusable(&self.listing_path, reason));
        }
        let old = self.manifest();
        let mut manifest = Manifest::clone(&old);
        edit(&mut manifest);
        for (files, synced) in manifest.shards.iter_mut().zip(&self.synced) {
            files.synced = files.synced.max(synced.load(SeqCst));
        }
        let bytes = manifest.encode_block();
        let mut publish = || {
            write_whole(&*self.disk, &self.root.join(NEXT_MANIFEST), &bytes)?;
            // From here on the durable manifest may name the new file, so it must stay.
            if let Some((_, new)) = &mut added {
                new.keep();
            }
            *is_in_doubt = true;
            rename_durably(self, &*self.held_lock(), NEXT_MANIFEST, MANIFEST)?;
            *is_in_doubt = false;
            Ok(())
        };
        match shard {
            Some(shard) => self.retry_with_reserve(shard, NEXT_MANIFEST, bytes.len(), publish)?,
            None => publish()?,
        }

        let shard = shard.unwrap_or(0);
        let kept: HashSet<_> = manifest.shards[shard].files().collect();
        self.set_manifest(manifest);
        drop(is_in_doubt);
        for file in old.shards[shard]
            .files()
            .filter(|file| !kept.contains(file))
        {
            self.remove_unneeded(shard, file);
        }
        Ok(())
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

/// Locks `root` against every other writer. If another process holds the lock, the error ends with
/// `remedy`.
pub fn lock(disk: &dyn Disk, root: &Path, remedy: &str) -> Result<Box<dyn LockedDir>> {
    match disk.lock_dir(root) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            let reason = format!("is in use by another process. {remedy}");
            Err(StorageError::unusable(root, reason))
        }
        lock => lock.trying_to("lock", root),
    }
}

/// Replaces the manifest atomically, by way of the file `temporary_name`.
pub fn publish_manifest(
    storage_dir: &StorageDir,
    lock: &dyn LockedDir,
    temporary_name: &str,
    manifest: &Manifest,
) -> Result {
    write_whole(
        &*storage_dir.disk,
        &storage_dir.root.join(temporary_name),
        &manifest.encode_block(),
    )?;
    rename_durably(storage_dir, lock, temporary_name, MANIFEST)
}

/// Gives a synced file in the root its final name, and syncs the directory.
pub fn rename_durably(
    storage_dir: &StorageDir,
    lock: &dyn LockedDir,
    from: &str,
    to: &str,
) -> Result {
    let root = &storage_dir.root;
    let path = root.join(to);
    let renamed = storage_dir.disk.rename(&root.join(from), &path);
    renamed.trying_to("replace", &path)?;
    lock.sync().trying_to("sync", root)
}
