//! `Replay` rebuilds a shard's data from a snapshot and the log after it.
//!
//! Each thread loads some of the partitions, then reads the whole log and applies the ops of those
//! partitions.

use super::apply::apply_stored;
use super::apply_batch::{ApplyBatch, prefetch_keys};
use super::base::position_of;
use super::format::SnapshotReader;
use crate::log::{LogPoint, Position, ProgressReporter, Result, SnapshotFile, StoredShard, Tail};
use crate::record::{self, Envelope, PARTITIONS, RawOp, partition_of};
use crate::store::{Digest, Keyspace, table_of_partition};

/// Each thread reads the whole log, so more threads would gain little.
const THREADS_MAX: usize = 16;
/// A thread considers reporting its progress each time it has read this much.
const REPORT_EVERY_BYTES: usize = 1 << 20;

/// `Replay` holds a shard's data as of some position in its log, which can be advanced.
pub struct Replay<'a> {
    log: StoredShard<'a>,
    workers: Vec<Worker>,
}

/// One thread's partitions, with their data and that thread's position in the log.
struct Worker {
    is_ours: [bool; PARTITIONS],
    keyspace: Keyspace,
    tail: Tail,
}

impl Worker {
    fn advance_to(
        &mut self,
        log: StoredShard,
        last: LogPoint,
        reporter: &ProgressReporter,
    ) -> Result {
        let mut start = self.tail.clone();
        let mut batch = ApplyBatch::default();
        let first = start.sequence();
        let mut unreported_bytes = 0;
        let read = self.tail.read_to(log, last, |record| {
            unreported_bytes += record.ops.len();
            if unreported_bytes >= REPORT_EVERY_BYTES {
                reporter.report(
                    log.shard,
                    "replaying the log",
                    record.sequence - first,
                    last.sequence - first,
                );
                unreported_bytes = 0;
            }
            for op in record::ops(record.ops) {
                match op.and_then(|op| Ok((op, op.envelope()?))) {
                    Ok((op, envelope)) if is_ours(&self.is_ours, envelope) => {
                        batch.push(record.sequence, op, &mut self.keyspace);
                    }
                    Ok(_) => {}
                    Err(error) => return Ok(Err(error.to_string())),
                }
            }
            Ok(Ok(()))
        });
        let Some((sequence, fault)) = batch.finish(&mut self.keyspace) else {
            return read;
        };
        // The tail has read past the failing record. A second read stops there, so that the error
        // has the record's file and offset.
        start.read_to(log, last, |record| {
            if record.sequence == sequence {
                Ok(Err(fault.clone()))
            } else {
                Ok(Ok(()))
            }
        })
    }
}

impl<'a> Replay<'a> {
    pub fn load(log: StoredShard<'a>, base: Option<SnapshotFile>, cores: usize) -> Result<Self> {
        let threads = cores.min(THREADS_MAX);
        let worker = |thread| Worker {
            is_ours: std::array::from_fn(|partition| {
                table_of_partition(partition) % threads == thread
            }),
            keyspace: Keyspace::default(),
            tail: Tail::after(position_of(base)),
        };
        let workers = (0..threads).map(worker).collect();
        let mut replay = Self { log, workers };
        if let Some(base) = base {
            let snapshot = SnapshotReader::open(log, base)?;
            let reporter = ProgressReporter::start();
            replay
                .in_parallel(|worker| {
                    let mut snapshot = snapshot.clone();
                    snapshot.read_bookkeeping(|op| match op.envelope() {
                        Ok(envelope) if !is_ours(&worker.is_ours, envelope) => Ok(()),
                        _ => apply_stored(&mut worker.keyspace, op),
                    })?;
                    let mut ours = (0..PARTITIONS).filter(|partition| worker.is_ours[*partition]);
                    ours.try_for_each(|partition| {
                        reporter.report(
                            log.shard,
                            "loading the snapshot",
                            partition as u64,
                            PARTITIONS as u64,
                        );
                        load_partition(&mut snapshot, partition, &mut worker.keyspace)
                    })
                })
                .into_iter()
                .collect::<Result>()?;
        }
        Ok(replay)
    }

    /// Applies the records up to `last`, all of which must exist.
    pub fn advance_to(&mut self, last: LogPoint) -> Result {
        let log = self.log;
        let reporter = ProgressReporter::start();
        let results = self.in_parallel(|worker| worker.advance_to(log, last, &reporter));
        results.into_iter().collect()
    }

    pub fn position(&self) -> Position {
        self.workers[0].tail.position
    }

    pub fn digest(&mut self) -> Digest {
        self.digest_of(|_| true)
    }

    pub fn digest_of(&mut self, is_covered: impl Fn(&[u8]) -> bool + Sync) -> Digest {
        let digests = self.in_parallel(|worker| worker.keyspace.digest_of(&is_covered));
        digests.into_iter().sum()
    }

    pub fn into_keyspace(self) -> Keyspace {
        Keyspace::join(self.workers.into_iter().map(|worker| worker.keyspace))
    }

    fn in_parallel<T: Send>(&mut self, work: impl Fn(&mut Worker) -> T + Sync) -> Vec<T> {
        std::thread::scope(|scope| {
            let workers = self.workers.iter_mut();
            let threads: Vec<_> = workers.map(|worker| scope.spawn(|| work(worker))).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.expect("no loader panics"))
                .collect()
        })
    }
}

/// Returns whether a thread with these partitions applies the op. A bookkeeping op is partitioned
/// by its name, as if that were a key.
#[inline]
fn is_ours(partitions: &[bool; PARTITIONS], envelope: Envelope) -> bool {
    envelope.is_shard_wide() || partitions[partition_of(envelope.key)]
}

fn load_partition(
    snapshot: &mut SnapshotReader,
    partition: usize,
    keyspace: &mut Keyspace,
) -> Result {
    let mut load = |batch: &[RawOp]| {
        prefetch_keys(keyspace, batch.iter().copied());
        batch.iter().try_for_each(|op| match op.envelope() {
            Ok(envelope) if envelope.is_shard_wide() || partition_of(envelope.key) != partition => {
                Err("an op of another partition".into())
            }
            _ => apply_stored(keyspace, *op),
        })
    };
    let mut chunks = snapshot.chunks_of(partition).into_iter();
    chunks.try_for_each(|chunk| snapshot.read_batches(chunk, |batch| Ok(load(batch))))
}

/// Computes the digest of a snapshot's covered keys, with only one partition in memory at a time.
pub fn digest_of(
    log: StoredShard,
    snapshot: SnapshotFile,
    is_covered: impl Fn(&[u8]) -> bool,
) -> Result<Digest> {
    digest_of_partitions(log, snapshot, 0..PARTITIONS, is_covered)
}

/// Returns the part of [`digest_of`] that comes from these partitions.
pub fn digest_of_partitions(
    log: StoredShard,
    snapshot: SnapshotFile,
    partitions: impl Iterator<Item = usize>,
    is_covered: impl Fn(&[u8]) -> bool,
) -> Result<Digest> {
    let mut snapshot = SnapshotReader::open(log, snapshot)?;
    let arriving = snapshot.bookkeeping()?.importing_slots();
    let is_covered =
        |key: &[u8]| is_covered(key) && arriving.is_none_or(|slots| !slots.has_key(key));
    let digest = |partition| {
        let mut keyspace = Keyspace::default();
        load_partition(&mut snapshot, partition, &mut keyspace)?;
        Ok(keyspace.digest_of(is_covered))
    };
    partitions.map(digest).sum()
}
