//! The record copier adds the records that a backup lacks. It starts a new log chain where they do
//! not continue the last one.

use std::io::ErrorKind;

use ruvio::log::{
    FileKind, IoContext, LogCopy, Manifest, Position, ReadEnd, ReadLimit, Segment, SegmentLink,
    ShardFiles, SnapshotFile, StorageDir, StorageError, StoredShard, Tail, unless_damaged,
};
use ruvio::record::SlotEdit;
use ruvio::snapshot::position_of;

use super::report::Gap;
use super::run_state::RunState;
use super::snapshots::SnapshotCopier;
use crate::error::{Error, Result};
use crate::history::{Catalog, LogChain, StoredHistory};

/// The record copier keeps what one backup run can tell the next.
#[derive(Default)]
pub struct RecordCopier {
    /// Where reading stopped in each shard's log, so that no segment is read again from its start.
    tails: Vec<Tail>,
    /// The records, by shard and sequence number, that the copied migration records depend on.
    prerequisites: Vec<(usize, u64)>,
}

/// A job holds the arguments of one call of `copy_new_records`.
struct CopyJob<'a> {
    records: &'a mut RecordCopier,
    source: &'a StoredHistory,
    into: &'a StorageDir,
    snapshots: &'a mut SnapshotCopier,
    run: &'a mut RunState,
}

impl RecordCopier {
    /// Returns whether a migration fell between the reading of its two logs. Opening the source
    /// again then finds the missing records.
    pub fn has_partial_migration(&mut self, chain: &LogChain) -> bool {
        let is_met = |(shard, sequence): (usize, u64)| {
            chain
                .ends
                .get(shard)
                .is_none_or(|end| end.point.sequence >= sequence)
        };
        !std::mem::take(&mut self.prerequisites)
            .into_iter()
            .all(is_met)
    }

    /// Copies the source's new records. The files that this adds to `catalog` are durable.
    pub fn copy_new_records(
        &mut self,
        source: &StoredHistory,
        into: &StorageDir,
        catalog: &mut Catalog,
        snapshots: &mut SnapshotCopier,
        run: &mut RunState,
    ) -> Result {
        // A time that an earlier run noted under a clock that was ahead would claim a period that
        // no run has seen.
        if let Some(last) = catalog.chains.last_mut()
            && last.seen_until_micros > source.now.0
        {
            last.seen_until_micros = 0;
        }
        let mut job = CopyJob {
            records: self,
            source,
            into,
            snapshots,
            run,
        };
        if let Some(cause) = job.reason_for_new_chain(catalog.chains.last())?
            && !job.start_chain(catalog, cause, false)?
        {
            let reason = "has no intact snapshot to start from. Run `wal-tools verify`";
            return Err(Error::refusing(source.root(), reason));
        }
        loop {
            let chain = catalog
                .chains
                .last_mut()
                .expect("a chain was started above");
            if job.extend(chain)?
                || !job.start_chain(catalog, "the source's log is damaged there", true)?
            {
                return Ok(());
            }
        }
    }
}

