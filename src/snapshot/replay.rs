//! Rebuilds a shard's data from a snapshot and the log after it.
//!
//! Each thread loads some of the partitions, then reads the whole log and applies their ops.

use super::format::SnapshotReader;
use super::queue::{Queue, prefetch_keys};
use super::{apply_stored, position_of};
use crate::log::{LogPoint, Position, ProgressReporter, Result, SnapshotFile, StoredShard, Tail};
use crate::record::{self, Envelope, PARTITIONS, RawOp, partition_of};
use crate::store::{Digest, Keyspace, part_of_partition};

/// Each thread reads the whole log, so more would gain little.
const THREADS_MAX: usize = 16;

pub struct Replay<'a> {
    log: StoredShard<'a>,
    shares: Vec<Share>,
}

struct Share {
    is_ours: [bool; PARTITIONS],
    keyspace: Keyspace,
    tail: Tail,
}

impl Share {
    fn advance_to(&mut self, log: StoredShard, last: LogPoint, pace: &ProgressReporter) -> Result {
        let (mut start, mut queue) = (self.tail.clone(), Queue::default());
        let (first, mut unpaced_bytes) = (start.sequence(), 0);
        let read = self.tail.read_to(log, last, |record| {
            unpaced_bytes += record.ops.len();
            if unpaced_bytes >= 1 << 20 {
                pace.tell(
                    log.shard,
                    "replaying the log",
                    record.sequence - first,
                    last.sequence - first,
                );
                unpaced_bytes = 0;
            }
            for op in record::ops(record.ops) {
                match op.and_then(|op| Ok((op, op.envelope()?))) {
                    Ok((op, envelope)) if is_ours(&self.is_ours, envelope) => {
                        queue.push(record.sequence, op, &mut self.keyspace);
                    }
                    Ok(_) => {}
                    Err(error) => return Ok(Err(error.to_string())),
                }
            }
            Ok(Ok(()))
        });
        let Some((sequence, fault)) = queue.finish(&mut self.keyspace) else {
            return read;
        };
        // The reader has gone past that record, and only it can say where the record lies.
        start.read_to(log, last, |record| match record.sequence == sequence {
            true => Ok(Err(fault.clone())),
            false => Ok(Ok(())),
        })
    }
}

impl<'a> Replay<'a> {
    pub fn load(log: StoredShard<'a>, base: Option<SnapshotFile>, cores: usize) -> Result<Self> {
        let threads = cores.min(THREADS_MAX);
        let share = |thread| Share {
            is_ours: std::array::from_fn(|partition| {
                part_of_partition(partition) % threads == thread
            }),
            keyspace: Keyspace::default(),
            tail: Tail::after(position_of(base)),
        };
        let shares = (0..threads).map(share).collect();
        let mut replay = Self { log, shares };
        if let Some(base) = base {
            let (snapshot, pace) = (SnapshotReader::open(log, base)?, ProgressReporter::start());
            replay
                .in_parallel(|share| {
                    let mut snapshot = snapshot.clone();
                    snapshot.read_bookkeeping(|op| match op.envelope() {
                        Ok(envelope) if !is_ours(&share.is_ours, envelope) => Ok(()),
                        _ => apply_stored(&mut share.keyspace, op),
                    })?;
                    let mut ours = (0..PARTITIONS).filter(|partition| share.is_ours[*partition]);
                    ours.try_for_each(|partition| {
                        let (done, total) = (partition as u64, PARTITIONS as u64);
                        pace.tell(log.shard, "loading the snapshot", done, total);
                        load_partition(&mut snapshot, partition, &mut share.keyspace)
                    })
                })
                .into_iter()
                .collect::<Result>()?;
        }
        Ok(replay)
    }

    /// Applies the records up to `last`, all of which must be there.
    pub fn advance_to(&mut self, last: LogPoint) -> Result {
        let (log, pace) = (self.log, ProgressReporter::start());
        let results = self.in_parallel(|share| share.advance_to(log, last, &pace));
        results.into_iter().collect()
    }

    pub fn position(&self) -> Position {
        self.shares[0].tail.position
    }

    pub fn digest(&mut self) -> Digest {
        self.digest_of(|_| true)
    }

    pub fn digest_of(&mut self, is_covered: impl Fn(&[u8]) -> bool + Sync) -> Digest {
        let digests = self.in_parallel(|share| share.keyspace.digest_of(&is_covered));
        digests.into_iter().sum()
    }

    pub fn into_keyspace(self) -> Keyspace {
        Keyspace::join(self.shares.into_iter().map(|share| share.keyspace))
    }

    fn in_parallel<T: Send>(&mut self, work: impl Fn(&mut Share) -> T + Sync) -> Vec<T> {
        std::thread::scope(|scope| {
            let shares = self.shares.iter_mut();
            let threads: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.expect("no loader panics"))
                .collect()
        })
    }
}

/// Bookkeeping goes by its name, as if that were a key.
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

/// Needs memory for one partition only.
pub fn digest_of(
    log: StoredShard,
    snapshot: SnapshotFile,
    is_covered: impl Fn(&[u8]) -> bool,
) -> Result<Digest> {
    let mut snapshot = SnapshotReader::open(log, snapshot)?;
    let arriving = snapshot.bookkeeping()?.importing_slots();
    let is_covered = |key: &[u8]| is_covered(key) && arriving.is_none_or(|it| !it.has_key(key));
    let digest = |partition| {
        let mut keyspace = Keyspace::default();
        load_partition(&mut snapshot, partition, &mut keyspace)?;
        Ok(keyspace.digest_of(is_covered))
    };
    (0..PARTITIONS).map(digest).sum()
}
