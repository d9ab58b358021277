//! How far back `--keep` reaches. A wrong clock must neither drop the window nor hold files for ever.

use std::time::Duration;

use crate::Time;
use crate::catalog::{Catalog, Span};
use ruvio::clock::Clock;
use ruvio::log::SnapshotFile;

/// A stretch with no sign of life that is this much longer than the window may be a jump of the clock.
const LEAP_MARGIN_MICROS: u64 = 3600 * 1_000_000;
/// How far the two clocks can seem to drift apart between their readings.
const DRIFT_MICROS_MAX: u64 = 1_000_000;

/// The window of time that must stay restorable, in Unix microseconds.
#[derive(Clone, Copy)]
pub struct Horizon {
    start: u64,
    /// A later time was given by a clock that was ahead, and says nothing.
    now: u64,
}

/// The wall clock of a backup that follows. It believes a jump ahead only once that has lasted.
#[derive(Default)]
pub struct SteadyClock {
    /// The wall time and the elapsed time when they last agreed.
    trusted: Option<(u64, u64)>,
}

impl SteadyClock {
    fn now_micros(&mut self, clock: &dyn Clock, doubt_micros: u64) -> u64 {
        let (now, elapsed) = (clock.now_micros(), clock.elapsed_micros());
        if let Some((then, elapsed_then)) = self.trusted
            && let passed = elapsed - elapsed_then
            && now > then + passed + DRIFT_MICROS_MAX
            && passed < doubt_micros
        {
            return then + passed;
        }
        self.trusted = Some((now, elapsed));
        now
    }
}

impl Horizon {
    pub fn new(
        keep: Duration,
        clock: &dyn Clock,
        steady: &mut SteadyClock,
        catalog: &Catalog,
    ) -> Self {
        let keep = u64::try_from(keep.as_micros()).unwrap_or(u64::MAX);
        let now = clock.now_micros();
        let mut start = steady.now_micros(clock, keep).saturating_sub(keep);
        // A long silence cannot be told from a clock that has jumped ahead. So the window before it
        // stays, until the time after it has filled a window.
        let times = || catalog.spans.iter().flat_map(times_of);
        let after = times().filter(|time| *time > start).fold(now, u64::min);
        if let Some(before) = times().filter(|time| *time <= start).max()
            && after.saturating_sub(before) > keep.saturating_add(LEAP_MARGIN_MICROS)
        {
            start = before.saturating_sub(keep);
        }
        Self { start, now }
    }

    pub fn includes(self, time_micros: u64) -> bool {
        (self.start..=self.now).contains(&time_micros)
    }

    /// Whether a span that `next` follows can hold a moment of the window.
    pub fn needs(self, span: &Span, next: &Span) -> bool {
        let generation = next.manifest.generation().saturating_mul(1000);
        let bases = next.manifest.shards.iter().map(|files| files.oldest());
        let next_start = bases.map(|base| base.time_micros).chain([generation]);
        let next_start = next_start.filter(|time| *time <= self.now).max();
        // If its times are in the future, it is only known to have ended before the next began.
        let is_next_recent = next_start.is_none_or(|time| time > self.start);
        times_of(span).any(|time| self.includes(time) || (time > self.now && is_next_recent))
    }

    /// The index of the last snapshot that is from before the window. One that is timed before an
    /// earlier one, or before the `beginning` of the history, may be much younger than it seems.
    pub fn newest_base(self, beginning: Time, snapshots: &[SnapshotFile]) -> Option<usize> {
        let mut latest = Some(beginning.0).filter(|time| *time <= self.now);
        let mut base = None;
        for (index, snapshot) in snapshots.iter().enumerate() {
            let time = snapshot.position.time_micros;
            if time <= self.now && Some(time) >= latest {
                latest = Some(time);
                base = Some(index).filter(|_| time <= self.start).or(base);
            }
        }
        base
    }
}

/// The times at which a span is known to have been in use.
fn times_of(span: &Span) -> impl Iterator<Item = u64> {
    let snapshots = span.manifest.shards.iter().flat_map(|it| &it.snapshots);
    let positions = snapshots.map(|base| &base.position).chain(&span.ends);
    let times = positions.map(|position| position.time_micros);
    times
        .chain([span.seen_until_micros])
        .filter(|time| *time > 0)
}
