//! The salvager pieces a shard's log together from the intact parts of one or more copies. `verify`
//! uses it to name the unreadable records, `repair` to choose the records that stay, and `dump` to go
//! on after damage.

use std::collections::BTreeMap;

use ruvio::log::{
    FrameBoundary, FrameRun, LogPoint, Position, ReadEnd, ReadLimit, Result, SalvageScan,
    StorageError, StoredShard, Tail, VisitResult,
};
use ruvio::record::Record;

/// A source is one copy of a shard's log. Source 0 is the damaged directory's own log.
pub struct SalvageSource<'a> {
    pub log: StoredShard<'a>,
    pub frame_runs: Vec<FrameRun>,
    /// The last record that may be taken from this source.
    pub last: u64,
}

/// A run is a sequence of consecutive intact records, which may come from several sources.
#[derive(Clone)]
pub struct RecordRun {
    pub start: Position,
    pub end: Position,
    pub parts: Vec<RunPart>,
}

/// A part of a run holds consecutive records from one segment of one source.
#[derive(Clone, Copy)]
pub struct RunPart {
    pub source: usize,
    frame_run: FrameRun,
    pub after: Position,
    pub last: u64,
}

/// No source has the records from `first` through `last`. If `last` is `None`, no file shows where
/// they end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MissingRecords {
    pub first: u64,
    pub last: Option<u64>,
}

/// The salvager finds the runs of records that its sources can supply together.
pub struct Salvager<'a> {
    pub sources: Vec<SalvageSource<'a>>,
    /// The checksums that the directory's own files state for points in its log, by sequence
    /// number.
    known: BTreeMap<u64, u32>,
    /// The last record that the directory's own files prove to have existed.
    pub known_synced: u64,
    /// Whether there may have been further records, of which nothing is left.
    pub is_open_ended: bool,
    /// The highest generation that a segment names.
    pub generation: u64,
}

impl<'a> Salvager<'a> {
    pub fn new(log: StoredShard<'a>, trusts_strays: bool) -> Result<Self> {
        let salvage = SalvageScan::run(log, trusts_strays)?;
        let ends = salvage
            .frame_runs
            .iter()
            .flat_map(|frames| frames.start.into_iter().chain([frames.end]));
        let seals = log.files.segments.iter().filter_map(|listing| listing.seal);
        let points = ends
            .chain(seals.map(|seal| seal.last))
            .chain(log.files.snapshots.iter().map(|base| base.position.point));
        Ok(Self {
            known: points
                .map(|point| (point.sequence, point.checksum))
                .collect(),
            known_synced: salvage.known_synced,
            is_open_ended: salvage.open_ended.is_some(),
            generation: salvage.generation.unwrap_or(0),
            sources: vec![SalvageSource {
                log,
                frame_runs: salvage.frame_runs,
                last: u64::MAX,
            }],
        })
    }

    /// Returns whether the directory's own files state another checksum for `point`.
    pub fn conflicts_with(&self, point: LogPoint) -> bool {
        self.known
            .get(&point.sequence)
            .is_some_and(|checksum| *checksum != point.checksum)
    }

