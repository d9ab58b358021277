//! The writer changes a prefix while this process holds its lock.
//!
//! A segment is uploaded in the background, while the caller writes the next one. That is safe
//! because nothing depends on a file before a catalog lists it, and a catalog waits for the uploads.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use ruvio::log::{COPIED_SEGMENT_BYTES, DiskFile, FileKind};

use super::client::Client;
use super::failure::Failure;
use super::lease::Lease;
use super::upload::Upload;
use crate::storage::lru::Lru;
use crate::storage::object::{Key, encode};
use crate::storage::spool::{SPOOL_MEMORY_BYTES_MAX, Spool};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const BACKGROUND_UPLOADS_MAX: usize = 2;
/// A longer segment is never merged, so it is read only by the check that follows its writing.
const MERGED_BYTES_MAX: u64 = COPIED_SEGMENT_BYTES / 4;
const RECENT_MEMORY_BYTES: u64 = 32 << 20;
const RECENT_SCRATCH_BYTES: u64 = 192 << 20;
const RECENT_FILES_MAX: u64 = 1024;
const UNCHECKED_FILES_MAX: u64 = 2;

/// The spools of recent files are kept, so that checking and merging those files need no download.
struct RecentFiles {
    in_memory: Lru<String, Arc<Spool>>,
    in_scratch_files: Lru<String, Arc<Spool>>,
    /// Each of these long files is dropped when it has been opened once.
    unchecked: Lru<String, Arc<Spool>>,
}

/// A writer holds the lock of a prefix until `close`.
pub struct Writer {
    client: Client,
    lease: Arc<Mutex<Lease>>,
    /// The heartbeat's thread ends when this is dropped.
    _heartbeat: mpsc::Sender<()>,
    uploads: Mutex<VecDeque<JoinHandle<io::Result<()>>>>,
    /// After a failed background upload no catalog may follow. After an outage, this saves each
    /// further request from running through its own retries.
    failure: Mutex<Option<Failure>>,
    recent: Mutex<RecentFiles>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Writer {
    pub fn open(client: &Client) -> io::Result<Self> {
        let lease = Arc::new(Mutex::new(Lease::acquire(client)?));
        let (heartbeat, stopped) = mpsc::channel();
        let renewed = lease.clone();
        let thread = std::thread::Builder::new().name("lease".into());
        thread.spawn(move || {
            while stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(Failure { message, .. }) = locked(&renewed).renew_if_due() {
                    tracing::warn!("cannot renew the backup's lock: {message}");
                }
            }
        })?;
        Ok(Self {
            client: client.clone(),
            lease,
            _heartbeat: heartbeat,
            uploads: Mutex::default(),
            failure: Mutex::default(),
            recent: Mutex::new(RecentFiles {
                in_memory: Lru::new(RECENT_MEMORY_BYTES),
                in_scratch_files: Lru::new(RECENT_SCRATCH_BYTES),
                unchecked: Lru::new(UNCHECKED_FILES_MAX),
            }),
        })
    }

    pub fn inherited_id(&self) -> u64 {
        locked(&self.lease).inherited_id
    }

    /// Runs `work` unless the writer has failed, and notes an outage.
    fn unless_failed(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = locked(&self.failure).clone() {
            return Err(failure.into());
        }
        work().inspect_err(|error| {
            let failure = Failure::from(error);
            if failure.is_transient() {
                locked(&self.failure).get_or_insert(failure);
            }
        })
    }

    /// Waits until at most `count` uploads are running, and fails if any upload has failed.
    fn limit_uploads(&self, count: usize) -> io::Result<()> {
        let mut uploads = locked(&self.uploads);
        while uploads.len() > count {
            let oldest = uploads.pop_front().expect("an upload is running");
            if let Err(error) = oldest.join().expect("uploading does not panic") {
                locked(&self.failure).get_or_insert(Failure::from(&error));
            }
        }
        self.unless_failed(|| Ok(locked(&self.lease).check()?))
    }

    pub fn finish_uploads(&self) -> io::Result<()> {
        self.limit_uploads(0)
    }

    /// Stores a file as the new object `name`.
    pub fn store(
        &self,
        name: &str,
        (kind, id): (FileKind, u64),
        spool: Arc<Spool>,
        key: Option<Arc<Key>>,
    ) -> io::Result<()> {
        let len = spool.len()?;
        self.unless_failed(|| Ok(locked(&self.lease).reserve(id)?))?;
        let (client, object, plain) = (self.client.clone(), name.to_owned(), spool.clone());
        let upload = move || -> io::Result<()> {
            let mut upload = Upload::new(&client, &object, len);
            encode(&*plain, kind, key.as_deref(), &mut upload)?;
            Ok(upload.finish()?)
        };
        match kind {
            FileKind::Segment => {
                self.limit_uploads(BACKGROUND_UPLOADS_MAX - 1)?;
                let thread = std::thread::Builder::new().name("upload".into());
                locked(&self.uploads).push_back(thread.spawn(upload)?);
            }
            FileKind::Catalog => {
                self.finish_uploads()?;
                let stored = self.unless_failed(upload);
                self.require_proof();
                return stored;
            }
            // A snapshot is copied on a thread of its own, and must not hold up the catalogs.
            _ => self.unless_failed(upload)?,
        }
        let mut recent = locked(&self.recent);
        let (cache, weight) = if kind != FileKind::Segment || len >= MERGED_BYTES_MAX {
            (&mut recent.unchecked, 1)
        } else if len > SPOOL_MEMORY_BYTES_MAX {
            (&mut recent.in_scratch_files, len)
        } else {
            let weight = len.max(RECENT_MEMORY_BYTES / RECENT_FILES_MAX);
            (&mut recent.in_memory, weight)
        };
        cache.insert(name.into(), spool, weight);
        Ok(())
    }

    /// Returns the plain contents of a file that was stored a short time ago.
    pub fn recent(&self, name: &str) -> Option<Arc<Spool>> {
        let (mut recent, name) = (locked(&self.recent), name.to_owned());
        (recent.unchecked.remove(&name))
            .or_else(|| recent.in_memory.get(&name))
            .or_else(|| recent.in_scratch_files.get(&name))
    }

    /// Makes the next removal wait for a proof that the lock is still held.
    pub fn require_proof(&self) {
        locked(&self.lease).needs_proof = true;
    }

    /// Makes all files durable, and proves that the lock is still held.
    pub fn sync(&self) -> io::Result<()> {
        self.finish_uploads()?;
        self.unless_failed(|| Ok(locked(&self.lease).renew()?))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.finish_uploads()?;
        if locked(&self.lease).needs_proof {
            self.sync()?;
        }
        {
            let (mut recent, name) = (locked(&self.recent), name.to_owned());
            recent.unchecked.remove(&name);
            recent.in_memory.remove(&name);
            recent.in_scratch_files.remove(&name);
        }
        self.unless_failed(|| Ok(self.client.delete(name)?))
    }

    /// Releases the lock. A failure costs only time, since the lock expires.
    pub fn close(&self) {
        // No catalog lists an upload that is still running, so its outcome does not matter.
        _ = self.finish_uploads();
        if let Err(Failure { message, .. }) = locked(&self.lease).release() {
            tracing::warn!("cannot release the backup's lock: {message}");
        }
    }
}
