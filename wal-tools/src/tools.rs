//! `Tools` holds the disk, the clock and the limits that every subcommand works with.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use ruvio::clock::{Clock, SystemClock};
use ruvio::log::{Disk, OnRead, StorageDir, raise_open_files_limit};

use crate::storage::{Key, KeyUse, RoutingDisk};

/// `Tools` is the entry point of the library, with one method for each subcommand.
pub struct Tools {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) rng: RefCell<fastrand::Rng>,
    pub(crate) cores: usize,
    /// How many of a directory's files may be held open at once.
    pub(crate) open_files_max: usize,
    on_read: Option<OnRead>,
    /// This is the same object as `disk`, unless a test has supplied its own disk.
    routing_disk: Option<Arc<RoutingDisk>>,
}

impl Tools {
    /// Returns tools on the real disk and clock. `on_read` is called with the number of bytes of
    /// each read, to show progress.
    pub fn new(on_read: impl Fn(u64) + Send + Sync + 'static) -> std::io::Result<Self> {
        let disk = Arc::new(RoutingDisk::default());
        let clock = Box::new(SystemClock::new());
        let (open_files, raised) = raise_open_files_limit();
        raised?;
        Ok(Self {
            cores: std::thread::available_parallelism()?.get(),
            // Two directories can be open at once, and more files are read and written.
            open_files_max: open_files / 3,
            on_read: Some(Arc::new(on_read)),
            routing_disk: Some(disk.clone()),
            ..Self::on(disk, clock, getrandom::u64()?)
        })
    }

    /// Returns tools that run on one thread, on the given disk and clock.
    pub fn on(disk: Arc<dyn Disk>, clock: Box<dyn Clock>, seed: u64) -> Self {
        Self {
            disk,
            clock,
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            cores: 1,
            open_files_max: usize::MAX,
            on_read: None,
            routing_disk: None,
        }
    }

    /// Sets the key of the backup at `root`, before any subcommand uses that path. The key has no
    /// effect on a data directory.
    pub fn set_key(&self, root: &Path, key: Arc<Key>, key_use: KeyUse) {
        let disk = self
            .routing_disk
            .as_ref()
            .expect("the disk is the real one");
        disk.set_key(root, key, key_use);
    }

    pub(crate) fn storage_dir(
        &self,
        root: &Path,
        listing_name: &str,
        identity: [u8; 16],
    ) -> StorageDir {
        let salts = self.rng.borrow_mut().fork();
        let mut storage_dir =
            StorageDir::new(self.disk.clone(), root, listing_name, identity, salts);
        storage_dir.on_read.clone_from(&self.on_read);
        storage_dir
    }
}
