//! Copies the records that a backup lacks, with a new base if they do not follow on.

use std::io::ErrorKind;

use super::snapshots::SnapshotCopier;
use super::{Gap, Pass};
use crate::catalog::{Catalog, Span};
use crate::stored::Stored;
use crate::{Error, Result};
use ruvio::log::{
    FileKind, IoContext, LogCopy, Manifest, Position, ReadEnd, ReadLimit, Segment, SegmentLink,
    ShardFiles, SnapshotFile, StorageDir, StorageError, StoredShard, Tail, unless_damaged,
};
use ruvio::record::SlotEdit;
use ruvio::snapshot::position_of;

/// What is worth remembering from one run to the next.
#[derive(Default)]
pub struct Taker {
    /// Where each shard's log was left, to spare reading a segment from its start.
    tails: Vec<Tail>,
    /// The shards and records that the hand-overs which were copied build on.
    needs: Vec<(usize, u64)>,
}

struct Run<'a> {
    taker: &'a mut Taker,
    source: &'a Stored,
    into: &'a StorageDir,
    snapshots: &'a mut SnapshotCopier,
    pass: &'a mut Pass,
}

impl Taker {
    /// Whether a hand-over fell between the reading of its two logs. A look at the source that
    /// begins now finds what is missing.
    pub fn has_half_a_handover(&mut self, span: &Span) -> bool {
        let is_met = |(shard, sequence): (usize, u64)| {
            (span.ends.get(shard)).is_none_or(|end| end.point.sequence >= sequence)
        };
        !std::mem::take(&mut self.needs).into_iter().all(is_met)
    }

    /// The files that it adds to `catalog` are durable.
    pub fn take(
        &mut self,
        source: &Stored,
        into: &StorageDir,
        catalog: &mut Catalog,
        snapshots: &mut SnapshotCopier,
        pass: &mut Pass,
    ) -> Result {
        // What an earlier run noted under a clock that was ahead would claim time that nobody saw.
        if let Some(last) = catalog.spans.last_mut()
            && last.seen_until_micros > source.now.0
        {
            last.seen_until_micros = 0;
        }
        let mut run = Run {
            taker: self,
            source,
            into,
            snapshots,
            pass,
        };
        if let Some(cause) = run.reason_for_a_new_span(catalog.spans.last())?
            && !run.start_span(catalog, cause, false)?
        {
            let reason = "has no intact snapshot to start from. Run `wal-tools verify`";
            return Err(Error::refusing(source.root(), reason));
        }
        while !run.extend(catalog.spans.last_mut().expect("see above"))?
            && run.start_span(catalog, "the source's log is damaged there", true)?
        {}
        Ok(())
    }
}