impl<'a> CopyJob<'a> {
    fn log(&self, shard: usize) -> StoredShard<'a> {
        self.source.log(self.source.newest(), shard)
    }

    fn generation(&self) -> u64 {
        self.source.newest().manifest.generation()
    }

    fn reason_for_new_chain(&self, chain: Option<&LogChain>) -> Result<Option<&'static str>> {
        let manifest = &self.source.newest().manifest;
        if manifest.identity != self.into.identity {
            return Err(self.refusal("holds another history than the backup"));
        }
        let Some(chain) = chain else {
            return Ok(Some("it is the first"));
        };
        if manifest.shards.len() != chain.ends.len() {
            return Err(self.refusal("has another number of shards than the backup"));
        }
        if manifest.generation() < chain.manifest.generation() {
            return Err(self.refusal("is of an older generation than the backup"));
        }
        if manifest.generation() > chain.manifest.generation() {
            return Ok(Some("a new generation has begun"));
        }
        for (shard, end) in chain.ends.iter().enumerate() {
            let log = self.log(shard);
            let last = end.point.sequence;
            if last < log.files.retained_after && !still_reaches_back(log, last)? {
                return Ok(Some("the source no longer has the log in between"));
            }
        }
        Ok(None)
    }

    fn refusal(&self, reason: &str) -> Error {
        let backup = self.into.root.display();
        let reason = format!("{reason} in {backup}. Back it up into a new directory");
        Error::refusing(self.source.root(), reason)
    }

    /// Starts a new chain, and returns whether every shard had an intact base for it. With
    /// `must_be_later`, each base must lie after the end of the last chain.
    fn start_chain(
        &mut self,
        catalog: &mut Catalog,
        cause: &'static str,
        must_be_later: bool,
    ) -> Result<bool> {
        let mut chain = LogChain {
            manifest: Manifest {
                shards: Vec::new(),
                ..self.source.newest().manifest.clone()
            },
            ends: Vec::new(),
            seen_until_micros: 0,
        };
        let earlier = catalog.chains.last();
        for shard in self.source.shards() {
            let floor = earlier.filter(|_| must_be_later);
            let floor = floor.map(|earlier| earlier.ends[shard].point.sequence);
            let Some(base) = self.copy_base(shard, floor)? else {
                return Ok(false);
            };
            let start = position_of(base);
            chain.ends.push(start);
            chain.manifest.shards.push(ShardFiles {
                synced: start.point.sequence,
                retained_after: start.point.sequence,
                snapshots: Vec::from_iter(base),
                segments: Vec::new(),
                is_closed: true,
            });
        }
        for (shard, start) in chain.ends.iter().enumerate() {
            self.run.report.gaps.extend(earlier.map(|earlier| Gap {
                after: earlier.recovery_point(shard, earlier.ends[shard]),
                resumes_at: chain.recovery_point(shard, *start),
                cause,
            }));
        }
        self.records.tails.clear();
        // A log needs a segment to say where it stands, even if no record can be copied.
        for (shard, start) in chain.ends.iter().enumerate() {
            let copy = LogCopy::new(
                self.into,
                shard,
                self.generation(),
                SegmentLink::at(start.point),
            );
            chain.manifest.shards[shard].segments = copy.finish()?;
        }
        // The directory that a restore has replaced may have been backed up, idle, ever since.
        for earlier in &mut catalog.chains {
            if earlier.manifest.generation() < self.generation() {
                let replaced_at = self.generation().saturating_mul(1000);
                earlier.seen_until_micros = earlier.seen_until_micros.min(replaced_at);
            }
        }
        catalog.chains.push(chain);
        Ok(true)
    }

    /// Copies the oldest intact base after record `floor` that a restore could need. The outer
    /// `None` means that there is no such base, and the inner `None` is the empty base.
    fn copy_base(
        &mut self,
        shard: usize,
        floor: Option<u64>,
    ) -> Result<Option<Option<SnapshotFile>>> {
        let is_late_enough = |base: &_| Some(position_of(*base).point.sequence) > floor;
        let mut bases = Vec::from_iter(self.log(shard).files.bases().filter(is_late_enough));
        let snapshots = Vec::from_iter(bases.iter().copied().flatten());
        let beginning = self.source.newest().beginning();
        let newest = self
            .run
            .window
            .and_then(|window| window.newest_base(beginning, &snapshots));
        let old = newest.map_or(0, |index| bases.len() - snapshots.len() + index + 1);
        bases[..old].reverse();
        for base in bases {
            let Some(base) = base else {
                return Ok(Some(None));
            };
            let log = self.log(shard);
            if let Some(copy) = self.snapshots.copy_now(log, base, self.into, self.run)? {
                return Ok(Some(Some(copy)));
            }
        }
        Ok(None)
    }

    /// Appends the new records to `chain`. Returns whether copying reached the end of the source's
    /// logs, and was not stopped by damage.
    fn extend(&mut self, chain: &mut LogChain) -> Result<bool> {
        let mut is_complete = true;
        if self.records.tails.is_empty() {
            self.records.tails = chain.ends.iter().copied().map(Tail::after).collect();
        }
        for shard in self.source.shards() {
            let files = &mut chain.manifest.shards[shard];
            let end = &mut chain.ends[shard];
            is_complete &= self.copy_log(shard, files, end)?;
        }
        let source = self.source.newest();
        if is_complete {
            chain.seen_until_micros = source.seen_until_micros;
        }
        Ok(is_complete)
    }

    fn copy_log(
        &mut self,
        shard: usize,
        files: &mut ShardFiles,
        end: &mut Position,
    ) -> Result<bool> {
        let log = self.log(shard);
        let last_segment = files.segments.last().and_then(SegmentLink::after);
        let link = last_segment.unwrap_or(SegmentLink::at(end.point));
        let mut copy = LogCopy::new(self.into, shard, self.generation(), link);
        let mut tail = self.records.tails[shard].clone();
        let ending = tail
            .read_all(log, ReadLimit::NONE, |record| {
                self.records
                    .prerequisites
                    .extend(record.slot_edit().and_then(prerequisite_of));
                copy.push(&record).map(Ok)
            })
            .and_then(|ending| {
                self.source.check_strays(shard, tail.sequence())?;
                Ok(ending)
            });
        let ending = self.run.unless_source_is_damaged(ending, self.into)?;
        if let Some(ReadEnd::Diverged(_)) = ending {
            let last = end.point.sequence;
            return Err(self.refusal(&format!("does not go on from record {last} of the backup")));
        }
        let segments = copy.finish()?;
        if let Some(last) = segments.last().and_then(SegmentLink::after) {
            if last.seal.last != tail.position.point {
                let cause = "its records do not match the frames that hold them";
                return Err(StorageError::damaged(&log.storage_dir.listing_path, 0, cause).into());
            }
            sync_open_segments(log)?;
        }
        self.run.report.copied_records += tail.sequence() - end.point.sequence;
        self.run.report.copied_bytes += segments.iter().map(|new| new.len).sum::<u64>();
        files.segments.extend(segments);
        *end = tail.position;
        files.synced = tail.sequence();
        self.records.tails[shard] = tail;
        Ok(ending.is_some())
    }
}

