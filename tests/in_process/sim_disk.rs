//! `SimDisk` is a disk in memory that does the worst that a real disk may.
//!
//! - At a power cut each unsynced sector is old or new, whatever the order of the writes; an
//!   unsynced length is old or new; and each unsynced creation, rename or removal is kept or not.
//! - A failed write may have written a part.
//! - A failed sync forgets that the sectors were unsynced. Reads still show them, and a later sync
//!   succeeds without storing them.
//! - The disk fills up, fails the nth call, or fails all calls from the nth on.
//! - Tests can change any byte, and make the disk ignore some syncs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use crate::log::{Disk, DiskFile, LockedDir, Mapping, Volume};

const SECTOR: usize = 512;

/// `SimDisk` is a simulated disk. Clones share its contents.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl Default for SimDisk {
    /// A new disk has the directories in which tests put their data and their backups.
    fn default() -> Self {
        let names = BTreeMap::from(["/srv", "/mnt"].map(|path| (path.into(), Node::Dir)));
        Self(Arc::new(Mutex::new(State {
            stored_names: names.clone(),
            names,
            ..State::default()
        })))
    }
}

/// `Faults` holds the faults that a test has asked for.
#[derive(Clone, Default)]
pub struct Faults {
    pub capacity: Option<usize>,
    /// Fails this one call, as counted in `State::calls`.
    pub fail_call: Option<u64>,
    /// Fails this call and all later ones.
    pub fail_from_call: Option<u64>,
    /// Fails the next sync of a file with this ending.
    pub fail_sync_of: Option<&'static str>,
    /// Does nothing, successfully, when asked to sync a file or directory with this ending.
    pub ignore_syncs_of: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Dir,
    File(usize),
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced_sectors: BTreeSet<usize>,
}

/// Names that change together, or not at all.
type NameChange = Vec<(PathBuf, Option<Node>)>;

/// `State` holds the files and names of a simulated disk, both as cached and as stored.
#[derive(Clone, Default)]
pub struct State {
    pub faults: Faults,
    pub calls: u64,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, Node>,
    stored_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<NameChange>,
}

fn change_names(names: &mut BTreeMap<PathBuf, Node>, change: &NameChange) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

impl Inode {
    fn store(&mut self, keeps_length: bool, mut keeps_sector: impl FnMut() -> bool) {
        if keeps_length {
            self.stored.resize(self.cached.len(), 0);
        }
        for sector in std::mem::take(&mut self.unsynced_sectors) {
            let end = ((sector + 1) * SECTOR)
                .min(self.stored.len())
                .min(self.cached.len());
            if keeps_sector() && sector * SECTOR < end {
                self.stored[sector * SECTOR..end]
                    .copy_from_slice(&self.cached[sector * SECTOR..end]);
            }
        }
    }
}

impl State {
    fn call(&mut self) -> io::Result<()> {
        self.calls += 1;
        let Faults {
            fail_call,
            fail_from_call,
            ..
        } = self.faults;
        if fail_call == Some(self.calls) || fail_from_call.is_some_and(|from| self.calls >= from) {
            return Err(io::Error::other("simulated fault"));
        }
        Ok(())
    }

    /// Returns whether the process is as good as dead, because all calls fail.
    pub fn is_dead(&self) -> bool {
        self.faults
            .fail_from_call
            .is_some_and(|from| self.calls >= from)
    }

