//! A stretch of the log, read one partition at a time, with however little free space there is.
//!
//! Where the volume has room, one pass deals all ops into a scratch file. Otherwise each pass takes
//! only the next few partitions, into a smaller scratch file or into memory. So a full disk makes a
//! fold slower, and never stops it.

use std::ops::Range;
use std::path::PathBuf;

use super::route::PartitionedOps;
use crate::log::{LogPoint, Position, Result, StorageDir, StoredShard, Tail, VisitResult};
use crate::record::{self, Envelope, PARTITIONS, RawOp, partition_of};

/// Without a scratch file, a pass holds this part of the log in memory, within these bounds.
const MEMORY_ONE_IN: u64 = 32;
const MEMORY_BYTES_MIN: u64 = 16 << 20;
const MEMORY_BYTES_MAX: u64 = 256 << 20;

/// What a visitor makes of an op. A fault completes "the log has ...".
type Visited = std::result::Result<(), String>;

/// The ops on keys between two places in a shard's log.
pub struct PartitionedLog<'a> {
    log: StoredShard<'a>,
    start: Position,
    end: LogPoint,
    /// Where scratch files go.
    storage_dir: &'a StorageDir,
    /// The file that errors name when the ops are in memory.
    place: PathBuf,
    /// The size of each partition's own ops.
    sizes: [u64; PARTITIONS],
    has_shard_wide: bool,
    /// The ops of the partitions that the last pass has taken.
    routed: Option<(Range<usize>, PartitionedOps)>,
    /// A scratch file has run into a full disk, so none is tried again.
    is_disk_full: bool,
}

impl<'a> PartitionedLog<'a> {
    pub fn new(
        log: StoredShard<'a>,
        start: Position,
        end: LogPoint,
        storage_dir: &'a StorageDir,
        place: PathBuf,
    ) -> Self {
        Self {
            log,
            start,
            end,
            storage_dir,
            place,
            sizes: [0; PARTITIONS],
            has_shard_wide: false,
            routed: None,
            is_disk_full: false,
        }
    }

    /// Makes the first pass, which must come before all else. `visit` gets the ops that bear on
    /// the shard's own state: its bookkeeping, and those on all keys.
    pub fn scan(&mut self, mut visit: impl FnMut(RawOp) -> Visited) -> Result {
        let segments = self.log.files.segments_after(self.start.point.sequence);
        let bytes_max = segments.map(|it| it.seal.map_or(it.len, |seal| seal.end));
        let mut routed = None;
        if bytes_max.sum::<u64>() <= self.scratch_bytes()? {
            routed = self.unless_disk_full(self.with_scratch())?;
        }
        let (mut sizes, mut has_shard_wide, mut is_disk_full) = ([0; PARTITIONS], false, false);
        self.read_log(|op, envelope| {
            if envelope.is_bookkeeping() {
                return Ok(visit(op));
            }
            match routed.as_mut().map(|routed| routed.push(op, envelope)) {
                Some(Err(error)) if error.is_disk_full() => {
                    routed = None;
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
        self.routed = routed.map(|routed| (0..PARTITIONS, routed));
        Ok(())
    }

    /// Whether there is an op that can touch any key, such as a flush.
    pub fn has_shard_wide(&self) -> bool {
        self.has_shard_wide
    }

    pub fn is_empty(&self, partition: usize) -> bool {
        self.sizes[partition] == 0 && !self.has_shard_wide
    }

    /// Visits a partition's ops in log order. It is quickest for partitions in ascending order.
    pub fn read(&mut self, partition: usize, mut visit: impl FnMut(RawOp) -> Visited) -> Result {
        self.routed.take_if(|(held, _)| !held.contains(&partition));
        if self.routed.is_none() {
            self.routed = self.route_from(partition)?;
        }
        if let Some((_, routed)) = &self.routed {
            return routed.read(partition, visit);
        }
        // The ops of a few hot keys can be most of the log, and need no dealing.
        let alone = partition..partition + 1;
        self.read_partitions(&alone, |op, _| Ok(visit(op)))
    }

    /// Deals the ops of as many partitions as fit. Gives `None` if not even the first does.
    fn route_from(&mut self, first: usize) -> Result<Option<(Range<usize>, PartitionedOps)>> {
        let memory_bytes = (self.sizes.iter().sum::<u64>() / MEMORY_ONE_IN)
            .clamp(MEMORY_BYTES_MIN, MEMORY_BYTES_MAX);
        let scratch_bytes = self.scratch_bytes()?;
        if scratch_bytes > memory_bytes {
            let dealt = self.deal(first, scratch_bytes, || self.with_scratch());
            if let Some(dealt) = self.unless_disk_full(dealt)? {
                return Ok(dealt);
            }
        }
        let in_memory = || Ok(PartitionedOps::in_memory(self.place.clone()));
        self.deal(first, memory_bytes, in_memory)
    }

    fn deal(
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
        let mut routed = create()?;
        self.read_partitions(&partitions, |op, envelope| {
            routed.push(op, envelope).map(Ok)
        })?;
        Ok(Some((partitions, routed)))
    }

    /// A scratch file leaves half of the free space to the log that is written meanwhile.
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
        self.read_log(|op, envelope| {
            let is_wanted = envelope.is_shard_wide()
                || (!envelope.is_bookkeeping() && partitions.contains(&partition_of(envelope.key)));
            if is_wanted {
                visit(op, envelope)
            } else {
                Ok(Ok(()))
            }
        })
    }

    fn read_log(&self, mut visit: impl FnMut(RawOp, Envelope) -> VisitResult) -> Result {
        Tail::after(self.start).read_to(self.log, self.end, |record| -> VisitResult {
            for op in record::ops(record.ops) {
                let visited = match op.and_then(|op| Ok((op, op.envelope()?))) {
                    Ok((op, envelope)) => visit(op, envelope)?,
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
