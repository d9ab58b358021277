//! `PartitionedLog` reads a range of the log one partition at a time, however little free space
//! there is.
//!
//! If the volume has room, one pass sorts all ops by partition into a scratch file. Otherwise each
//! pass takes only the next few partitions, into a smaller scratch file or into memory. So a full
//! disk makes compaction slower, but never stops it.

use std::ops::Range;
use std::path::PathBuf;

use super::partitioned_ops::PartitionedOps;
use crate::log::{LogPoint, Position, Result, StorageDir, StoredShard, Tail, VisitResult};
use crate::record::{self, Envelope, PARTITIONS, RawOp, Record, partition_of};

/// Without a scratch file, a pass holds the size of the ops divided by this in memory, within
/// `MEMORY_BYTES_MIN` and `MEMORY_BYTES_MAX`.
const MEMORY_ONE_IN: u64 = 32;
const MEMORY_BYTES_MIN: u64 = 16 << 20;
const MEMORY_BYTES_MAX: u64 = 256 << 20;

/// What a visitor returns for an op. The error completes "the log has ...".
type OpResult = std::result::Result<(), String>;

/// `PartitionedLog` reads the ops on keys between two points in a shard's log.
pub struct PartitionedLog<'a> {
    log: StoredShard<'a>,
    start: Position,
    end: LogPoint,
    /// Where scratch files go.
    storage_dir: &'a StorageDir,
    /// The file that errors name when the ops are in memory.
    error_path: PathBuf,
    /// The size of each partition's own ops.
    sizes: [u64; PARTITIONS],
    has_shard_wide: bool,
    /// The ops of the partitions that the last pass has taken.
    buffered: Option<(Range<usize>, PartitionedOps)>,
    /// A scratch file has run into a full disk, so none is tried again.
    is_disk_full: bool,
}

impl<'a> PartitionedLog<'a> {
    pub fn new(
        log: StoredShard<'a>,
        start: Position,
        end: LogPoint,
        storage_dir: &'a StorageDir,
        error_path: PathBuf,
    ) -> Self {
        Self {
            log,
            start,
            end,
            storage_dir,
            error_path,
            sizes: [0; PARTITIONS],
            has_shard_wide: false,
            buffered: None,
            is_disk_full: false,
        }
    }

    /// Makes the first pass, which must come before any other call. `visit` gets the ops that
    /// affect the shard's own state: its bookkeeping, and the ops on all keys. Returns the last
    /// record that a change feed may have a message for, if there is one.
    pub fn scan(&mut self, mut visit: impl FnMut(RawOp) -> OpResult) -> Result<Option<u64>> {
        let segments = self.log.files.segments_after(self.start.point.sequence);
        let bytes_max = segments.map(|segment| segment.seal.map_or(segment.len, |seal| seal.end));
        let mut buffered = None;
        if bytes_max.sum::<u64>() <= self.scratch_bytes()? {
            buffered = self.unless_disk_full(self.with_scratch())?;
        }
        let mut sizes = [0; PARTITIONS];
        let mut has_shard_wide = false;
        let mut is_disk_full = false;
        let mut last_change = None;
        self.read_log(|record, op, envelope| {
            // A shard without keys logs its part of a server-wide flush as bookkeeping alone.
            if !envelope.is_bookkeeping() || record.flush_id().is_some() {
                last_change = Some(record.sequence);
            }
            if envelope.is_bookkeeping() {
                return Ok(visit(op));
            }
            match buffered
                .as_mut()
                .map(|buffered| buffered.push(op, envelope))
            {
                Some(Err(error)) if error.is_disk_full() => {
                    buffered = None;
                    is_disk_full = true;
                }
                pushed => pushed.unwrap_or(Ok(()))?,
            }
            if envelope.is_shard_wide() {
                has_shard_wide = true;
                return Ok(visit(op));
            }
            sizes[partition_of(envelope.key)] += op.bytes().len() as u64;
            Ok(Ok(()))
        })?;
        self.sizes = sizes;
        self.has_shard_wide = has_shard_wide;
        self.is_disk_full |= is_disk_full;
        self.buffered = buffered.map(|buffered| (0..PARTITIONS, buffered));
        Ok(last_change)
    }

