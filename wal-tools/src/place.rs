//! Finds the place in a stored history that a cursor or a time stands for.

use std::fmt;

use serde::{Serialize, Serializer};

use super::catalog::Span;
use super::stored::Stored;
use super::{Cursor, Error, Result};
use ruvio::log::{self, Position, ReadEnd, ReadLimit, StoredShard, Tail};

/// Unix microseconds. It is shown in RFC 3339, as UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        let time = jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX);
        write!(out, "{time:.6}")
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Place {
    pub cursor: Cursor,
    pub time: Time,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.cursor, self.time)
    }
}

/// What can be restored to, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Coverage {
    pub from: Place,
    /// Its time is the last at which the data is known to have been so.
    pub to: Place,
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} to {}", self.from, self.to)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Latest,
    /// After the last record that is timed then or earlier.
    Until(Time),
    To(Cursor),
    Before(Cursor),
}

impl Span {
    pub fn cursor(&self, shard: usize, sequence: u64) -> Cursor {
        Cursor {
            generation: Some(self.manifest.generation_of(shard, sequence)),
            shard,
            sequence,
        }
    }

    /// The beginning, which has no record, has the time at which the history began.
    pub fn place(&self, shard: usize, position: Position) -> Place {
        let time = match position.point.sequence {
            0 => self.beginning(),
            _ => Time(position.time_micros),
        };
        Place {
            cursor: self.cursor(shard, position.point.sequence),
            time,
        }
    }

    /// When the history began.
    pub fn beginning(&self) -> Time {
        Time(self.manifest.generations[0].number.saturating_mul(1000))
    }

    pub fn coverage(&self, shard: usize, end: Position) -> Coverage {
        let mut to = self.place(shard, end);
        let mut from = self.start(shard);
        // The start may be timed by a clock that was ahead. The later positions are covered anyway.
        let snapshots = self.manifest.shards[shard].snapshots.iter();
        let later = snapshots.map(|base| base.position).chain([end]);
        let times = (later.filter(|later| later.point.sequence > from.cursor.sequence))
            .map(|later| Time(later.time_micros));
        if from.time.0 > self.seen_until_micros {
            from.time = times.fold(from.time, Time::min);
        }
        to.time = to.time.max(Time(self.seen_until_micros));
        to.time = to.time.max(from.time);
        Coverage { from, to }
    }

    fn start(&self, shard: usize) -> Place {
        let mut start = self.place(shard, self.manifest.shards[shard].oldest());
        let resumed = self.resumed_after(shard, start.cursor.sequence);
        start.time = resumed.map_or(start.time, |resumed| resumed.max(start.time));
        start
    }

    /// When the last generation began that goes on from a record. Between that record and then, its
    /// parent may have had writes that this history knows nothing of.
    pub fn resumed_after(&self, shard: usize, sequence: u64) -> Option<Time> {
        let mut children = self.manifest.generations[1..].iter();
        let child = children.rfind(|child| child.forks[shard] == sequence)?;
        Some(Time(child.number.saturating_mul(1000)))
    }
}

impl Stored {
    /// Where a span's log ends.
    pub fn end(&self, span: &Span, shard: usize) -> log::Result<Position> {
        if let Some(end) = span.ends.get(shard) {
            return Ok(*end);
        }
        let log = self.log(span, shard);
        let mut before = u64::MAX;
        loop {
            let start = known_position(log, |position| position.point.sequence < before);
            let mut tail = Tail::after(start);
            reaches_limit(&mut tail, log, ReadLimit::NONE)?;
            let end = tail.position;
            // Only a record or a snapshot tells the time, so an empty segment is not enough.
            if end.time_micros > 0 || start == log.files.oldest() {
                self.check_strays(shard, end.point.sequence)?;
                return Ok(end);
            }
            before = start.point.sequence;
        }
    }

    pub fn coverage(&self) -> log::Result<Vec<Coverage>> {
        let mut all = Vec::new();
        for span in self.spans() {
            for shard in 0..span.manifest.shards.len() {
                all.push(span.coverage(shard, self.end(span, shard)?));
            }
        }
        Ok(all)
    }

    pub fn check_shard(&self, shard: usize) -> Result {
        match self.shards().contains(&shard) {
            true => Ok(()),
            false => Err(Error::refusing(
                self.root(),
                format!("has no shard {shard}"),
            )),
        }
    }

