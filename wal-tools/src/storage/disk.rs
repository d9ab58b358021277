//! `RoutingDisk` passes each operation to the location that its path lies in.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ruvio::log::{Disk, DiskFile, LockedDir, RealDisk, Volume, is_url};

use super::location::{KeyUse, Location, not_for_backups};
use super::object::Key;

/// The routing disk is the real disk, plus `s3://` paths and encrypted backups. A directory becomes
/// a location when it is first listed or locked.
#[derive(Default)]
pub struct RoutingDisk(Mutex<Routes>);

#[derive(Default)]
struct Routes {
    keys: HashMap<PathBuf, (Arc<Key>, KeyUse)>,
    locations: HashMap<PathBuf, Arc<Location>>,
}

impl Routes {
    fn is_root(&self, dir: &Path) -> bool {
        self.locations.contains_key(dir) || self.keys.contains_key(dir)
    }

    /// Returns the root that `dir` is a shard's directory of, or else `dir` itself.
    fn root_of<'a>(&self, dir: &'a Path) -> &'a Path {
        let name = dir.file_name().unwrap_or_default().as_encoded_bytes();
        let parent = dir.parent().filter(|parent| {
            name.starts_with(b"shard-") && self.is_root(parent) && !self.is_root(dir)
        });
        parent.unwrap_or(dir)
    }

    fn location(&mut self, root: &Path) -> io::Result<Arc<Location>> {
        if !self.locations.contains_key(root) {
            let location = Location::new(root, self.keys.get(root).cloned())?;
            self.locations.insert(root.into(), Arc::new(location));
        }
        Ok(self.locations[root].clone())
    }
}

impl RoutingDisk {
    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().expect("no holder panics")
    }

    /// Sets the key of the backup at `root`, which must not have been used yet.
    pub fn set_key(&self, root: &Path, key: Arc<Key>, key_use: KeyUse) {
        let mut routes = self.routes();
        assert!(!routes.locations.contains_key(root), "the key comes first");
        routes.keys.insert(root.into(), (key, key_use));
    }

    fn location_of_dir(&self, dir: &Path) -> io::Result<Arc<Location>> {
        let mut routes = self.routes();
        let root = routes.root_of(dir);
        routes.location(root)
    }

    /// Returns `None` for a local file outside all locations.
    fn location_of_file(&self, path: &Path) -> io::Result<Option<Arc<Location>>> {
        let mut routes = self.routes();
        let root = routes.root_of(path.parent().unwrap_or(path));
        let is_routed = routes.is_root(root) || is_url(path);
        is_routed.then(|| routes.location(root)).transpose()
    }
}

/// An object store has no directories to create, sync or remove.
fn unless_url(path: &Path, local: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    if is_url(path) { Ok(()) } else { local() }
}

impl Disk for RoutingDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        unless_url(path, || RealDisk.create_dir(path))
    }

    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn LockedDir>> {
        let location = self.routes().location(path)?;
        location.lock()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.location_of_dir(dir)?.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        unless_url(dir, || RealDisk.sync_dir(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        match self.location_of_file(path)? {
            Some(location) => location.create(path),
            None => RealDisk.create(path),
        }
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        match self.location_of_file(path)? {
            Some(location) => location.open(path),
            None => RealDisk.open(path),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self.location_of_file(from)? {
            Some(location) => location.rename(from, to),
            None => RealDisk.rename(from, to),
        }
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        if is_url(from) || is_url(to) {
            return Err(not_for_backups());
        }
        RealDisk.link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.location_of_file(path)? {
            Some(location) => location.remove(path),
            None => RealDisk.remove(path),
        }
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        unless_url(path, || RealDisk.remove_dir(path))
    }

    fn volume(&self, dir: &Path) -> io::Result<Volume> {
        if is_url(dir) {
            return Ok(Volume::UNLIMITED);
        }
        RealDisk.volume(dir)
    }
}