fn prerequisite_of(edit: SlotEdit) -> Option<(usize, u64)> {
    match edit {
        SlotEdit::Acquire(migration) => Some((migration.source, migration.source_sequence)),
        SlotEdit::Drop(migration) => Some((migration.target, migration.target_sequence)),
        _ => None,
    }
}

/// Returns whether the log still has the records after `last`. The first segment usually starts
/// before the oldest snapshot.
fn still_reaches_back(log: StoredShard, last: u64) -> Result<bool> {
    let Some(first) = log.files.segments.first() else {
        return Ok(false);
    };
    let previous = Segment::open(log, *first).and_then(|mut segment| segment.previous());
    Ok(unless_damaged(previous)?.is_some_and(|link| link.seal.last.sequence <= last))
}

/// Syncs the source's unsealed segments. Otherwise a power cut could take records from the server
/// that the backup has, and the server would then give their sequence numbers to other records.
fn sync_open_segments(log: StoredShard) -> Result {
    for listing in log
        .files
        .segments
        .iter()
        .filter(|listing| listing.seal.is_none())
    {
        let path = log.path(FileKind::Segment, listing.id);
        // If the file is missing and was needed, the reader has already reported that.
        let Some(file) = unless_damaged(log.storage_dir.open_file(&path))? else {
            continue;
        };
        // A file system that cannot be written to has nothing to sync, and may say so.
        let is_read_only =
            |kind| [ErrorKind::ReadOnlyFilesystem, ErrorKind::InvalidInput].contains(&kind);
        match file.sync() {
            Err(error) if is_read_only(error.kind()) => {}
            synced => synced.trying_to("sync", &path)?,
        }
    }
    Ok(())
}