    /// Whether the record that `cursor` names is in the history that led to `span`, or would be.
    pub fn is_in_line(&self, span: &Span, cursor: Cursor) -> bool {
        let current = self.newest().manifest.generation();
        let generation = cursor.generation.unwrap_or(current);
        let shared = self.spans().iter().filter_map(|holder| {
            let kept = holder.manifest.kept_of(generation, cursor.shard)?;
            Some(kept.min(holder.manifest.shared_with(&span.manifest, cursor.shard)?))
        });
        cursor.is_beginning() || shared.max() >= Some(cursor.sequence)
    }

    /// The span that holds the target, and each shard's position there.
    pub fn locate(&self, target: Target) -> Result<(&Span, Vec<Position>)> {
        let found = match target {
            Target::Latest => {
                let span = self.newest();
                let ends = self.shards().map(|shard| self.end(span, shard));
                Some((span, ends.collect::<log::Result<_>>()?))
            }
            Target::Until(time) => self.locate_time(time)?,
            Target::To(cursor) => self.locate_record(cursor, Some(cursor.sequence))?,
            Target::Before(cursor) => self.locate_record(cursor, cursor.sequence.checked_sub(1))?,
        };
        found.ok_or_else(|| self.not_covered(target))
    }

    pub fn not_covered(&self, target: Target) -> Error {
        let target = match target {
            Target::Latest => "its end".into(),
            Target::Until(time) => time.to_string(),
            Target::To(cursor) => cursor.to_string(),
            Target::Before(cursor) => format!("the moment before {cursor}"),
        };
        let ranges = match self.coverage() {
            Ok(ranges) => Vec::from_iter(ranges.iter().map(Coverage::to_string)).join(" and "),
            Err(error) => return error.into(),
        };
        let reason = format!("does not cover {target}. It covers {ranges}");
        Error::refusing(self.root(), reason)
    }

    /// The position after record `last`, in a span that has the record that `named` names.
    fn locate_record(
        &self,
        named: Cursor,
        last: Option<u64>,
    ) -> Result<Option<(&Span, Vec<Position>)>> {
        self.check_shard(named.shard)?;
        let Some(last) = last else { return Ok(None) };
        for span in self.spans().iter().rev() {
            let log = self.log(span, named.shard);
            if !self.is_in_line(span, named) || last < log.files.retained_after {
                continue;
            }
            let Some(position) = position_after(log, last)? else {
                continue;
            };
            let mut tail = Tail::after(position);
            // The record itself may be the damaged one that the user wants to stop before.
            let is_there = match reaches_limit(&mut tail, log, ReadLimit::through(named.sequence)) {
                Err(log::StorageError::Damaged { .. }) => true,
                reached => reached? || named.sequence <= log.files.synced,
            };
            if !is_there {
                continue;
            }
            // What the other shards wrote up to the moment of the record that is left out, stays.
            let moment = match tail.sequence() > last {
                true => tail.position.time_micros.saturating_sub(1),
                false => position.time_micros,
            };
            let beside = self.positions_beside(span, named.shard, position, Time(moment))?;
            if let Some(positions) = beside {
                return Ok(Some((span, positions)));
            }
        }
        Ok(None)
    }
}

/// The latest position that the listing knows and `is_early_enough` takes, or else the oldest.
/// The end of a segment has the time 0.
pub fn known_position(log: StoredShard, is_early_enough: impl Fn(&Position) -> bool) -> Position {
    let seals = log.files.segments.iter().filter_map(|listing| listing.seal);
    let ends = seals.map(|seal| Position {
        point: seal.last,
        time_micros: 0,
    });
    let snapshots = log.files.snapshots.iter().map(|base| base.position);
    let known = ends.chain(snapshots).filter(is_early_enough);
    let all = known.chain([log.files.oldest()]);
    all.max_by_key(|known| (known.point.sequence, known.time_micros))
        .expect("the oldest is among them")
}

/// The position after record `sequence`, with its time, if the log goes that far.
pub fn position_after(log: StoredShard, sequence: u64) -> log::Result<Option<Position>> {
    // A seal at the record itself would not tell the time.
    let start = known_position(log, |known| {
        known.point.sequence < sequence
            || (known.point.sequence == sequence && known.time_micros > 0)
    });
    let mut tail = Tail::after(start);
    let is_there = reaches_limit(&mut tail, log, ReadLimit::through(sequence))?;
    Ok(is_there.then_some(tail.position))
}

fn reaches_limit(tail: &mut Tail, log: StoredShard, limit: ReadLimit) -> log::Result<bool> {
    match tail.read_all(log, limit, |_| Ok(Ok(())))? {
        ReadEnd::AtLimit => Ok(true),
        ReadEnd::NoMore(_) => Ok(false),
        ReadEnd::Diverged(fault) => Err(fault),
    }
}
