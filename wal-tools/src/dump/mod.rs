//! Shows the ops in a log.

mod bounds;
mod course;
mod deadlines;
mod event;
mod segment;
mod shards;

use std::path::Path;

use course::Leg;
use deadlines::Withheld;
pub use event::{Event, Sink, commands};
use shards::meets_a_move;

use super::catalog::Span;
use super::place::known_position;
use super::stored::Stored;
use super::{Cursor, Error, Place, Result, Target, Time, Tools};
use ruvio::glob::Glob;
use ruvio::log::{Position, ReadEnd, ReadLimit, StoredShard, Tail, VisitResult};
use ruvio::record::{self, Change, PARTITIONS, RawOp};
use ruvio::snapshot::{SnapshotReader, check_base, position_of, with_newest_intact};

#[derive(Default)]
pub struct Selection {
    pub shard: Option<usize>,
    /// The first record is the one after this.
    pub from: Option<Cursor>,
    pub to: Option<Cursor>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// A glob. Ops that have no key always match.
    pub pattern: Option<Vec<u8>>,
    /// Starts with a snapshot, in place of the records that it covers.
    pub with_base: bool,
    /// The output is for a server to run, and not for someone to search.
    pub is_replayed: bool,
    pub follows: bool,
}

struct Dump<'a> {
    selection: &'a Selection,
    /// The selection's pattern.
    glob: Option<Glob>,
    sink: &'a mut dyn Sink,
    withheld: Option<Withheld>,
    has_left_out: bool,
    has_several_shards: bool,
}

/// How far one shard's log has been read.
struct Reading {
    shard: usize,
    tail: Tail,
    /// The records up to this one are not wanted, or have been shown.
    skipped: u64,
    last: u64,
    /// No record has been timed at or after `--since` yet.
    awaits_since: bool,
    is_done: bool,
}

impl Tools {
    pub fn dump(&self, root: &Path, selection: &Selection, sink: &mut dyn Sink) -> Result {
        let mut stored = match self.open_segment(root)? {
            Some(_) if selection.with_base || selection.follows => {
                return Err(Error::refusing(
                    root,
                    "is one segment, with no base and nothing to follow",
                ));
            }
            Some(segment) => segment,
            None => Stored::open(self, root)?,
        };
        let is_whole = selection.from.is_none() && selection.since.is_none();
        let withheld = (selection.is_replayed && is_whole).then(Withheld::new);
        let glob = selection.pattern.as_deref().map(Glob::new).transpose();
        let mut dump = Dump {
            selection,
            glob: glob.map_err(|error| Error::Refused(format!("--match: {error}")))?,
            sink,
            withheld: withheld.transpose()?,
            has_left_out: false,
            has_several_shards: stored.shards().len() > 1,
        };
        let shards = selection.shards(&stored)?;
        let mut readings = match (selection.with_base, dump.has_several_shards) {
            (true, true) => dump.state_of_shards(&stored, shards, self.cores)?,
            (true, false) => vec![dump.base_and_log(&stored, 0, self.cores)?],
            (false, _) => {
                (shards.map(|shard| dump.all_spans(&stored, shard))).collect::<Result<_>>()?
            }
        };
        if let Some((withheld, last)) = dump.withheld.take().zip(readings.last()) {
            let place = stored.newest().place(last.shard, last.tail.position);
            withheld.release(|op| dump.emit(&Event::new(place, op)))?;
        }

        let is_over = |stored: &Stored| {
            let seen_until = Time(stored.newest().seen_until_micros);
            selection.until.is_some_and(|until| until < seen_until)
        };
        while selection.follows
            && !readings.iter().all(|reading| reading.is_done)
            && !is_over(&stored)
            && dump.sink.wait().map_err(Error::Output)?
        {
            let earlier = std::mem::replace(&mut stored, Stored::open(self, root)?);
            for reading in &mut readings {
                // What the server has dropped since may be in the files that are still held open.
                dump.read_on(&earlier, earlier.newest(), reading)?;
                let cursor = earlier
                    .newest()
                    .cursor(reading.shard, reading.tail.sequence());
                let files = stored.log(stored.newest(), reading.shard).files;
                if !stored.is_in_line(stored.newest(), cursor) {
                    let reason = format!("now holds a history that does not pass through {cursor}");
                    return Err(Error::refusing(root, reason));
                }
                if cursor.sequence < files.retained_after {
                    return Err(stored.not_covered(Target::To(cursor)));
                }
                dump.read_on(&stored, stored.newest(), reading)?;
            }
        }
        Ok(())
    }
}

impl Selection {
    fn shards(&self, stored: &Stored) -> Result<std::ops::Range<usize>> {
        let cursors = [self.from, self.to].into_iter().flatten();
        let mut named = cursors.map(|cursor| cursor.shard).chain(self.shard);
        let Some(shard) = named.next() else {
            return Ok(stored.shards());
        };
        if named.any(|other| other != shard) {
            return Err(Error::Refused("the options name different shards".into()));
        }
        stored.check_shard(shard)?;
        Ok(shard..shard + 1)
    }

    fn end(&self) -> Option<Target> {
        self.to.map(Target::To).or(self.until.map(Target::Until))
    }

    /// The earlier of `last` and `--to`.
    fn last_through(&self, last: u64) -> u64 {
        self.to.map_or(last, |to| to.sequence.min(last))
    }
}

