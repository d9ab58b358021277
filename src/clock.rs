//! Time, behind a trait so that tests can set it.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

pub trait Clock {
    /// Microseconds since the Unix epoch. It may jump in either direction.
    fn now_micros(&self) -> u64;

    /// Since the clock was made. It never jumps, so timers use this.
    fn elapsed_micros(&self) -> u64;

    /// A monotonic time that is several times cheaper to read, and moves only at the kernel's ticks.
    /// Summed over many intervals, its differences are right although most of them are 0.
    fn coarse_micros(&self) -> u64;

    fn elapsed_ms(&self) -> u64 {
        self.elapsed_micros() / 1000
    }

    fn now_ms(&self) -> u64 {
        self.now_micros() / 1000
    }
}

#[derive(Clone, Copy)]
pub struct SystemClock(Instant);

impl SystemClock {
    pub fn new() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now_micros(&self) -> u64 {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        elapsed.unwrap_or_default().as_micros() as u64
    }

    fn elapsed_micros(&self) -> u64 {
        self.0.elapsed().as_micros() as u64
    }

    fn coarse_micros(&self) -> u64 {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
    }
}

/// Tells when the wall clock has jumped, by its distance from the monotonic clock. Slewing moves both.
#[derive(Default)]
pub struct JumpDetector {
    offset_ms: u64,
    /// The offset at the last `check_steady`.
    marked_ms: Option<u64>,
}

impl JumpDetector {
    /// Less than this may be a thread that was descheduled between its two readings.
    const JUMP_MS_MIN: u64 = 250;

    #[inline]
    pub fn observe(&mut self, now_ms: u64, elapsed_ms: u64) {
        self.offset_ms = now_ms.wrapping_sub(elapsed_ms);
    }

    /// Says whether the clock has run steadily from the previous call to the latest observation.
    #[inline]
    pub fn check_steady(&mut self) -> bool {
        let offset_ms = self.offset_ms;
        let change = |marked: u64| offset_ms.wrapping_sub(marked).cast_signed();
        let is_steady = |marked| change(marked).unsigned_abs() < Self::JUMP_MS_MIN;
        self.marked_ms.replace(offset_ms).is_some_and(is_steady)
    }

    /// Makes the next `check_steady` say no.
    pub fn reset(&mut self) {
        self.marked_ms = None;
    }
}

/// A clock that moves only when told to. Clones share the time.
#[cfg(any(test, feature = "testing"))]
#[derive(Clone)]
pub struct TestClock(
    std::rc::Rc<std::cell::Cell<(u64, u64)>>,
    std::rc::Rc<CoarseTime>,
);

/// The test clock's coarse time, which moves by a fixed step each time that it is read.
#[cfg(any(test, feature = "testing"))]
#[derive(Default)]
struct CoarseTime {
    micros: std::cell::Cell<u64>,
    step_micros: std::cell::Cell<u64>,
}

#[cfg(any(test, feature = "testing"))]
impl TestClock {
    pub const START_MS: u64 = 1_800_000_000_000;

    pub fn new() -> Self {
        Self(
            std::rc::Rc::new((Self::START_MS, 0).into()),
            Default::default(),
        )
    }

    /// Makes all work that is measured on the coarse clock seem to take this long.
    pub fn set_cost_of_work_ms(&self, ms: u64) {
        self.1.step_micros.set(ms * 1000);
    }

    /// Sets the wall time, in either direction, while no time passes.
    pub fn jump_ms(&self, ms: i64) {
        let (wall, elapsed) = self.0.get();
        self.0.set((wall.saturating_add_signed(ms), elapsed));
    }

    /// A negative step sets only the wall time back.
    pub fn advance_ms(&self, ms: i64) {
        let (wall, elapsed) = self.0.get();
        self.0
            .set((wall.saturating_add_signed(ms), elapsed + ms.max(0) as u64));
    }
}

#[cfg(any(test, feature = "testing"))]
impl Clock for TestClock {
    fn now_micros(&self) -> u64 {
        self.0.get().0 * 1000
    }

    fn elapsed_micros(&self) -> u64 {
        self.0.get().1 * 1000
    }

    fn coarse_micros(&self) -> u64 {
        self.1
            .micros
            .update(|micros| micros + self.1.step_micros.get());
        self.1.micros.get()
    }
}