    /// Returns whether there is an op that can touch any key, such as a flush.
    pub fn has_shard_wide(&self) -> bool {
        self.has_shard_wide
    }

    pub fn is_empty(&self, partition: usize) -> bool {
        self.sizes[partition] == 0 && !self.has_shard_wide
    }

    /// Visits a partition's ops in log order. Reading partitions in ascending order is quickest.
    pub fn read(&mut self, partition: usize, mut visit: impl FnMut(RawOp) -> OpResult) -> Result {
        self.buffered
            .take_if(|(held, _)| !held.contains(&partition));
        if self.buffered.is_none() {
            self.buffered = self.buffer_from(partition)?;
        }
        if let Some((_, buffered)) = &self.buffered {
            return buffered.read(partition, visit);
        }
        // The partition is too large to buffer, as when a few hot keys make up most of the log. It
        // is read straight from the log.
        let alone = partition..partition + 1;
        self.read_partitions(&alone, |op, _| Ok(visit(op)))
    }

    /// Buffers the ops of as many partitions as fit, from `first` on. Returns `None` if not even
    /// the first fits.
    fn buffer_from(&mut self, first: usize) -> Result<Option<(Range<usize>, PartitionedOps)>> {
        let memory_bytes = (self.sizes.iter().sum::<u64>() / MEMORY_ONE_IN)
            .clamp(MEMORY_BYTES_MIN, MEMORY_BYTES_MAX);
        let scratch_bytes = self.scratch_bytes()?;
        if scratch_bytes > memory_bytes {
            let result = self.buffer_partitions(first, scratch_bytes, || self.with_scratch());
            if let Some(result) = self.unless_disk_full(result)? {
                return Ok(result);
            }
        }
        let in_memory = || Ok(PartitionedOps::in_memory(self.error_path.clone()));
        self.buffer_partitions(first, memory_bytes, in_memory)
    }

    fn buffer_partitions(
        &self,
        first: usize,
        mut room_bytes: u64,
        create: impl FnOnce() -> Result<PartitionedOps>,
    ) -> Result<Option<(Range<usize>, PartitionedOps)>> {
        let fitting = self.sizes[first..].iter().map_while(|size| {
            room_bytes = room_bytes.checked_sub(*size)?;
            Some(())
        });
        let partitions = first..first + fitting.count();
        if partitions.is_empty() {
            return Ok(None);
        }
        let mut buffered = create()?;
        self.read_partitions(&partitions, |op, envelope| {
            buffered.push(op, envelope).map(Ok)
        })?;
        Ok(Some((partitions, buffered)))
    }

    /// Returns how large a scratch file may be. Half of the free space is left for the log that is
    /// written meanwhile.
    fn scratch_bytes(&self) -> Result<u64> {
        if self.is_disk_full {
            return Ok(0);
        }
        Ok(self.storage_dir.volume()?.usable_bytes() / 2)
    }

    fn with_scratch(&self) -> Result<PartitionedOps> {
        self.storage_dir
            .create(self.log.shard)
            .map(PartitionedOps::new)
    }

    fn unless_disk_full<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let unless_full = crate::log::unless_disk_full(result)?;
        self.is_disk_full |= unless_full.is_none();
        Ok(unless_full)
    }

    fn read_partitions(
        &self,
        partitions: &Range<usize>,
        mut visit: impl FnMut(RawOp, Envelope) -> VisitResult,
    ) -> Result {
        self.read_log(|_, op, envelope| {
            let is_wanted = envelope.is_shard_wide()
                || (!envelope.is_bookkeeping() && partitions.contains(&partition_of(envelope.key)));
            if is_wanted {
                visit(op, envelope)
            } else {
                Ok(Ok(()))
            }
        })
    }

    fn read_log(&self, mut visit: impl FnMut(&Record, RawOp, Envelope) -> VisitResult) -> Result {
        Tail::after(self.start).read_to(self.log, self.end, |record| -> VisitResult {
            for op in record::ops(record.ops) {
                let visited = match op.and_then(|op| Ok((op, op.envelope()?))) {
                    Ok((op, envelope)) => visit(&record, op, envelope)?,
                    Err(error) => Err(error.to_string()),
                };
                if visited.is_err() {
                    return Ok(visited);
                }
            }
            Ok(Ok(()))
        })
    }
}
