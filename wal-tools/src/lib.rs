//! The library behind the `wal-tools` program: each subcommand is a call that returns a report.
//!
//! The program's output is stable, and this API is not.

mod backup;
mod catalog;
mod compact;
mod digest;
mod dump;
mod error;
mod import;
mod inspect;
mod moment;
mod owners;
mod paths;
mod place;
mod repair;
mod reshard;
mod restore;
mod stored;
mod timeline;
mod verify;

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serializer;

pub use backup::{Backup, BackupReport};
pub use compact::Compaction;
pub use digest::ShardDigest;
pub use dump::{Event, Selection, Sink};
pub use error::{Damage, Error, Result};
pub use import::{Import, LeftOut};
pub use inspect::{Inspection, Stats, Tally};
pub use place::{Coverage, Place, Target, Time};
pub use repair::{Repair, RepairReport};
pub use restore::Restoration;
pub use verify::Verification;

use ruvio::clock::{Clock, SystemClock};
use ruvio::log::{Disk, OnRead, RealDisk, StorageDir, raise_open_files_limit};
pub use ruvio::record::Cursor;
pub use ruvio::routing::SHARDS_MAX;

/// The surroundings that the tools work in.
pub struct Tools {
    disk: Arc<dyn Disk>,
    clock: Box<dyn Clock>,
    rng: RefCell<fastrand::Rng>,
    cores: usize,
    /// How many of a directory's files may be held open at once.
    open_files_max: usize,
    on_read: Option<OnRead>,
}

impl Tools {
    /// `on_read` is told the number of bytes of each read, to show progress.
    pub fn new(on_read: impl Fn(u64) + Send + Sync + 'static) -> std::io::Result<Self> {
        let (disk, clock) = (Arc::new(RealDisk), Box::new(SystemClock::new()));
        let (open_files, raised) = raise_open_files_limit();
        raised?;
        Ok(Self {
            cores: std::thread::available_parallelism()?.get(),
            // Two directories can be open at once, and more files are read and written.
            open_files_max: open_files / 3,
            on_read: Some(Arc::new(on_read)),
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
        }
    }

    fn storage_dir(&self, root: &Path, listing_name: &str, identity: [u8; 16]) -> StorageDir {
        let salts = self.rng.borrow_mut().fork();
        let mut storage_dir =
            StorageDir::new(self.disk.clone(), root, listing_name, identity, salts);
        storage_dir.on_read.clone_from(&self.on_read);
        storage_dir
    }
}

/// For JSON: a string if the bytes are UTF-8, and `{"base64": ...}` otherwise.
pub fn serialize_bytes<S: Serializer>(
    bytes: &impl AsRef<[u8]>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    match str::from_utf8(bytes.as_ref()) {
        Ok(text) => to.serialize_str(text),
        Err(_) => to.collect_map([("base64", BASE64_STANDARD.encode(bytes))]),
    }
}
