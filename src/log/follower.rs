//! Reads a running shard's log as it grows, off the serving thread, and keeps checkpoints from
//! removing what it has yet to read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::{DataDir, LogPoint, Manifest, ReadEnd, ReadLimit, StorageError, Tail, VisitResult};
use crate::record::Record;

/// The records after which someone still needs a shard's log.
#[derive(Default)]
pub struct Pins(Mutex<Holders>);

#[derive(Clone, Copy, PartialEq)]
pub enum FollowerKind {
    Subscription,
    Migration,
    Replica,
}

#[derive(Default)]
struct Holders {
    absent: Vec<u64>,
    following: Vec<(Weak<AtomicU64>, FollowerKind)>,
    /// A checkpoint has decided to drop the log up to this record, and the manifest may not show it yet.
    doomed: u64,
}

impl Holders {
    fn sequences(&self) -> Vec<u64> {
        let following = self.following.iter().filter_map(|(pin, _)| pin.upgrade());
        let following = following.map(|pin| pin.load(Ordering::Relaxed));
        following.chain(self.absent.iter().copied()).collect()
    }
}

impl Pins {
    fn holders(&self) -> MutexGuard<'_, Holders> {
        let mut holders = self.0.lock().expect("no holder panics");
        holders.following.retain(|(pin, _)| pin.strong_count() > 0);
        holders
    }

    /// Sets the pins of those who need not be connected.
    pub fn set_offline(&self, sequences: Vec<u64>) {
        self.holders().absent = sequences;
    }

    pub fn follower_count(&self) -> usize {
        self.holders().following.len()
    }

    pub fn subscriber_count(&self) -> usize {
        let holders = self.holders();
        let purposes = holders.following.iter().map(|(_, purpose)| *purpose);
        purposes
            .filter(|it| *it == FollowerKind::Subscription)
            .count()
    }

    /// Adds one until the next `set_offline`. Says whether that was in time.
    pub fn add_offline(&self, sequence: u64) -> bool {
        let mut holders = self.holders();
        let is_in_time = sequence >= holders.doomed;
        holders.absent.extend(is_in_time.then_some(sequence));
        is_in_time
    }

    /// `decide` gets the pins, and gives the last record that is to be dropped. Pins before that
    /// are turned away from then on.
    pub fn trim(&self, decide: impl FnOnce(Vec<u64>) -> u64) {
        let mut holders = self.holders();
        holders.doomed = decide(holders.sequences());
    }

    /// The pins as they are now. Only `trim` keeps new ones out meanwhile.
    pub fn sequences(&self) -> Vec<u64> {
        self.holders().sequences()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the log after this position is no longer kept")]
    Dropped,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Follower {
    dir: Arc<DataDir>,
    shard: usize,
    /// The last record that it has passed on, or does not need.
    pin: Arc<AtomicU64>,
    /// `None` until it has found its place.
    tail: Option<Tail>,
}

impl Follower {
    /// Touches no file, so the serving thread can call it.
    pub fn after(dir: Arc<DataDir>, shard: usize, sequence: u64, purpose: FollowerKind) -> Self {
        let pin = Arc::new(AtomicU64::new(sequence));
        (dir.pins(shard).holders().following).push((Arc::downgrade(&pin), purpose));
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

    /// Where it stands, with the checksum of the log up to there. That record must be synced.
    pub fn point(&self) -> Result<LogPoint, FollowError> {
        let (files, sequence) = (self.dir.files(self.shard), self.sequence());
        let log = self.dir.shard(self.shard, &files);
        if sequence <= files.retained_after {
            let oldest = Some(files.oldest().point).filter(|it| it.sequence == sequence);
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

    /// Whether the log that it needs is gone.
    pub fn is_dropped(&self) -> bool {
        self.sequence() < self.dir.manifest().shards[self.shard].retained_after
    }

    /// Visits the next records, up to `synced` or until they have about `bytes`.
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
            // A larger spare has replaced one meanwhile.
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
    ) -> super::Result {
        let (log, start) = (
            self.dir.shard(self.shard, &manifest.shards[self.shard]),
            self.sequence(),
        );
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
            let verdict = visit(record)?;
            Ok(verdict.map(|()| self.pin.store(record.sequence, Ordering::Relaxed)))
        })?;
        match ending {
            ReadEnd::AtLimit => Ok(()),
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.despite_witness(synced)),
        }
    }
}