    /// Returns the longest run after `start`, with the directory's own records wherever it has
    /// them. `donor` is the source that `start` comes from.
    pub fn longest_run(&self, start: Position, mut donor: usize) -> Result<RecordRun> {
        let mut end = start;
        let mut parts = Vec::new();
        'parts: loop {
            for part in self.parts_from(end) {
                let mut tail = Tail::after(end);
                let ending = part.read(self.sources[part.source].log, &mut tail, |_| Ok(Ok(())));
                let has_conflict = match ending {
                    Err(StorageError::Damaged { .. }) => continue,
                    Ok(ReadEnd::Diverged(_)) => true,
                    ending => ending.map(|_| self.conflicts_with(tail.position.point))?,
                };
                if has_conflict && donor.max(part.source) > 0 {
                    return Err(self.other_history(donor.max(part.source), tail.sequence()));
                }
                if !has_conflict && tail.sequence() > end.point.sequence {
                    let last = tail.sequence();
                    parts.push(RunPart { last, ..part });
                    end = tail.position;
                    donor = donor.max(part.source);
                    continue 'parts;
                }
            }
            return Ok(RecordRun { start, end, parts });
        }
    }

    pub fn other_history(&self, source: usize, sequence: u64) -> StorageError {
        let reason = format!("holds another history: it differs at or before record {sequence}");
        StorageError::unusable(&self.sources[source].log.storage_dir.root, reason)
    }

    /// Returns the parts that could follow `after`. Each part stops at the next point with a known
    /// checksum, so that the checksums there are compared.
    fn parts_from(&self, after: Position) -> impl Iterator<Item = RunPart> {
        let here = after.point.sequence;
        let stop = self
            .next_known(here)
            .map_or(u64::MAX, |point| point.sequence);
        let sources = self.sources.iter().enumerate();
        let parts = sources.flat_map(move |(index, source)| {
            let ahead = source
                .frame_runs
                .iter()
                .filter(move |frames| frames.end.sequence > here);
            let covering = ahead
                .clone()
                .filter(move |frames| frames.start.is_some_and(|start| start.sequence <= here));
            let unchecked = ahead.filter(|frames| frames.start.is_none());
            let nearest = unchecked.min_by_key(|frames| frames.end.sequence);
            covering.chain(nearest).map(move |frame_run| RunPart {
                source: index,
                frame_run: *frame_run,
                after,
                last: stop.min(source.last).min(frame_run.end.sequence),
            })
        });
        parts.filter(move |part| part.last > here)
    }

    fn next_known(&self, after: u64) -> Option<LogPoint> {
        let (&sequence, &checksum) = self.known.range(after.checked_add(1)?..).next()?;
        Some(LogPoint { sequence, checksum })
    }

    /// Returns the runs that can be read after `run`, and the records that cannot. Records that are
    /// not known to have been synced count too: only in an otherwise intact log can a hole before
    /// them be put down to a power cut.
    pub fn beyond(&self, run: &RecordRun) -> Result<(Vec<RecordRun>, Vec<MissingRecords>)> {
        let mut runs = Vec::new();
        let mut missing = Vec::<MissingRecords>::new();
        let mut push_missing = |first: u64, last| match missing.last_mut() {
            Some(range) if range.last == Some(first - 1) => range.last = last,
            _ => missing.push(MissingRecords { first, last }),
        };
        let mut end = run.end.point.sequence;
        while let Some(point) = self.next_known(end) {
            push_missing(end + 1, Some(point.sequence));
            let next = self.longest_run(
                Position {
                    point,
                    time_micros: 0,
                },
                0,
            )?;
            end = next.end.point.sequence;
            runs.push(next);
        }
        if end < self.known_synced {
            push_missing(end + 1, Some(self.known_synced));
        }
        if self.is_open_ended {
            push_missing(end.max(self.known_synced) + 1, None);
        }
        Ok((runs, missing))
    }
}

impl RunPart {
    fn read<E: From<StorageError>>(
        &self,
        log: StoredShard,
        tail: &mut Tail,
        visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        self.read_within(log, tail, ReadLimit::NONE, visit)
    }

    /// Reads up to the end of the part or to `limit`. The tail must have started at `after`, and
    /// have read only this part.
    pub fn read_within<E: From<StorageError>>(
        &self,
        log: StoredShard,
        tail: &mut Tail,
        mut limit: ReadLimit,
        mut visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        let start = tail.bookmark().unwrap_or(FrameBoundary {
            end: self.frame_run.offset,
            last: self.frame_run.start.unwrap_or(self.after.point),
        });
        let mut segment = self.frame_run.open(log)?;
        limit.sequence = limit.sequence.min(self.last);
        tail.read_segment(&mut segment, start, limit, &mut visit)
    }

    /// Reads the records of a part that `longest_run` has returned.
    pub fn visit<E: From<StorageError>>(
        &self,
        log: StoredShard,
        visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        match self.read(log, &mut Tail::after(self.after), visit)? {
            ReadEnd::AtLimit => Ok(()),
            ReadEnd::NoMore(fault) | ReadEnd::Diverged(fault) => Err(fault.into()),
        }
    }
}

/// Returns the records that cannot be read from a damaged log.
pub fn unreadable_records(log: StoredShard, trusts_strays: bool) -> Result<Vec<MissingRecords>> {
    let salvager = Salvager::new(log, trusts_strays)?;
    let run = salvager.longest_run(log.files.oldest(), 0)?;
    Ok(salvager.beyond(&run)?.1)
}
