//! A `Follower` reads a running shard's log as it grows, off the shard's thread. Its pin keeps
//! checkpoints from removing the records that it has yet to read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::{DataDir, LogPoint, Manifest, ReadEnd, ReadLimit, StorageError, Tail, VisitResult};
use crate::record::Record;

/// The pins on one shard's log. A pin is a sequence number after which some reader still needs the
/// log.
#[derive(Default)]
pub struct Pins(Mutex<PinSet>);

/// What a follower reads the log for.
#[derive(Clone, Copy, PartialEq)]
pub enum FollowerKind {
    Subscription,
    Migration,
    Replica,
}

#[derive(Default)]
struct PinSet {
    /// The pins of readers that need not be connected, such as named consumers.
    offline: Vec<u64>,
    /// The pins of live followers. Each lapses when its follower is dropped.
    following: Vec<(Weak<AtomicU64>, FollowerKind)>,
    /// A checkpoint has decided to drop the log up to this record, and the manifest may not show it yet.
    dropped_through: u64,
}

impl PinSet {
    fn sequences(&self) -> Vec<u64> {
        let following = self.following.iter().filter_map(|(pin, _)| pin.upgrade());
        let following = following.map(|pin| pin.load(Ordering::Relaxed));
        following.chain(self.offline.iter().copied()).collect()
    }
}

impl Pins {
    fn pin_set(&self) -> MutexGuard<'_, PinSet> {
        let mut pin_set = self.0.lock().expect("no holder panics");
        pin_set.following.retain(|(pin, _)| pin.strong_count() > 0);
        pin_set
    }

    /// Replaces the pins of the readers that need not be connected.
    pub fn set_offline(&self, sequences: Vec<u64>) {
        self.pin_set().offline = sequences;
    }

    /// Adds a follower's pin, which lasts until the result is dropped.
    pub fn add_follower(&self, sequence: u64, kind: FollowerKind) -> Arc<AtomicU64> {
        let pin = Arc::new(AtomicU64::new(sequence));
        self.pin_set().following.push((Arc::downgrade(&pin), kind));
        pin
    }

    pub fn follower_count(&self) -> usize {
        self.pin_set().following.len()
    }

    pub fn subscriber_count(&self) -> usize {
        let pin_set = self.pin_set();
        let kinds = pin_set.following.iter().map(|(_, kind)| *kind);
        kinds
            .filter(|kind| *kind == FollowerKind::Subscription)
            .count()
    }

    /// Adds a pin that lasts until the next `set_offline`. Returns false, and adds nothing, if a
    /// checkpoint has already decided to drop that part of the log.
    pub fn add_offline(&self, sequence: u64) -> bool {
        let mut pin_set = self.pin_set();
        let is_in_time = sequence >= pin_set.dropped_through;
        if is_in_time {
            pin_set.offline.push(sequence);
        }
        is_in_time
    }

    /// Calls `decide` with the pins, while no new pin can be added. `decide` returns the last
    /// record to drop, and from then on `add_offline` refuses pins before that record.
    pub fn trim(&self, decide: impl FnOnce(Vec<u64>) -> u64) {
        let mut pin_set = self.pin_set();
        pin_set.dropped_through = decide(pin_set.sequences());
    }

    /// Returns the current pins. Unlike `trim`, this does not keep new pins out while the caller
    /// uses them.
    pub fn sequences(&self) -> Vec<u64> {
        self.pin_set().sequences()
    }
}

/// Why a follower cannot read on.
#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the log after this position is no longer kept")]
    Dropped,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// A reader of a running shard's log, which pins the records after its position.
pub struct Follower {
    dir: Arc<DataDir>,
    shard: usize,
    /// The last record that the follower has passed on, or does not need.
    pin: Arc<AtomicU64>,
    /// The reader, or `None` until the follower has located its position in the files.
    tail: Option<Tail>,
}

impl Follower {
    /// Creates a follower that starts after record `sequence`. This touches no file, so a shard's
    /// thread can call it.
    pub fn after(dir: Arc<DataDir>, shard: usize, sequence: u64, kind: FollowerKind) -> Self {
        let pin = dir.pins(shard).add_follower(sequence, kind);
        Self {
            dir,
            shard,
            pin,
            tail: None,
        }
    }

    pub fn dir(&self) -> &DataDir {
        &self.dir
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn sequence(&self) -> u64 {
        self.pin.load(Ordering::Relaxed)
    }

    pub fn move_to(&mut self, sequence: u64) {
        self.pin.store(sequence, Ordering::Relaxed);
        self.tail = None;
    }

    /// Returns the follower's position, with the checksum of the log up to there. The record at
    /// that position must be synced.
    pub fn point(&self) -> Result<LogPoint, FollowError> {
        let files = self.dir.files(self.shard);
        let sequence = self.sequence();
        let log = self.dir.shard(self.shard, &files);
        if sequence <= files.retained_after {
            let oldest = Some(files.oldest().point).filter(|oldest| oldest.sequence == sequence);
            return oldest.ok_or(FollowError::Dropped);
        }
        let mut tail = Tail::near(log, sequence - 1)?;
        match tail.read(log, ReadLimit::through(sequence), |_| -> VisitResult {
            Ok(Ok(()))
        })? {
            ReadEnd::AtLimit => Ok(tail.position.point),
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.into()),
        }
    }

    /// Returns whether the log after the follower's position has been dropped.
    pub fn is_dropped(&self) -> bool {
        self.sequence() < self.dir.manifest().shards[self.shard].retained_after
    }

    /// Visits the next records, up to record `synced` or until about `bytes` have been read.
    pub fn read(
        &mut self,
        synced: u64,
        bytes: u64,
        visit: impl FnMut(Record) -> VisitResult,
    ) -> Result<(), FollowError> {
        let manifest = self.dir.manifest();
        if self.is_dropped() {
            return Err(FollowError::Dropped);
        }
        match self.read_listed(&manifest, synced, bytes, visit) {
            // A checkpoint has removed a file meanwhile.
            Err(_) if self.is_dropped() => Err(FollowError::Dropped),
            // A larger spare segment has replaced the one that was being opened.
            Err(error)
                if manifest.lists(self.shard, error.path())
                    && !self.dir.manifest().lists(self.shard, error.path()) =>
            {
                self.tail = None;
                Ok(())
            }
            result => Ok(result?),
        }
    }

    fn read_listed(
        &mut self,
        manifest: &Manifest,
        synced: u64,
        bytes: u64,
        mut visit: impl FnMut(Record) -> VisitResult,
    ) -> Result<(), StorageError> {
        let log = self.dir.shard(self.shard, &manifest.shards[self.shard]);
        let start = self.sequence();
        if synced <= start {
            return Ok(());
        }
        let tail = match &mut self.tail {
            Some(tail) => tail,
            tail => tail.insert(Tail::near(log, start)?),
        };
        let limit = ReadLimit {
            bytes_read: tail.bytes_read + bytes,
            ..ReadLimit::through(synced)
        };
        let ending = tail.read(log, limit, |record| {
            if record.sequence <= start {
                return Ok(Ok(()));
            }
            let visited = visit(record)?;
            Ok(visited.map(|()| self.pin.store(record.sequence, Ordering::Relaxed)))
        })?;
        match ending {
            ReadEnd::AtLimit => Ok(()),
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.despite_witness(synced)),
        }
    }
}
