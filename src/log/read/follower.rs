//! A `Follower` reads a running shard's log as it grows, off the shard's thread. Its pin keeps
//! checkpoints from removing the records that it has yet to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::tail::{ReadEnd, ReadLimit, Tail, VisitResult};
use crate::log::directory::data_dir::DataDir;
use crate::log::directory::pins::FollowerKind;
use crate::log::error::StorageError;
use crate::log::format::manifest::Manifest;
use crate::log::format::position::LogPoint;
use crate::record::Record;

/// `FollowError` says why a follower cannot read on.
#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the log after this position is no longer kept")]
    Dropped,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// `Follower` is a reader of a running shard's log, which pins the records after its position.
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
        // A position that a peer has named proves nothing about the files unless it is synced.
        let is_synced = self.sequence() <= self.dir.synced(self.shard);
        let point = self.find_point();
        if is_synced && let Err(FollowError::Storage(error)) = &point {
            self.dir.note_damage(error);
        }
        point
    }

    fn find_point(&self) -> Result<LogPoint, FollowError> {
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
        mut visit: impl FnMut(Record) -> VisitResult,
    ) -> Result<(), FollowError> {
        let manifest = self.dir.manifest();
        if self.is_dropped() {
            return Err(FollowError::Dropped);
        }
        let mut is_refused = false;
        let read = self.read_listed(&manifest, synced, bytes, |record| {
            let visited = visit(record);
            is_refused = !matches!(visited, Ok(Ok(())));
            visited
        });
        match read {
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
            // A record that the visitor refuses has the right checksum, so every copy is the same.
            Err(error) if !is_refused => {
                self.dir.note_damage(&error);
                Err(error.into())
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
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.despite_sync(synced)),
        }
    }
}
