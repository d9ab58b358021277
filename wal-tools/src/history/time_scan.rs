//! A time scan finds the records of one shard between which a given time lies.
//!
//! Record times follow the wall clock, which can be set back, so a binary search cannot use them. A
//! time can lie at several points of the log, and only reading the whole log finds them all.

use ruvio::log::{self, ReadEnd, ReadLimit, StorageError, StoredShard, Tail, VisitResult};

use super::chain::LogChain;
use super::open::StoredHistory;
use super::point::{RecoveryPoint, Time};

/// A record that is timed this far after the present was written under a wrong clock.
const FAR_AHEAD_MICROS: u64 = 24 * 3600 * 1_000_000;

/// A record's sequence number and its time are all that a time scan needs.
#[derive(Clone, Copy)]
pub struct RecordTime {
    pub sequence: u64,
    pub time: Time,
}

/// A successor is what comes after a record in the log.
#[derive(Clone)]
pub enum Successor {
    /// The server and its clock ran without a break until the next record, which has this time.
    Continuous(Time),
    /// The next record has this time, and comes after a restart or a jump of the clock.
    AfterClockBreak(Time),
    /// The log ends.
    End,
    /// The log is damaged here. The time is that of the next snapshot, if there is one.
    Damage(StorageError, Option<Time>),
}

impl Successor {
    pub fn time(&self) -> Option<Time> {
        match *self {
            Self::Continuous(time) | Self::AfterClockBreak(time) => Some(time),
            Self::End => None,
            Self::Damage(_, time) => time,
        }
    }
}

/// A candidate for a moment is a record that is timed at or before the moment, and whose successor
/// is not.
#[derive(Clone)]
pub struct Candidate {
    pub record: RecordTime,
    pub next: Successor,
}

impl Candidate {
    /// Returns whether the clock ran through the moment here, and did not jump over it.
    pub fn ran(&self) -> bool {
        matches!(self.next, Successor::Continuous(_))
    }
}

/// These are all points of one shard's log at which a moment can lie, in the order of the log.
pub struct Candidates {
    pub all: Vec<Candidate>,
    /// The records after which the clock was set back while no record had passed the moment.
    pub before_backward_steps: Vec<Candidate>,
    /// When the history began, going by its first generation.
    beginning: Time,
    /// The last record that was read.
    pub end: u64,
}

impl Candidates {
    /// Returns the last candidate. A record that is timed before its own history began was written
    /// under a clock that was behind, so it counts only if all candidates are such records.
    pub fn last(&self) -> Option<&Candidate> {
        let is_plausible = |candidate: &&Candidate| candidate.record.time >= self.beginning;
        self.all.iter().rfind(is_plausible).or(self.all.last())
    }

    /// Returns the candidates at which the clock ran through the moment.
    pub fn ran(&self) -> impl Iterator<Item = &Candidate> {
        self.all.iter().filter(|candidate| candidate.ran())
    }
}

/// A backward step of the clock shows as a record that is timed before its predecessor.
#[derive(Clone, Copy)]
pub struct BackwardStep {
    pub sequence: u64,
    pub from: Time,
    pub to: Time,
}

impl StoredHistory {
    /// Searches the records after `start`, through record `last`. `start` itself can be a candidate.
    pub fn candidates(
        &self,
        chain: &LogChain,
        shard: usize,
        (start, last): (Tail, u64),
        moment: Time,
    ) -> log::Result<Candidates> {
        // Version 1 of the format does not say where the clock jumped.
        let is_far_ahead =
            |time: Time| moment <= self.now && time.0 > self.now.0.saturating_add(FAR_AHEAD_MICROS);
        let mut all = Vec::new();
        let mut before_backward_steps = Vec::new();
        let end = walk(self.log(chain, shard), start, last, |record, next| {
            if record.time <= moment && next.time().is_none_or(|time| time > moment) {
                let next = match next {
                    Successor::Continuous(time) if record.sequence == 0 || is_far_ahead(time) => {
                        Successor::AfterClockBreak(time)
                    }
                    next => next,
                };
                all.push(Candidate { record, next });
            } else if record.time <= moment && next.time().is_some_and(|time| time < record.time) {
                before_backward_steps.push(Candidate { record, next });
            }
        })?;
        let beginning = chain.beginning();
        if let Some(first) = all
            .first_mut()
            .filter(|candidate| candidate.record.sequence == 0)
        {
            first.record.time = beginning.min(moment);
        }
        Ok(Candidates {
            all,
            before_backward_steps,
            beginning,
            end,
        })
    }

    /// Searches all of a shard's log.
    pub fn all_candidates(
        &self,
        chain: &LogChain,
        shard: usize,
        moment: Time,
    ) -> log::Result<Candidates> {
        let oldest = chain.manifest.shards[shard].oldest();
        self.candidates(chain, shard, (Tail::after(oldest), u64::MAX), moment)
    }
}

pub fn backward_steps(log: StoredShard) -> log::Result<Vec<BackwardStep>> {
    let mut steps = Vec::new();
    walk(
        log,
        Tail::after(log.files.oldest()),
        u64::MAX,
        |record, next| {
            if let Some(to) = next.time().filter(|to| *to < record.time) {
                steps.push(BackwardStep {
                    sequence: record.sequence + 1,
                    from: record.time,
                    to,
                });
            }
        },
    )?;
    Ok(steps)
}

/// Visits the record at which `tail` stands and each record through `last`, with its successor.
/// Returns the last record's sequence number. After damage the walk goes on at the next snapshot,
/// since the times after that snapshot can be restored.
fn walk(
    log: StoredShard,
    mut tail: Tail,
    last: u64,
    mut visit: impl FnMut(RecordTime, Successor),
) -> log::Result<u64> {
    loop {
        let mut previous = RecordTime {
            sequence: tail.sequence(),
            time: Time(tail.position.time_micros),
        };
        let read = tail.read_all(log, ReadLimit::through(last), |record| -> VisitResult {
            let time = Time(record.time_micros);
            if record.follows_clock_break {
                visit(previous, Successor::AfterClockBreak(time));
            } else {
                visit(previous, Successor::Continuous(time));
            }
            previous = RecordTime {
                sequence: record.sequence,
                time,
            };
            Ok(Ok(()))
        });
        let damage = match read {
            Ok(ReadEnd::AtLimit | ReadEnd::NoMore(_)) => {
                visit(previous, Successor::End);
                return Ok(previous.sequence);
            }
            Ok(ReadEnd::Diverged(error)) | Err(error) if error.is_stored_damage() => error,
            Ok(ReadEnd::Diverged(error)) | Err(error) => return Err(error),
        };
        let mut snapshots = log.files.snapshots.iter().map(|base| base.position);
        let resumed =
            snapshots.find(|base| (previous.sequence + 1..=last).contains(&base.point.sequence));
        let time = resumed.map(|base| Time(base.time_micros));
        visit(previous, Successor::Damage(damage, time));
        match resumed {
            Some(base) => tail = Tail::after(base),
            None => return Ok(previous.sequence),
        }
    }
}

/// Returns the records after which the clock ran through the moment of the scan.
pub fn clock_passes(chain: &LogChain, shard: usize, candidates: &Candidates) -> Vec<RecoveryPoint> {
    let point = |candidate: &Candidate| RecoveryPoint {
        cursor: chain.cursor(shard, candidate.record.sequence),
        time: candidate.record.time,
    };
    candidates.ran().map(point).collect()
}
