//! Finds where a moment lies in one shard's log.
//!
//! Record times follow the wall clock, which can be set back, so they are in no order that a search
//! could use. A moment can lie at several places, and only reading the whole log finds them all.

use super::Time;
use super::catalog::Span;
use super::stored::Stored;
use ruvio::log::{self, ReadEnd, ReadLimit, StorageError, StoredShard, Tail, VisitResult};

/// A record that is timed this far after the present was written under a wrong clock.
const FAR_AHEAD_MICROS: u64 = 24 * 3600 * 1_000_000;

/// A record's place in the order of the log, and its time.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub sequence: u64,
    pub time: Time,
}

/// What comes after a record.
#[derive(Clone)]
pub enum Next {
    /// The server and its clock ran on to a record of this time.
    Ran(Time),
    /// A record of this time comes after a restart, or after a jump of the clock.
    Skipped(Time),
    End,
    /// The log cannot be read on, until a snapshot of this time if there is one.
    Damage(StorageError, Option<Time>),
}

impl Next {
    fn time(&self) -> Option<Time> {
        match *self {
            Self::Ran(time) | Self::Skipped(time) => Some(time),
            Self::End => None,
            Self::Damage(_, time) => time,
        }
    }
}

/// A record that is timed at or before a moment, and whose successor is not.
#[derive(Clone)]
pub struct Candidate {
    pub record: Stamp,
    pub next: Next,
}

impl Candidate {
    /// Whether the clock ran through the moment here.
    pub fn ran(&self) -> bool {
        matches!(self.next, Next::Ran(_))
    }
}

/// The places where a moment can lie, in the order of the log.
pub struct Candidates {
    pub all: Vec<Candidate>,
    /// The records after which the clock was set back while no record had passed the moment.
    pub before_steps_back: Vec<Candidate>,
    /// When the history began, going by its first generation.
    beginning: Time,
    /// The last record that was read.
    pub end: u64,
}

impl Candidates {
    /// The last one. A record that is timed before its own history began was written under a clock
    /// that was behind, so it counts only if all are like it.
    pub fn last(&self) -> Option<&Candidate> {
        let is_plausible = |it: &&Candidate| it.record.time >= self.beginning;
        self.all.iter().rfind(is_plausible).or(self.all.last())
    }

    /// Those at which the clock ran through the moment.
    pub fn ran(&self) -> impl Iterator<Item = &Candidate> {
        self.all.iter().filter(|candidate| candidate.ran())
    }
}

/// A record that is timed before the one that it follows.
#[derive(Clone, Copy)]
pub struct StepBack {
    pub sequence: u64,
    pub from: Time,
    pub to: Time,
}

impl Stored {
    /// Searches the records after `start`, through record `last`. `start` itself can be a candidate.
    pub fn candidates(
        &self,
        span: &Span,
        shard: usize,
        (start, last): (Tail, u64),
        moment: Time,
    ) -> log::Result<Candidates> {
        // Version 1 of the format does not say where the clock jumped.
        let is_unreal =
            |time: Time| moment <= self.now && time.0 > self.now.0.saturating_add(FAR_AHEAD_MICROS);
        let mut all = Vec::new();
        let mut before_steps_back = Vec::new();
        let end = walk(self.log(span, shard), start, last, |record, next| {
            if record.time <= moment && next.time().is_none_or(|time| time > moment) {
                let next = match next {
                    Next::Ran(time) if record.sequence == 0 || is_unreal(time) => {
                        Next::Skipped(time)
                    }
                    next => next,
                };
                all.push(Candidate { record, next });
            } else if record.time <= moment && next.time().is_some_and(|time| time < record.time) {
                before_steps_back.push(Candidate { record, next });
            }
        })?;
        let beginning = span.beginning();
        if let Some(first) = all.first_mut().filter(|it| it.record.sequence == 0) {
            first.record.time = beginning.min(moment);
        }
        Ok(Candidates {
            all,
            before_steps_back,
            beginning,
            end,
        })
    }

    /// Searches all of a shard's log.
    pub fn all_candidates(
        &self,
        span: &Span,
        shard: usize,
        moment: Time,
    ) -> log::Result<Candidates> {
        let oldest = span.manifest.shards[shard].oldest();
        self.candidates(span, shard, (Tail::after(oldest), u64::MAX), moment)
    }
}

pub fn steps_back(log: StoredShard) -> log::Result<Vec<StepBack>> {
    let mut steps = Vec::new();
    walk(
        log,
        Tail::after(log.files.oldest()),
        u64::MAX,
        |record, next| {
            if let Some(to) = next.time().filter(|to| *to < record.time) {
                steps.push(StepBack {
                    sequence: record.sequence + 1,
                    from: record.time,
                    to,
                });
            }
        },
    )?;
    Ok(steps)
}

/// Visits the record at which `tail` stands and each one through `last` with what follows it, and gives the last one's
/// number. After damage it goes on at the next snapshot, since the moments after that can be restored.
fn walk(
    log: StoredShard,
    mut tail: Tail,
    last: u64,
    mut visit: impl FnMut(Stamp, Next),
) -> log::Result<u64> {
    loop {
        let mut previous = Stamp {
            sequence: tail.sequence(),
            time: Time(tail.position.time_micros),
        };
        let read = tail.read_all(log, ReadLimit::through(last), |record| -> VisitResult {
            let time = Time(record.time_micros);
            if record.follows_clock_break {
                visit(previous, Next::Skipped(time));
            } else {
                visit(previous, Next::Ran(time));
            }
            previous = Stamp {
                sequence: record.sequence,
                time,
            };
            Ok(Ok(()))
        });
        let damage = match read {
            Ok(ReadEnd::AtLimit | ReadEnd::NoMore(_)) => {
                visit(previous, Next::End);
                return Ok(previous.sequence);
            }
            Ok(ReadEnd::Diverged(error)) | Err(error) if error.is_stored_damage() => error,
            Ok(ReadEnd::Diverged(error)) | Err(error) => return Err(error),
        };
        let mut snapshots = log.files.snapshots.iter().map(|base| base.position);
        let resumed =
            snapshots.find(|base| (previous.sequence + 1..=last).contains(&base.point.sequence));
        let time = resumed.map(|base| Time(base.time_micros));
        visit(previous, Next::Damage(damage, time));
        match resumed {
            Some(base) => tail = Tail::after(base),
            None => return Ok(previous.sequence),
        }
    }
}