impl Dump<'_> {
    fn all_spans(&mut self, stored: &Stored, shard: usize) -> Result<Reading> {
        let mut last_reading = None;
        for Leg { span, after, last } in course::legs(stored, shard, self.selection)? {
            let start = known_position(stored.log(span, shard), |known| {
                known.point.sequence <= after
            });
            let mut reading = Reading::new(shard, start, after, last);
            self.skip_to_since(stored, span, &mut reading)?;
            self.read_on(stored, span, &mut reading)?;
            last_reading = Some(reading);
        }
        Ok(last_reading.expect("the newest span is always a leg"))
    }

    fn base_and_log(&mut self, stored: &Stored, shard: usize, cores: usize) -> Result<Reading> {
        let (span, last) = match self.selection.end() {
            Some(target) => {
                let (span, positions) = stored.locate(target)?;
                (span, positions[shard].point.sequence)
            }
            None => (stored.newest(), u64::MAX),
        };
        let log = stored.log(span, shard);
        // Nothing can be taken back once it is shown, so the snapshot is checked first.
        let (base, _) =
            with_newest_intact(log.files, last, |base| check_base(log, base).map(|()| base))?;
        if self.selection.is_replayed && meets_a_move(log, base, ReadLimit::through(last))? {
            return Ok(self
                .state_of_shards(stored, shard..shard + 1, cores)?
                .remove(0));
        }
        if let Some(base) = base {
            let place = span.place(shard, base.position);
            let mut snapshot = SnapshotReader::open(log, base)?;
            for partition in 0..PARTITIONS {
                snapshot.read_partition(partition, |op| self.show(place, op, true))?;
            }
        }
        let mut reading = Reading::new(shard, position_of(base), 0, last);
        self.read_on(stored, span, &mut reading)?;
        Ok(reading)
    }

    fn read_on(&mut self, stored: &Stored, span: &Span, reading: &mut Reading) -> Result {
        let (shard, skipped) = (reading.shard, reading.skipped);
        let (log, selection): (StoredShard, _) = (stored.log(span, shard), self.selection);
        let limit = ReadLimit::through(self.last_to_show(stored, span, reading)?);
        let ending = reading.tail.read_all(log, limit, |record| {
            let time = Time(record.time_micros);
            reading.awaits_since &= Some(time) < selection.since;
            if record.sequence <= skipped || reading.awaits_since {
                return Ok(Ok(()));
            }
            let cursor = span.cursor(shard, record.sequence);
            for op in record::ops(record.ops) {
                let verdict = match op {
                    Ok(op) => self.show(Place { cursor, time }, op, false)?,
                    Err(error) => Err(error.to_string()),
                };
                if verdict.is_err() {
                    return Ok::<_, Error>(verdict);
                }
            }
            Ok(Ok(()))
        })?;
        match ending {
            ReadEnd::AtLimit => {
                reading.is_done = limit.sequence >= selection.last_through(reading.last)
            }
            ReadEnd::NoMore(_) => stored.check_strays(shard, reading.tail.sequence())?,
            ReadEnd::Diverged(fault) => return Err(fault.into()),
        }
        Ok(())
    }

    fn show(&mut self, place: Place, op: RawOp, is_base: bool) -> VisitResult<Error> {
        if self.selection.is_replayed && !self.may_replay(place, op)? {
            return Ok(Ok(()));
        }
        let wants_data_only = self.selection.is_replayed || self.selection.pattern.is_some();
        if wants_data_only
            && op
                .envelope()
                .is_ok_and(|envelope| envelope.is_bookkeeping())
        {
            return Ok(Ok(()));
        }
        if let (Some(glob), Ok(envelope)) = (&self.glob, op.envelope()) {
            match envelope.is_shard_wide() {
                true if self.selection.is_replayed => {
                    return Err(Error::Refused(format!(
                        "stopped at the flush or swap {}, which would touch more than the keys of \
                         --match. Restore first, and export from the result",
                        place.cursor
                    )));
                }
                false if !glob.matches(envelope.key) => return Ok(Ok(())),
                _ => {}
            }
        }
        let op = match (op.decode(), &mut self.withheld) {
            (Err(error), _) => return Ok(Err(error.to_string())),
            (Ok(op), Some(withheld)) => withheld.take_from(op)?,
            (Ok(op), None) => Some(op),
        };
        if let Some(op) = op {
            let mut event = Event::new(place, &op);
            if is_base {
                event.cause = "snapshot";
            }
            if self.selection.is_replayed
                && matches!(
                    op.change,
                    Change::Bloom(_) | Change::Coordination(_) | Change::Semaphore(_)
                )
                && !std::mem::replace(&mut self.has_left_out, true)
            {
                tracing::warn!(
                    "Bloom filters, leases, semaphores, limiters and ONCE keys are left out. The first is '{}'",
                    op.key.escape_ascii()
                );
            }
            self.emit(&event)?;
        }
        Ok(Ok(()))
    }

    fn emit(&mut self, event: &Event) -> Result {
        self.sink.event(event).map_err(Error::Output)
    }
}

impl Reading {
    fn new(shard: usize, start: Position, skipped: u64, last: u64) -> Self {
        Self {
            shard,
            tail: Tail::after(start),
            skipped,
            last,
            awaits_since: false,
            is_done: false,
        }
    }
}