    fn rename(&mut self, change: NameChange) {
        change_names(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(inode)) => Ok(*inode),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn check_dir(&self, path: Option<&Path>) -> io::Result<()> {
        let is_there = path
            .is_none_or(|path| path.parent().is_none() || self.names.get(path) == Some(&Node::Dir));
        if is_there {
            Ok(())
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }

    fn grow(&mut self, inode: usize, len: usize) -> io::Result<()> {
        let extra = len.saturating_sub(self.inodes[inode].cached.len());
        if extra > 0 {
            if self
                .faults
                .capacity
                .is_some_and(|capacity| self.used_bytes() + extra > capacity)
            {
                return Err(ErrorKind::StorageFull.into());
            }
            self.inodes[inode].cached.resize(len, 0);
        }
        Ok(())
    }

    fn named_files(&self) -> impl Iterator<Item = (&PathBuf, &Vec<u8>)> {
        self.names.iter().filter_map(|(path, node)| match node {
            Node::File(inode) => Some((path, &self.inodes[*inode].cached)),
            Node::Dir => None,
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.named_files().map(|(_, bytes)| bytes.len()).sum()
    }
}

fn ends_with(path: &Path, ending: Option<&str>) -> bool {
    ending.is_some_and(|ending| path.to_string_lossy().ends_with(ending))
}

fn is_reserve(path: &Path) -> bool {
    ends_with(path, Some(".reserve"))
}

impl SimDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Returns a copy of the disk as it would be if the process were killed now.
    pub fn after_kill(&self) -> Self {
        let mut state = self.state().clone();
        let Faults {
            capacity,
            ignore_syncs_of,
            ..
        } = state.faults;
        state.faults = Faults {
            capacity,
            ignore_syncs_of,
            ..Faults::default()
        };
        let named: Vec<_> = state
            .names
            .values()
            .chain(state.stored_names.values())
            .copied()
            .collect();
        let pending: Vec<_> = state
            .unsynced_names
            .iter()
            .flatten()
            .filter_map(|(_, node)| *node)
            .collect();
        for (index, inode) in state.inodes.iter_mut().enumerate() {
            if !named.contains(&Node::File(index)) && !pending.contains(&Node::File(index)) {
                *inode = Inode::default();
            }
        }
        Self(Arc::new(Mutex::new(state)))
    }

    /// Returns a copy of the disk as it might be after a power cut now.
    pub fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let disk = self.after_kill();
        let mut guard = disk.state();
        let state = &mut *guard;
        let percent_kept = [0, 30, 70, 95, 100][rng.usize(..5)];
        let mut keeps = || rng.u32(..100) < percent_kept;
        for change in std::mem::take(&mut state.unsynced_names) {
            if keeps() {
                change_names(&mut state.stored_names, &change);
            }
        }
        let all = state.stored_names.clone();
        state.stored_names.retain(|path, _| {
            path.ancestors()
                .all(|dir| dir.parent().is_none() || all.contains_key(dir))
        });
        state.names = state.stored_names.clone();
        for inode in &mut state.inodes {
            inode.store(keeps(), &mut keeps);
            inode.cached.clone_from(&inode.stored);
        }
        drop(guard);
        disk
    }

    /// Removes a file or a whole directory behind the server's back.
    pub fn remove_all(&self, path: &Path) {
        let state = &mut *self.state();
        state.names.retain(|name, _| !name.starts_with(path));
        state.stored_names.retain(|name, _| !name.starts_with(path));
    }

    pub fn remove_reserves(&self) {
        let state = &mut *self.state();
        state.names.retain(|name, _| !is_reserve(name));
        state.stored_names.retain(|name, _| !is_reserve(name));
    }

    /// Returns all files except the reserves, which hold only unused space.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.state()
            .named_files()
            .filter(|(path, _)| !is_reserve(path))
            .map(|(path, bytes)| (path.clone(), bytes.clone()))
            .collect()
    }

    /// Returns the size of all files except the reserves.
    pub fn stored_bytes(&self) -> usize {
        self.files().values().map(Vec::len).sum()
    }

    /// Returns the sorted paths of the files that have this ending, except the reserves.
    pub fn paths(&self, ending: &str) -> Vec<PathBuf> {
        let state = self.state();
        state
            .named_files()
            .map(|(path, _)| path.clone())
            .filter(|path| ends_with(path, Some(ending)) && !is_reserve(path))
            .collect()
    }

    /// Changes a file behind the server's back, creating it and its directories if need be.
    pub fn edit(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.state();
        let inode = state.inode(path).unwrap_or_else(|_| {
            state.inodes.push(Inode::default());
            state.inodes.len() - 1
        });
        let dirs = path
            .ancestors()
            .skip(1)
            .filter(|dir| dir.parent().is_some());
        let change = dirs
            .map(|dir| (dir.into(), Some(Node::Dir)))
            .chain([(path.into(), Some(Node::File(inode)))])
            .collect();
        change_names(&mut state.names, &change);
        change_names(&mut state.stored_names, &change);
        let inode = &mut state.inodes[inode];
        edit(&mut inode.cached);
        inode.stored.clone_from(&inode.cached);
    }

    /// Flips a bit of a file, in a byte that `choice` picks among those before any trailing zeros.
    /// Unlike `edit`, this syncs nothing.
    pub fn flip_byte(&self, path: &Path, choice: u64) {
        let state = &mut *self.state();
        let inode = state.inode(path).unwrap();
        let Inode { cached, stored, .. } = &mut state.inodes[inode];
        let last = cached.iter().rposition(|byte| *byte != 0).unwrap_or(0);
        let offset = (choice % (last as u64 + 1)) as usize;
        for byte in [cached, stored]
            .into_iter()
            .filter_map(|it| it.get_mut(offset))
        {
            *byte ^= 1;
        }
    }

    fn call<T>(&self, action: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state();
        state.call()?;
        action(&mut state)
    }

    fn file(&self, inode: usize) -> Arc<dyn DiskFile> {
        Arc::new(SimFile {
            disk: self.clone(),
            inode,
        })
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(|state| {
            state.check_dir(path.parent())?;
            if state.check_dir(Some(path)).is_err() {
                state.rename(vec![(path.into(), Some(Node::Dir))]);
            }
            Ok(())
        })
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.call(|state| {
            state.check_dir(Some(path))?;
            if state.names.keys().any(|name| name.parent() == Some(path)) {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            state.rename(vec![(path.into(), None)]);
            Ok(())
        })
    }

    fn volume(&self, _dir: &Path) -> io::Result<Volume> {
        self.call(|state| {
            Ok(state
                .faults
                .capacity
                .map_or(Volume::UNLIMITED, |capacity| Volume {
                    size_bytes: capacity as u64,
                    available_bytes: capacity.saturating_sub(state.used_bytes()) as u64,
                }))
        })
    }

    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn LockedDir>> {
        self.call(|_| Ok(Box::new(SimDir(self.clone(), path.into())) as _))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.call(|state| {
            state.check_dir(Some(dir))?;
            let children = state.names.keys().filter(|path| path.parent() == Some(dir));
            Ok(children
                .map(|path| path.file_name().unwrap().to_string_lossy().into())
                .collect())
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(|state| {
            if !ends_with(dir, state.faults.ignore_syncs_of) {
                for change in state
                    .unsynced_names
                    .extract_if(.., |change| change[0].0.parent() == Some(dir))
                {
                    change_names(&mut state.stored_names, &change);
                }
            }
            Ok(())
        })
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.call(|state| {
            state.check_dir(path.parent())?;
            let inode = state.inode(path).unwrap_or_else(|_| {
                state.inodes.push(Inode::default());
                state.rename(vec![(
                    path.into(),
                    Some(Node::File(state.inodes.len() - 1)),
                )]);
                state.inodes.len() - 1
            });
            state.inodes[inode].cached.clear();
            Ok(self.file(inode))
        })
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.call(|state| Ok(self.file(state.inode(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|state| {
            let node = Node::File(state.inode(from)?);
            state.rename(vec![(from.into(), None), (to.into(), Some(node))]);
            Ok(())
        })
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|state| {
            if state.inode(to).is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            state.rename(vec![(to.into(), Some(Node::File(state.inode(from)?)))]);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(|state| {
            state.inode(path)?;
            state.rename(vec![(path.into(), None)]);
            Ok(())
        })
    }
}

struct SimDir(SimDisk, PathBuf);

impl LockedDir for SimDir {
    fn sync(&self) -> io::Result<()> {
        self.0.sync_dir(&self.1)
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        self.0.call(|state| Ok(state.check_dir(Some(path)).is_ok()))
    }
}

struct SimFile {
    disk: SimDisk,
    inode: usize,
}

impl DiskFile for SimFile {
    fn len(&self) -> io::Result<u64> {
        self.disk
            .call(|state| Ok(state.inodes[self.inode].cached.len() as u64))
    }

    fn written_len(&self) -> io::Result<u64> {
        self.disk.call(|state| {
            let mut sectors = state.inodes[self.inode].cached.chunks(SECTOR);
            let last = sectors.rposition(|sector| sector != &[0; SECTOR][..sector.len()]);
            Ok(last.map_or(0, |last| (last + 1) * SECTOR) as u64)
        })
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.disk.call(|state| {
            let bytes = state.inodes[self.inode]
                .cached
                .get(offset as usize..offset as usize + into.len());
            into.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    fn map(&self) -> io::Result<Mapping> {
        self.disk
            .call(|state| Ok(Arc::new(state.inodes[self.inode].cached.clone()) as _))
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.disk.call(|state| state.grow(self.inode, len as usize))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.disk.call(|state| {
            state.inodes[self.inode].cached.truncate(len as usize);
            Ok(())
        })
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        self.disk
            .call(|state| Ok(state.inode(path).is_ok_and(|inode| inode == self.inode)))
    }

    fn write_at(&self, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.state();
        let was_dead = state.is_dead();
        let result = state.call();
        if result.is_err() {
            bytes = &bytes[..if was_dead {
                0
            } else {
                (state.calls as usize * 131) % (bytes.len() + 1)
            }];
        }
        let range = offset as usize..offset as usize + bytes.len();
        state.grow(self.inode, range.end)?;
        let inode = &mut state.inodes[self.inode];
        inode
            .unsynced_sectors
            .extend(range.start / SECTOR..range.end.div_ceil(SECTOR));
        inode.cached[range].copy_from_slice(bytes);
        result
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let named = state
            .names
            .iter()
            .find(|(_, node)| **node == Node::File(self.inode));
        let path = named.map(|(path, _)| path.clone()).unwrap_or_default();
        let mut result = state.call();
        if state
            .faults
            .fail_sync_of
            .take_if(|ending| ends_with(&path, Some(ending)))
            .is_some()
        {
            result = Err(io::Error::other("simulated fault"));
        }
        if !state.is_dead() && !ends_with(&path, state.faults.ignore_syncs_of) {
            state.inodes[self.inode].store(result.is_ok(), || result.is_ok());
        }
        result
    }
}