impl<'a> Run<'a> {
    fn log(&self, shard: usize) -> StoredShard<'a> {
        self.source.log(self.source.newest(), shard)
    }

    fn generation(&self) -> u64 {
        self.source.newest().manifest.generation()
    }

    fn reason_for_a_new_span(&self, span: Option<&Span>) -> Result<Option<&'static str>> {
        let manifest = &self.source.newest().manifest;
        if manifest.identity != self.into.identity {
            return Err(self.refusal("holds another history than the backup"));
        }
        let Some(span) = span else {
            return Ok(Some("it is the first"));
        };
        if manifest.shards.len() != span.ends.len() {
            return Err(self.refusal("has another number of shards than the backup"));
        }
        if manifest.generation() < span.manifest.generation() {
            return Err(self.refusal("is of an older generation than the backup"));
        }
        if manifest.generation() > span.manifest.generation() {
            return Ok(Some("a new generation has begun"));
        }
        for (shard, end) in span.ends.iter().enumerate() {
            let (log, last) = (self.log(shard), end.point.sequence);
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

    /// Says whether every shard has an intact base, and one past the last span if that is asked.
    fn start_span(
        &mut self,
        catalog: &mut Catalog,
        cause: &'static str,
        must_be_later: bool,
    ) -> Result<bool> {
        let mut span = Span {
            manifest: Manifest {
                shards: Vec::new(),
                ..self.source.newest().manifest.clone()
            },
            ends: Vec::new(),
            seen_until_micros: 0,
        };
        let earlier = catalog.spans.last();
        for shard in self.source.shards() {
            let floor = earlier.filter(|_| must_be_later);
            let floor = floor.map(|earlier| earlier.ends[shard].point.sequence);
            let Some(base) = self.copy_base(shard, floor)? else {
                return Ok(false);
            };
            let start = position_of(base);
            span.ends.push(start);
            span.manifest.shards.push(ShardFiles {
                synced: start.point.sequence,
                retained_after: start.point.sequence,
                snapshots: Vec::from_iter(base),
                segments: Vec::new(),
                is_closed: true,
            });
        }
        for (shard, start) in span.ends.iter().enumerate() {
            self.pass.report.gaps.extend(earlier.map(|earlier| Gap {
                after: earlier.place(shard, earlier.ends[shard]),
                resumes_at: span.place(shard, *start),
                cause,
            }));
        }
        self.taker.tails.clear();
        // A log needs a segment to say where it stands, even if no record can be copied.
        for (shard, start) in span.ends.iter().enumerate() {
            let copy = LogCopy::new(
                self.into,
                shard,
                self.generation(),
                SegmentLink::at(start.point),
            );
            span.manifest.shards[shard].segments = copy.finish()?;
        }
        // The directory that a restore has replaced may have been backed up, idle, ever since.
        for earlier in &mut catalog.spans {
            if earlier.manifest.generation() < self.generation() {
                let replaced_at = self.generation().saturating_mul(1000);
                earlier.seen_until_micros = earlier.seen_until_micros.min(replaced_at);
            }
        }
        catalog.spans.push(span);
        Ok(true)
    }

    /// Takes the oldest intact base after record `floor` that a restore could need.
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
            .pass
            .horizon
            .and_then(|it| it.newest_base(beginning, &snapshots));
        let old = newest.map_or(0, |index| bases.len() - snapshots.len() + index + 1);
        bases[..old].reverse();
        for base in bases {
            let Some(base) = base else {
                return Ok(Some(None));
            };
            let log = self.log(shard);
            if let Some(copy) = self.snapshots.copy_now(log, base, self.into, self.pass)? {
                return Ok(Some(Some(copy)));
            }
        }
        Ok(None)
    }

    /// Says whether it got to the end of the source's logs, and not just to damage.
    fn extend(&mut self, span: &mut Span) -> Result<bool> {
        let mut is_complete = true;
        if self.taker.tails.is_empty() {
            self.taker.tails = span.ends.iter().copied().map(Tail::after).collect();
        }
        for shard in self.source.shards() {
            let (files, end) = (&mut span.manifest.shards[shard], &mut span.ends[shard]);
            is_complete &= self.copy_log(shard, files, end)?;
        }
        let source = self.source.newest();
        if is_complete {
            span.seen_until_micros = source.seen_until_micros;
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
        let mut tail = self.taker.tails[shard].clone();
        let ending = tail
            .read_all(log, ReadLimit::NONE, |record| {
                self.taker
                    .needs
                    .extend(record.slot_edit().and_then(need_of));
                copy.push(&record).map(Ok)
            })
            .and_then(|ending| {
                self.source.check_strays(shard, tail.sequence())?;
                Ok(ending)
            });
        let ending = self.pass.unless_source_is_damaged(ending, self.into)?;
        if let Some(ReadEnd::Diverged(_)) = ending {
            let last = end.point.sequence;
            return Err(self.refusal(&format!("does not go on from record {last} of the backup")));
        }
        let segments = copy.finish()?;
        if let Some(last) = segments.last().and_then(SegmentLink::after) {
            if last.seal.last != tail.position.point {
                let cause = "its records are at odds with the frames that hold them";
                return Err(StorageError::damaged(&log.storage_dir.listing_path, 0, cause).into());
            }
            sync_open_segments(log)?;
        }
        self.pass.report.copied_records += tail.sequence() - end.point.sequence;
        self.pass.report.copied_bytes += segments.iter().map(|new| new.len).sum::<u64>();
        files.segments.extend(segments);
        (*end, files.synced) = (tail.position, tail.sequence());
        self.taker.tails[shard] = tail;
        Ok(ending.is_some())
    }
}

fn need_of(edit: SlotEdit) -> Option<(usize, u64)> {
    match edit {
        SlotEdit::Acquire(handover) => Some((handover.source, handover.source_sequence)),
        SlotEdit::Drop(handover) => Some((handover.target, handover.target_sequence)),
        _ => None,
    }
}

/// The first segment usually starts before the oldest snapshot.
fn still_reaches_back(log: StoredShard, last: u64) -> Result<bool> {
    let Some(first) = log.files.segments.first() else {
        return Ok(false);
    };
    let previous = Segment::open(log, *first).and_then(|mut segment| segment.previous());
    Ok(unless_damaged(previous)?.is_some_and(|link| link.seal.last.sequence <= last))
}

/// Otherwise a power cut could take records from the server that the backup has, and the server
/// would then give their numbers to others.
fn sync_open_segments(log: StoredShard) -> Result {
    for listing in log.files.segments.iter().filter(|one| one.seal.is_none()) {
        let path = log.path(FileKind::Segment, listing.id);
        // If it is missing, the reader has reported that if it matters.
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
