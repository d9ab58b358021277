//! `DiskBudget` shares the volume's free space between the shards, and keeps space in reserve.
//!
//! Each shard keeps two files of unused, allocated space. The *snapshot reserve* becomes the next
//! snapshot, so a checkpoint needs no free space. The *deletion reserve* is given up piece by piece
//! when the volume is full, so that deletions can still be logged. The reserves are files, and not
//! only numbers, because other programs can fill the volume too.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::layout::{DELETION_RESERVE, SNAPSHOT_RESERVE};
use super::storage_dir::{NewFile, StorageDir};
use crate::log::disk::{Disk, DiskFile, Volume};
use crate::log::error::{IoContext, Result};

/// Writes that add data leave this much of the volume free, for the rest of the machine.
const HEADROOM_BYTES_MAX: u64 = 64 << 20;
/// The headroom of a small volume is only its size divided by this.
const HEADROOM_ONE_IN: u64 = 16;

impl Volume {
    /// Returns the free space that data and scratch files may take.
    pub fn usable_bytes(self) -> u64 {
        let headroom = HEADROOM_BYTES_MAX.min(self.size_bytes / HEADROOM_ONE_IN);
        self.available_bytes.saturating_sub(headroom)
    }
}

/// `ReserveSizes` holds the sizes that a shard's two reserves should have.
#[derive(Clone, Copy, Default)]
pub struct ReserveSizes {
    pub snapshot_bytes: u64,
    pub deletion_bytes: u64,
}

/// `DiskBudget` holds the reserves of all shards, and what the shards tell each other about the
/// volume that they share.
pub struct DiskBudget {
    /// One lock covers all shards, so that no two count on the same free bytes.
    reserves: Mutex<Vec<Reserves>>,
    /// For each shard, whether a checkpoint of it is running or would free space.
    can_free: Vec<AtomicBool>,
    /// How many shards have failed to get the space that they need.
    short_shards: AtomicUsize,
    /// How many checkpoints have ended. Each one may have freed space.
    checkpoint_count: AtomicU64,
}

struct Reserves {
    snapshot: Reserve,
    deletion: Reserve,
    /// The sizes that the shard last counted on.
    sizes: ReserveSizes,
    /// The size of the last snapshot reserve, for as long as a snapshot is being written into it.
    reservation: Weak<u64>,
}

struct Reserve {
    path: PathBuf,
    file: Option<Arc<dyn DiskFile>>,
    len: u64,
}

impl Reserves {
    /// Returns the part of `sizes.snapshot_bytes` that the file of a running checkpoint does not
    /// hold.
    fn bytes_to_reserve(&self, sizes: ReserveSizes) -> u64 {
        let in_use_bytes = self.reservation.upgrade().map_or(0, |bytes| *bytes);
        sizes.snapshot_bytes.saturating_sub(in_use_bytes)
    }

    /// Returns how much space the shard must get back, as after a checkpoint, before another shard
    /// may take any.
    fn missing_bytes(&self) -> u64 {
        let wanted_bytes = self.bytes_to_reserve(self.sizes) + self.sizes.deletion_bytes;
        wanted_bytes.saturating_sub(self.held_bytes())
    }

    fn held_bytes(&self) -> u64 {
        self.snapshot.len + self.deletion.len
    }

    fn resize(&mut self, disk: &dyn Disk, snapshot_bytes: u64, deletion_bytes: u64) -> Result {
        let mut resizes = [
            (&mut self.deletion, deletion_bytes),
            (&mut self.snapshot, snapshot_bytes),
        ];
        // A reserve that shrinks goes first, since the other reserve may need its space.
        resizes.sort_by_key(|(reserve, len)| *len > reserve.len);
        for (reserve, len) in resizes {
            reserve.resize(disk, len)?;
        }
        Ok(())
    }
}

impl Reserve {
    fn at(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            len: 0,
        }
    }

    fn resize(&mut self, disk: &dyn Disk, len: u64) -> Result {
        if len == self.len {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => {
                let file = disk.create(&self.path).trying_to("create", &self.path)?;
                self.file.insert(file)
            }
        };
        if len < self.len {
            file.truncate(len).trying_to("shorten", &self.path)?;
        } else if let Err(error) = file.allocate(len) {
            // A failed allocation keeps the blocks that it has found.
            file.truncate(self.len).trying_to("shorten", &self.path)?;
            return Err(error).trying_to("allocate", &self.path);
        }
        self.len = len;
        Ok(())
    }

    /// Closes the file if someone has deleted it, so that its space is free to be reserved again.
    fn forget_if_deleted(&mut self) -> Result {
        if let Some(file) = &self.file
            && !file.is_at(&self.path).trying_to("find", &self.path)?
        {
            self.file = None;
            self.len = 0;
        }
        Ok(())
    }

    fn remove(&mut self, disk: &dyn Disk) -> Result {
        self.file = None;
        self.len = 0;
        match disk.remove(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.trying_to("remove", &self.path),
        }
    }
}

