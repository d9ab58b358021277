//! The record copier adds the records that a backup lacks. It starts a new log chain where they
//! continue none.

use std::io::ErrorKind;

use ruvio::log::{
    FileKind, IoContext, LogCopy, Manifest, Position, ReadEnd, ReadLimit, SegmentLink, ShardFiles,
    SnapshotFile, StorageDir, StorageError, StoredShard, Tail, unless_damaged,
};
use ruvio::record::SlotEdit;
use ruvio::snapshot::position_of;

use super::branches::{Placement, note_use, place, promote_if_later};
use super::report::Gap;
use super::run_state::RunState;
use super::snapshots::SnapshotCopier;
use super::source::SourceChain;
use crate::error::{Error, Result};
use crate::history::{Catalog, LogChain, Time, position_after};

/// The record copier keeps what one backup run can tell the next.
#[derive(Default)]
pub struct RecordCopier {
    /// Where reading stopped in the source's logs, by shard, so that no segment is read again from
    /// its start.
    tails: Vec<(usize, Tail)>,
    /// The records, by shard and sequence number, that the copied migration records depend on.
    prerequisites: Vec<(usize, u64)>,
}

/// A job copies from one chain of the source.
struct CopyJob<'a> {
    records: &'a mut RecordCopier,
    source: &'a SourceChain<'a>,
    into: &'a StorageDir,
    snapshots: &'a mut SnapshotCopier,
    run: &'a mut RunState,
    /// When the backup's default branch began.
    default_since: Time,
    /// The time of the earliest record after `default_since` that the job has copied.
    first_time: Option<Time>,
}

impl RecordCopier {
    /// Returns whether a migration fell between the reading of its two logs. Opening the source
    /// again then finds the missing records.
    pub fn has_partial_migration(&mut self, chain: &LogChain) -> bool {
        let lacks = |(shard, sequence): &(usize, u64)| {
            let end = chain.ends.get(*shard);
            end.is_some_and(|end| end.point.sequence < *sequence)
        };
        self.prerequisites.retain(lacks);
        !self.prerequisites.is_empty()
    }

    pub fn forget_migrations(&mut self) {
        self.prerequisites.clear();
    }

    /// Copies the source's new records, and returns the index of the chain that they belong to, if
    /// any. The files that this adds to `catalog` are durable.
    pub fn copy_new_records(
        &mut self,
        source: &SourceChain,
        into: &StorageDir,
        catalog: &mut Catalog,
        snapshots: &mut SnapshotCopier,
        run: &mut RunState,
    ) -> Result<Option<usize>> {
        let now = source.history.now;
        // A time that an earlier run noted under a clock that was ahead would claim a period that
        // no run has seen.
        if let Some(last) = catalog.chains.last_mut()
            && last.seen_until_micros > now.0
            && !source.history.is_backup
        {
            last.seen_until_micros = 0;
        }
        let mut job = CopyJob {
            records: self,
            source,
            into,
            snapshots,
            run,
            default_since: catalog
                .chains
                .last()
                .map_or(Time(0), LogChain::generation_start),
            first_time: None,
        };
        job.check_same_history(catalog)?;
        let placement = place(source, catalog, job.run.window)?;
        let mut index = match placement {
            Placement::Unneeded => return Ok(None),
            Placement::Extend(index) => index,
            Placement::NewChain(cause) => job
                .start_chain(catalog, cause, None)?
                .ok_or_else(|| job.lack_of_a_base())?,
        };
        let old_generation = catalog.chains[index].manifest.generation();
        let is_complete = loop {
            if job.extend(&mut catalog.chains[index])? {
                break true;
            }
            match job.start_chain(catalog, "the source's log is damaged there", Some(index))? {
                Some(next) => index = next,
                None => break false,
            }
        };
        let is_new =
            matches!(placement, Placement::NewChain(_)) || old_generation != source.generation();
        let is_highest = catalog
            .chains
            .iter()
            .all(|it| it.manifest.generation() <= source.generation());
        let since = match job.first_time {
            // A backup knows for itself when each of its branches was in use.
            _ if source.history.is_backup => Some(Time(u64::MAX)),
            _ if is_new && is_highest => Some(source.chain.generation_start()),
            None if is_new => Some(now),
            None if source.history.is_served => Some(now),
            first_time => first_time,
        };
        note_use(catalog, index, source);
        if let Some(since) = since {
            index = promote_if_later(catalog, index, since, now);
        }
        // Another branch that is idle says nothing about the data that was in use meanwhile.
        if is_complete && (index + 1 == catalog.chains.len() || source.history.is_backup) {
            note_seen(&mut catalog.chains[index], source);
        }
        Ok(Some(index))
    }
}

/// Notes up to what time `chain` is complete, once it has all that the source offers.
fn note_seen(chain: &mut LogChain, source: &SourceChain) {
    let theirs = source.chain.seen_until_micros;
    // A server that has just started has lost its closed timestamps, and a backup can be behind.
    chain.seen_until_micros = match source.history.extent {
        None if !source.history.is_backup => theirs,
        _ => theirs.max(chain.seen_until_micros),
    };
    for period in &source.chain.seen_earlier {
        if !chain.seen_earlier.contains(period) {
            chain.seen_earlier.push(period.clone());
        }
    }
}

