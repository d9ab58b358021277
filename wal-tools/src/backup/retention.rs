//! The retention window is the time that `--keep` keeps restorable. A wrong clock must neither drop
//! files within the window nor keep files for ever.

use std::time::Duration;

use ruvio::clock::Clock;
use ruvio::log::SnapshotFile;

use crate::history::{Catalog, LogChain, Time};

/// A period without activity that is this much longer than the window may be a jump of the clock.
const JUMP_MARGIN_MICROS: u64 = 3600 * 1_000_000;
/// How far the wall clock and the monotonic clock can seem to drift apart between their readings.
const DRIFT_MICROS_MAX: u64 = 1_000_000;

/// The window is the period that must stay restorable, in Unix microseconds.
#[derive(Clone, Copy)]
pub struct RetentionWindow {
    start: u64,
    /// The end of the window. Any later time comes from a clock that was ahead, and is ignored.
    now: u64,
}

/// This is the wall clock of `backup --follow`, which accepts a forward jump only once the jump has
/// lasted.
#[derive(Default)]
pub struct JumpResistantClock {
    /// The wall time and the elapsed time when they last agreed.
    trusted: Option<(u64, u64)>,
}

impl JumpResistantClock {
    fn now_micros(&mut self, clock: &dyn Clock, settle_micros: u64) -> u64 {
        let now = clock.now_micros();
        let elapsed = clock.elapsed_micros();
        if let Some((then, elapsed_then)) = self.trusted
            && let passed = elapsed - elapsed_then
            && now > then + passed + DRIFT_MICROS_MAX
            && passed < settle_micros
        {
            return then + passed;
        }
        self.trusted = Some((now, elapsed));
        now
    }
}

impl RetentionWindow {
    pub fn new(
        keep: Duration,
        clock: &dyn Clock,
        stable_clock: &mut JumpResistantClock,
        catalog: &Catalog,
    ) -> Self {
        let keep = u64::try_from(keep.as_micros()).unwrap_or(u64::MAX);
        let now = clock.now_micros();
        let mut start = stable_clock.now_micros(clock, keep).saturating_sub(keep);
        // A long period without activity cannot be told from a clock that has jumped ahead. So the
        // window before that period stays, until the time after it has filled a window.
        let times = || catalog.chains.iter().flat_map(times_of);
        let after = times().filter(|time| *time > start).fold(now, u64::min);
        if let Some(before) = times().filter(|time| *time <= start).max()
            && after.saturating_sub(before) > keep.saturating_add(JUMP_MARGIN_MICROS)
        {
            start = before.saturating_sub(keep);
        }
        Self { start, now }
    }

    pub fn includes(self, time_micros: u64) -> bool {
        (self.start..=self.now).contains(&time_micros)
    }

    pub fn is_after(self, time_micros: u64) -> bool {
        self.start > time_micros
    }

    /// Returns whether `chain`, which is followed by `next`, can hold a time within the window.
    pub fn needs(self, chain: &LogChain, next: &LogChain) -> bool {
        let generation = next.manifest.generation().saturating_mul(1000);
        let bases = next.manifest.shards.iter().map(|files| files.oldest());
        let next_start = bases.map(|base| base.time_micros).chain([generation]);
        let next_start = next_start.filter(|time| *time <= self.now).max();
        // A chain whose times are in the future is only known to have ended before the next began.
        let is_next_recent = next_start.is_none_or(|time| time > self.start);
        times_of(chain).any(|time| self.includes(time) || (time > self.now && is_next_recent))
    }

    /// Returns the index of the last snapshot from before the window. A snapshot that is timed
    /// before an earlier snapshot, or before the `beginning` of the history, may be much younger
    /// than it seems and does not count.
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

/// Returns the times at which a chain is known to have been in use.
fn times_of(chain: &LogChain) -> impl Iterator<Item = u64> {
    let snapshots = chain
        .manifest
        .shards
        .iter()
        .flat_map(|files| &files.snapshots);
    let positions = snapshots.map(|base| &base.position).chain(&chain.ends);
    let times = positions.map(|position| position.time_micros);
    times
        .chain([chain.seen_until_micros])
        .filter(|time| *time > 0)
}
