//! Pieces a log together from the intact stretches of one or more copies.

use std::collections::BTreeMap;

use ruvio::log::{
    FrameBoundary, FrameRun, LogPoint, Position, ReadEnd, ReadLimit, Result, SalvageScan,
    StorageError, StoredShard, Tail, VisitResult,
};
use ruvio::record::Record;

/// One copy of a shard's log. The first of several is the directory's own.
pub struct Supply<'a> {
    pub log: StoredShard<'a>,
    pub frame_runs: Vec<FrameRun>,
    /// The last record of it that may be taken.
    pub last: u64,
}

/// Records that follow each other.
#[derive(Clone)]
pub struct Chain {
    pub start: Position,
    pub end: Position,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub supply: usize,
    frame_run: FrameRun,
    pub after: Position,
    pub last: u64,
}

/// Records, both ends included. Without `last`, nothing says where they end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hole {
    pub first: u64,
    pub last: Option<u64>,
}

pub struct Tracer<'a> {
    pub supplies: Vec<Supply<'a>>,
    /// The checksums that the directory's own files give for places in its history.
    known: BTreeMap<u64, u32>,
    pub witnessed: u64,
    pub is_open_ended: bool,
    /// The highest that a segment names.
    pub generation: u64,
}

impl<'a> Tracer<'a> {
    pub fn new(log: StoredShard<'a>, trusts_strays: bool) -> Result<Self> {
        let salvage = SalvageScan::run(log, trusts_strays)?;
        let ends =
            (salvage.frame_runs.iter()).flat_map(|one| one.start.into_iter().chain([one.end]));
        let seals = log.files.segments.iter().filter_map(|one| one.seal);
        let marks = ends
            .chain(seals.map(|seal| seal.last))
            .chain(log.files.snapshots.iter().map(|base| base.position.point));
        Ok(Self {
            known: marks
                .map(|point| (point.sequence, point.checksum))
                .collect(),
            witnessed: salvage.witnessed,
            is_open_ended: salvage.open_ended.is_some(),
            generation: salvage.generation.unwrap_or(0),
            supplies: vec![Supply {
                log,
                frame_runs: salvage.frame_runs,
                last: u64::MAX,
            }],
        })
    }

    pub fn is_at_odds(&self, point: LogPoint) -> bool {
        (self.known.get(&point.sequence)).is_some_and(|checksum| *checksum != point.checksum)
    }

    /// Goes as far as the records go, taking the directory's own wherever it has them. `lender` is
    /// the supply that `start` comes from.
    pub fn trace(&self, start: Position, mut lender: usize) -> Result<Chain> {
        let (mut end, mut steps) = (start, Vec::new());
        'steps: loop {
            for step in self.steps_from(end) {
                let mut tail = Tail::after(end);
                let ending = step.read(self.supplies[step.supply].log, &mut tail, |_| Ok(Ok(())));
                let is_at_odds = match ending {
                    Err(StorageError::Damaged { .. }) => continue,
                    Ok(ReadEnd::Diverged(_)) => true,
                    ending => ending.map(|_| self.is_at_odds(tail.position.point))?,
                };
                if is_at_odds && lender.max(step.supply) > 0 {
                    return Err(self.other_history(lender.max(step.supply), tail.sequence()));
                }
                if !is_at_odds && tail.sequence() > end.point.sequence {
                    let last = tail.sequence();
                    steps.push(Step { last, ..step });
                    (end, lender) = (tail.position, lender.max(step.supply));
                    continue 'steps;
                }
            }
            return Ok(Chain { start, end, steps });
        }
    }

    pub fn other_history(&self, supply: usize, sequence: u64) -> StorageError {
        let reason = format!("holds another history: it differs at or before record {sequence}");
        StorageError::unusable(&self.supplies[supply].log.storage_dir.root, reason)
    }

    /// Each stops at the next known place, so that the checksums there are compared.
    fn steps_from(&self, after: Position) -> impl Iterator<Item = Step> {
        let here = after.point.sequence;
        let stop = self
            .next_known(here)
            .map_or(u64::MAX, |point| point.sequence);
        let supplies = self.supplies.iter().enumerate();
        let steps = supplies.flat_map(move |(index, supply)| {
            let ahead = (supply.frame_runs.iter()).filter(move |one| one.end.sequence > here);
            let covering = (ahead.clone())
                .filter(move |one| one.start.is_some_and(|start| start.sequence <= here));
            let unchecked = ahead.filter(|one| one.start.is_none());
            let nearest = unchecked.min_by_key(|one| one.end.sequence);
            covering.chain(nearest).map(move |frame_run| Step {
                supply: index,
                frame_run: *frame_run,
                after,
                last: stop.min(supply.last).min(frame_run.end.sequence),
            })
        });
        steps.filter(move |step| step.last > here)
    }

    fn next_known(&self, after: u64) -> Option<LogPoint> {
        let (&sequence, &checksum) = self.known.range(after.checked_add(1)?..).next()?;
        Some(LogPoint { sequence, checksum })
    }

    /// What can be read after `chain`, and what cannot. Records that no witness vouches for count
    /// too: only in an otherwise intact log can a hole before them be put down to a power cut.
    pub fn beyond(&self, chain: &Chain) -> Result<(Vec<Chain>, Vec<Hole>)> {
        let (mut chains, mut holes) = (Vec::new(), Vec::<Hole>::new());
        let mut push_hole = |first: u64, last| match holes.last_mut() {
            Some(hole) if hole.last == Some(first - 1) => hole.last = last,
            _ => holes.push(Hole { first, last }),
        };
        let mut end = chain.end.point.sequence;
        while let Some(point) = self.next_known(end) {
            push_hole(end + 1, Some(point.sequence));
            let time_micros = 0;
            let next = self.trace(Position { point, time_micros }, 0)?;
            end = next.end.point.sequence;
            chains.push(next);
        }
        if end < self.witnessed {
            push_hole(end + 1, Some(self.witnessed));
        }
        if self.is_open_ended {
            push_hole(end.max(self.witnessed) + 1, None);
        }
        Ok((chains, holes))
    }
}

impl Step {
    fn read<E: From<StorageError>>(
        &self,
        log: StoredShard,
        tail: &mut Tail,
        mut visit: impl FnMut(Record) -> VisitResult<E>,
    ) -> std::result::Result<ReadEnd, E> {
        let start = FrameBoundary {
            end: self.frame_run.offset,
            last: self.frame_run.start.unwrap_or(self.after.point),
        };
        let (mut segment, limit) = (self.frame_run.open(log)?, ReadLimit::through(self.last));
        tail.read_segment(&mut segment, start, limit, &mut visit)
    }

    /// Reads the records of a step that has been traced.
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

/// The records that a damaged log no longer gives.
pub fn unreadable_records(log: StoredShard, trusts_strays: bool) -> Result<Vec<Hole>> {
    let tracer = Tracer::new(log, trusts_strays)?;
    let chain = tracer.trace(log.files.oldest(), 0)?;
    Ok(tracer.beyond(&chain)?.1)
}