impl DiskBudget {
    pub fn new(storage_dir: &StorageDir, shards: usize) -> Self {
        let reserves = (0..shards).map(|shard| Reserves {
            snapshot: Reserve::at(storage_dir.shard_dir(shard).join(SNAPSHOT_RESERVE)),
            deletion: Reserve::at(storage_dir.shard_dir(shard).join(DELETION_RESERVE)),
            sizes: ReserveSizes::default(),
            reservation: Weak::new(),
        });
        Self {
            reserves: Mutex::new(reserves.collect()),
            can_free: (0..shards).map(|_| AtomicBool::new(false)).collect(),
            short_shards: AtomicUsize::new(0),
            checkpoint_count: AtomicU64::new(0),
        }
    }

    fn reserves(&self) -> MutexGuard<'_, Vec<Reserves>> {
        self.reserves.lock().expect("no holder panics")
    }

    /// Brings a shard's reserves to `sizes`, then runs `create`, which takes `len` more bytes.
    /// Unless the volume has room for all of that, this fails with a full-disk error and takes
    /// nothing.
    pub fn allocate<T>(
        &self,
        storage_dir: &StorageDir,
        shard: usize,
        sizes: ReserveSizes,
        len: u64,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut all = self.reserves();
        let others = all.iter().enumerate().filter(|(other, _)| *other != shard);
        let missing_for_others: u64 = others.map(|(_, reserves)| reserves.missing_bytes()).sum();
        let reserves = &mut all[shard];
        reserves.snapshot.forget_if_deleted()?;
        reserves.deletion.forget_if_deleted()?;
        let mut snapshot_bytes = reserves.bytes_to_reserve(sizes);
        // Between two segments, a modest surplus is not worth the file system's work.
        let has_modest_surplus =
            (snapshot_bytes..=2 * snapshot_bytes).contains(&reserves.snapshot.len);
        if has_modest_surplus && len == 0 && !self.is_any_shard_short() {
            snapshot_bytes = reserves.snapshot.len;
        }
        let held = reserves.held_bytes();
        let needed = (snapshot_bytes + sizes.deletion_bytes + len).saturating_sub(held);
        if needed > 0 && needed + missing_for_others > storage_dir.volume()?.usable_bytes() {
            return disk_full(&storage_dir.root);
        }
        reserves.resize(&*storage_dir.disk, snapshot_bytes, sizes.deletion_bytes)?;
        reserves.sizes = sizes;
        create()
    }

    /// Brings a shard's reserves on a full volume as near to `sizes` as possible, using the
    /// headroom too. The deletion reserve has priority, unless the next snapshot is small: then the
    /// snapshot reserve has, because its checkpoint frees the rest.
    pub fn refill(&self, storage_dir: &StorageDir, shard: usize, sizes: ReserveSizes) -> Result {
        let mut all = self.reserves();
        let reserves = &mut all[shard];
        let held = reserves.held_bytes();
        reserves.sizes = sizes;
        // A little stays free, for small files.
        let available = storage_dir.volume()?.available_bytes;
        let total = held + available - (available / 8).min(sizes.deletion_bytes / 16);
        let wanted = reserves.bytes_to_reserve(sizes);
        let left_by_deletions = total.saturating_sub(sizes.deletion_bytes);
        let snapshot_bytes = if wanted <= total - total / 4 {
            wanted
        } else {
            wanted.min(left_by_deletions.max(reserves.snapshot.len))
        };
        let deletion_bytes = sizes.deletion_bytes.min(total - snapshot_bytes);
        reserves.resize(&*storage_dir.disk, snapshot_bytes, deletion_bytes)
    }

    /// Runs `create` with a length in `lens`. The space comes out of the volume's headroom or the
    /// deletion reserve, and `kept_bytes` of those stay untouched. Only half of the rest is taken
    /// if that is enough, so that the next deletion finds room too.
    pub fn allocate_for_deletions<T>(
        &self,
        storage_dir: &StorageDir,
        shard: usize,
        lens: RangeInclusive<u64>,
        kept_bytes: u64,
        create: impl FnOnce(u64) -> Result<T>,
    ) -> Result<T> {
        let mut all = self.reserves();
        let reserve = &mut all[shard].deletion;
        let available = storage_dir.volume()?.available_bytes;
        let total = (available + reserve.len).saturating_sub(kept_bytes);
        let (len_min, len_max) = lens.into_inner();
        if len_min > total {
            return disk_full(&storage_dir.root);
        }
        let len = len_max.min(total / 2).max(len_min);
        reserve.resize(&*storage_dir.disk, reserve.len.saturating_sub(len))?;
        create(len)
    }

    /// Frees `bytes` of the deletion reserve while `replace` writes a file in place of another,
    /// and then takes back what it can, before another program does.
    pub fn with_released(
        &self,
        storage_dir: &StorageDir,
        shard: usize,
        bytes: u64,
        replace: impl FnOnce() -> Result,
    ) -> Result {
        let reserve = &mut self.reserves()[shard].deletion;
        let len = reserve.len;
        reserve.resize(&*storage_dir.disk, len.saturating_sub(bytes))?;
        let replaced = replace();
        let restored = storage_dir.volume().and_then(|volume| {
            reserve.resize(
                &*storage_dir.disk,
                len.min(reserve.len + volume.available_bytes),
            )
        });
        if let Err(error) = restored {
            // The file is replaced all the same, and the next segment job refills the reserve.
            tracing::warn!("{error}");
        }
        replaced
    }

    /// Turns the snapshot reserve into a file for a snapshot, whose writer must cut it to length.
    pub fn create_snapshot(&self, storage_dir: &StorageDir, shard: usize) -> Result<NewFile> {
        let reserves = &mut self.reserves()[shard];
        reserves.snapshot.forget_if_deleted()?;
        let Some(file) = reserves.snapshot.file.clone() else {
            return storage_dir.create(shard);
        };
        let reservation = Arc::new(reserves.snapshot.len);
        let new = storage_dir.adopt(shard, &reserves.snapshot.path, file, reservation.clone())?;
        reserves.reservation = Arc::downgrade(&reservation);
        reserves.snapshot.file = None;
        reserves.snapshot.len = 0;
        Ok(new)
    }

    /// Notes that a checkpoint has ended, successfully or not, so that shards look for space again.
    pub fn end_checkpoint(&self) {
        self.checkpoint_count.fetch_add(1, SeqCst);
    }

    /// Returns the sizes of the reserves that an earlier process has left in a shard's directory.
    pub fn stored_sizes(&self, disk: &dyn Disk, shard: usize) -> Result<ReserveSizes> {
        let reserves = &self.reserves()[shard];
        let len_of = |Reserve { path, .. }: &Reserve| match disk.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            file => file.and_then(|file| file.len()).trying_to("measure", path),
        };
        Ok(ReserveSizes {
            snapshot_bytes: len_of(&reserves.snapshot)?,
            deletion_bytes: len_of(&reserves.deletion)?,
        })
    }

    /// Frees both reserves, for a start or a tool that needs the space.
    pub fn remove_reserves(&self, disk: &dyn Disk, shard: usize) -> Result {
        let reserves = &mut self.reserves()[shard];
        reserves.snapshot.remove(disk)?;
        reserves.deletion.remove(disk)
    }

    pub fn checkpoint_count(&self) -> u64 {
        self.checkpoint_count.load(SeqCst)
    }

    /// Tells the other shards whether a checkpoint of `shard` is running or would free space.
    #[inline]
    pub fn set_can_free(&self, shard: usize, can_free: bool) {
        if self.can_free[shard].load(SeqCst) != can_free {
            self.can_free[shard].store(can_free, SeqCst);
        }
    }

    pub fn can_any_shard_free(&self) -> bool {
        self.can_free.iter().any(|can_free| can_free.load(SeqCst))
    }

    /// Counts a shard that has become short of space, or stops counting it.
    pub(in crate::log) fn count_short_shard(&self, is_short: bool) {
        if is_short {
            self.short_shards.fetch_add(1, SeqCst);
        } else {
            self.short_shards.fetch_sub(1, SeqCst);
        }
    }

    #[inline]
    pub fn is_any_shard_short(&self) -> bool {
        self.short_shards.load(SeqCst) > 0
    }
}

fn disk_full<T>(root: &Path) -> Result<T> {
    let cause = "the volume is full. Give it more space, or delete keys unless this is a replica";
    Err(io::Error::new(ErrorKind::StorageFull, cause)).trying_to("reserve space in", root)
}