impl CopyJob<'_> {
    fn check_same_history(&self, catalog: &Catalog) -> Result {
        let manifest = &self.source.chain.manifest;
        if manifest.identity != self.into.identity {
            return Err(self.refusal("holds another history than the backup"));
        }
        if catalog
            .chains
            .iter()
            .any(|chain| chain.ends.len() != manifest.shards.len())
        {
            return Err(self.refusal("has another number of shards than the backup"));
        }
        Ok(())
    }

    fn refusal(&self, reason: &str) -> Error {
        let backup = self.into.root.display();
        let reason = format!("{reason} in {backup}. Back it up into a new directory");
        Error::refusing(self.source.history.root(), reason)
    }

    fn divergence(&self, last: u64) -> Error {
        self.refusal(&format!("does not go on from record {last} of the backup"))
    }

    fn lack_of_a_base(&self) -> Error {
        let root = self.source.history.root();
        let is_uncommitted = |shard: usize| {
            self.source.log(shard).files.compacted_through() > self.source.limits[shard]
        };
        if self.source.history.shards().any(is_uncommitted) {
            return Error::unavailable(root, "has no snapshot yet that its group has committed");
        }
        Error::refusing(
            root,
            "has no intact snapshot to start from. Run `wal-tools verify`",
        )
    }

    /// Starts a new chain, and returns its index, or `None` unless every shard had an intact base
    /// for it. With `after`, each base must lie after the end of the chain with that index.
    fn start_chain(
        &mut self,
        catalog: &mut Catalog,
        cause: &'static str,
        after: Option<usize>,
    ) -> Result<Option<usize>> {
        let manifest = Manifest {
            shards: Vec::new(),
            ..self.source.chain.manifest.clone()
        };
        let mut chain = LogChain::new(manifest, Vec::new());
        for shard in self.source.history.shards() {
            let floor = after.map(|index| catalog.chains[index].ends[shard].point.sequence);
            let Some(base) = self.copy_base(shard, floor)? else {
                return Ok(None);
            };
            chain.ends.push(position_of(base));
            // A log needs a segment to say where it stands, even if no record can be copied.
            let files = LogCopy::empty_after(self.into, shard, self.source.generation(), base)?;
            chain.manifest.shards.push(files);
        }
        chain.gaps = chain.find_gaps(&catalog.chains);
        if self.source.history.is_backup {
            // A copy does not bring back a gap that was accepted in the original.
            let theirs = self.source.chain;
            let found = theirs.find_gaps(self.source.history.chains());
            chain
                .gaps
                .retain(|gap| theirs.gaps.contains(gap) || !found.contains(gap));
        }
        for (shard, start) in chain.ends.iter().enumerate() {
            let earlier = after
                .map(|index| &catalog.chains[index])
                .or(catalog.chains.last());
            self.run.report.gaps.extend(earlier.map(|earlier| Gap {
                after: earlier.recovery_point(shard, earlier.ends[shard]),
                resumes_at: chain.recovery_point(shard, *start),
                cause,
            }));
        }
        let index = after.map_or(catalog.chains.len().saturating_sub(1), |index| index + 1);
        // An older chain, from another backup, shows what the chains after it never got.
        for later in 0..catalog.chains.len() {
            let mut found = catalog.chains[later].find_gaps([&chain]);
            found.retain(|(shard, _)| {
                catalog.chains[later]
                    .held_before(&catalog.chains, *shard)
                    .is_none()
            });
            catalog.chains[later].gaps.extend(found);
        }
        catalog.chains.insert(index, chain);
        Ok(Some(index))
    }

    /// Copies the oldest intact base after record `floor` that a restore could need. The outer
    /// `None` means that there is no such base, and the inner `None` is the empty base.
    fn copy_base(
        &mut self,
        shard: usize,
        floor: Option<u64>,
    ) -> Result<Option<Option<SnapshotFile>>> {
        let log = self.source.log(shard);
        let is_usable = |base: &_| {
            let sequence = position_of(*base).point.sequence;
            Some(sequence) > floor && sequence <= self.source.limits[shard]
        };
        let mut bases = Vec::from_iter(log.files.bases().filter(is_usable));
        let snapshots = Vec::from_iter(bases.iter().copied().flatten());
        let beginning = self.source.chain.beginning();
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
            if let Some(copy) = self.snapshots.copy_now(log, base, self.into, self.run)? {
                return Ok(Some(Some(copy)));
            }
        }
        Ok(None)
    }

    /// Appends the new records to `chain`. Returns whether copying reached the end of the source's
    /// logs, and was not stopped by damage.
    fn extend(&mut self, chain: &mut LogChain) -> Result<bool> {
        let old_generation = chain.manifest.generation();
        chain.take_generations(&self.source.chain.manifest.generations);
        let mut is_complete = true;
        for shard in self.source.history.shards() {
            let files = &mut chain.manifest.shards[shard];
            let end = &mut chain.ends[shard];
            let old_end = end.point.sequence;
            let is_intact = self.copy_log(shard, files, end)?;
            let new_end = end.point.sequence;
            is_complete &= is_intact;
            if new_end != old_end || chain.manifest.generation() != old_generation {
                chain.gaps.retain(|gap| *gap != (shard, old_end));
            }
            if (!is_intact || self.source.is_truncated_at(shard, new_end))
                && !chain.is_truncated(shard)
            {
                chain.gaps.push((shard, new_end));
            }
        }
        Ok(is_complete)
    }

    fn copy_log(
        &mut self,
        shard: usize,
        files: &mut ShardFiles,
        end: &mut Position,
    ) -> Result<bool> {
        let log = self.source.log(shard);
        let limit = self.source.limits[shard];
        let tails = &mut self.records.tails;
        let known = tails
            .iter()
            .position(|(of, tail)| (*of, tail.position.point) == (shard, end.point));
        let known = known.map(|index| tails.swap_remove(index).1);
        let last = end.point.sequence;
        if limit <= last {
            self.check_agrees(log, *end, known.is_some())?;
            self.check_is_prefix(self.into.shard(shard, files))?;
            let checked = known.or((limit == last).then(|| Tail::after(*end)));
            self.records.tails.extend(checked.map(|tail| (shard, tail)));
            return Ok(true);
        }
        let last_segment = files.segments.last().and_then(SegmentLink::after);
        let link = last_segment.unwrap_or(SegmentLink::at(end.point));
        let mut copy = LogCopy::new(self.into, shard, self.source.generation(), link);
        let mut tail = known.unwrap_or(Tail::after(*end));
        let mut first_time = None;
        let ending = tail
            .read_all(log, ReadLimit::through(limit), |record| {
                if first_time.is_none() && record.time_micros >= self.default_since.0 {
                    first_time = Some(Time(record.time_micros));
                }
                self.records
                    .prerequisites
                    .extend(record.slot_edit().and_then(prerequisite_of));
                copy.push(&record).map(Ok)
            })
            .and_then(|ending| {
                if tail.sequence() < limit {
                    self.source.history.check_strays(shard, tail.sequence())?;
                }
                Ok(ending)
            });
        let ending = self.run.unless_source_is_damaged(ending, self.into)?;
        if let Some(ReadEnd::Diverged(_)) = ending {
            return Err(self.divergence(last));
        }
        let segments = copy.finish()?;
        if let Some(last) = segments.last().and_then(SegmentLink::after) {
            if last.seal.last != tail.position.point {
                let cause = "its records do not match the frames that hold them";
                return Err(StorageError::damaged(&log.storage_dir.listing_path, 0, cause).into());
            }
            // A limit is a record that is synced already.
            if limit == u64::MAX {
                sync_open_segments(log)?;
            }
        }
        self.first_time = self.first_time.into_iter().chain(first_time).min();
        self.run.report.copied_records += tail.sequence() - last;
        self.run.report.copied_bytes += segments.iter().map(|new| new.len).sum::<u64>();
        files.segments.extend(segments);
        *end = tail.position;
        files.synced = tail.sequence();
        self.records.tails.push((shard, tail));
        Ok(ending.is_some())
    }

    /// Checks that a backup which is copied, and ends before `ours`, ends with one of our records.
    fn check_is_prefix(&self, ours: StoredShard) -> Result {
        let Some(theirs) = self.source.chain.ends.get(ours.shard).map(|end| end.point) else {
            return Ok(());
        };
        if (ours.files.retained_after..ours.files.synced).contains(&theirs.sequence)
            && position_after(ours, theirs.sequence)?.is_some_and(|it| it.point != theirs)
        {
            return Err(self.refusal(&format!(
                "has another record {} than the backup",
                theirs.sequence
            )));
        }
        Ok(())
    }

    /// Checks a source that has nothing after the backup's `end`, which reading on would otherwise do.
    fn check_agrees(&mut self, log: StoredShard, end: Position, is_checked: bool) -> Result {
        let last = end.point.sequence;
        let has_diverged = if self.source.limits[log.shard] < last {
            // A replica or a backup may just be behind. So may a group's commit point.
            let extent = self.source.history.extent.as_ref();
            extent.is_some_and(|extent| extent.is_primary && !extent.has_commit_point)
        } else {
            !is_checked && last >= log.files.retained_after && {
                let found = self
                    .run
                    .unless_source_is_damaged(position_after(log, last), self.into)?;
                found.is_some_and(|found| found.is_none_or(|it| it.point != end.point))
            }
        };
        if has_diverged {
            Err(self.divergence(last))
        } else {
            Ok(())
        }
    }
}

fn prerequisite_of(edit: SlotEdit) -> Option<(usize, u64)> {
    match edit {
        SlotEdit::Acquire(migration) => Some((migration.source, migration.source_sequence)),
        SlotEdit::Drop(migration) => Some((migration.target, migration.target_sequence)),
        _ => None,
    }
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
