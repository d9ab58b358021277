//! All times come from the `Clock` trait, so that tests can set them.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// `Clock` is a source of wall-clock and monotonic time.
pub trait Clock {
    /// Returns the wall-clock time in microseconds since the Unix epoch. It may jump in either
    /// direction.
    fn now_micros(&self) -> u64;

    /// Returns the monotonic time since the process started. It never jumps, so timers use it. It
    /// goes on while the machine is suspended, so that a lease cannot outlast its time.
    fn elapsed_micros(&self) -> u64;

    /// Returns a monotonic time that is several times cheaper to read, and moves only at the
    /// kernel's ticks. Most short intervals measure as 0, but the sum of many intervals is right.
    fn coarse_micros(&self) -> u64;

    fn elapsed_ms(&self) -> u64 {
        self.elapsed_micros() / 1000
    }

    fn now_ms(&self) -> u64 {
        self.now_micros() / 1000
    }
}

/// `SystemClock` reads the operating system's clocks.
#[derive(Clone, Copy)]
pub struct SystemClock {
    start_micros: u64,
}

impl SystemClock {
    /// Returns a clock that shows the same elapsed time as all others in this process.
    pub fn new() -> Self {
        static START_MICROS: LazyLock<u64> = LazyLock::new(|| micros_on(ClockId::Boottime));
        Self {
            start_micros: *START_MICROS,
        }
    }
}

#[inline]
fn micros_on(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

impl Clock for SystemClock {
    fn now_micros(&self) -> u64 {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        elapsed.unwrap_or_default().as_micros() as u64
    }

    fn elapsed_micros(&self) -> u64 {
        micros_on(ClockId::Boottime) - self.start_micros
    }

    fn coarse_micros(&self) -> u64 {
        micros_on(ClockId::MonotonicCoarse)
    }
}

/// A `JumpDetector` notices jumps of the wall clock, by watching its offset from the monotonic
/// clock. Slewing moves both clocks, and so is no jump.
#[derive(Default)]
pub struct JumpDetector {
    offset_ms: u64,
    /// The offset at the last `check_steady`.
    checked_offset_ms: Option<u64>,
}

impl JumpDetector {
    /// A smaller change may come from a thread that was descheduled between its two readings.
    const JUMP_MS_MIN: u64 = 250;

    #[inline]
    pub fn observe(&mut self, now_ms: u64, elapsed_ms: u64) {
        self.offset_ms = now_ms.wrapping_sub(elapsed_ms);
    }

    /// Returns whether the clock has run steadily from the previous call to the latest observation.
    #[inline]
    pub fn check_steady(&mut self) -> bool {
        let offset_ms = self.offset_ms;
        let change = |checked: u64| offset_ms.wrapping_sub(checked).cast_signed();
        let is_steady = |checked| change(checked).unsigned_abs() < Self::JUMP_MS_MIN;
        self.checked_offset_ms
            .replace(offset_ms)
            .is_some_and(is_steady)
    }

    /// Makes the next `check_steady` return false.
    pub fn reset(&mut self) {
        self.checked_offset_ms = None;
    }
}

/// `TestClock` is a clock that moves only when told to. Clones share the time.
#[cfg(any(test, feature = "testing"))]
#[derive(Clone)]
pub struct TestClock(std::rc::Rc<TestTimes>);

#[cfg(any(test, feature = "testing"))]
#[derive(Default)]
struct TestTimes {
    wall_ms: std::cell::Cell<u64>,
    elapsed_ms: std::cell::Cell<u64>,
    /// The coarse time, which moves by `coarse_step_micros` each time that it is read.
    coarse_micros: std::cell::Cell<u64>,
    coarse_step_micros: std::cell::Cell<u64>,
}

#[cfg(any(test, feature = "testing"))]
impl TestClock {
    pub const START_MS: u64 = 1_800_000_000_000;

    pub fn new() -> Self {
        Self(std::rc::Rc::new(TestTimes {
            wall_ms: Self::START_MS.into(),
            ..TestTimes::default()
        }))
    }

    /// Makes all work that is measured on the coarse clock seem to take this long.
    pub fn set_cost_of_work_ms(&self, ms: u64) {
        self.0.coarse_step_micros.set(ms * 1000);
    }

    /// Sets the wall time, in either direction, while no time passes.
    pub fn jump_ms(&self, ms: i64) {
        self.0
            .wall_ms
            .update(|wall_ms| wall_ms.saturating_add_signed(ms));
    }

    /// Lets time pass. A negative step only sets the wall time back.
    pub fn advance_ms(&self, ms: i64) {
        self.jump_ms(ms);
        self.0
            .elapsed_ms
            .update(|elapsed_ms| elapsed_ms + ms.max(0) as u64);
    }
}

#[cfg(any(test, feature = "testing"))]
impl Clock for TestClock {
    fn now_micros(&self) -> u64 {
        self.0.wall_ms.get() * 1000
    }

    fn elapsed_micros(&self) -> u64 {
        self.0.elapsed_ms.get() * 1000
    }

    fn coarse_micros(&self) -> u64 {
        let step_micros = self.0.coarse_step_micros.get();
        self.0.coarse_micros.update(|micros| micros + step_micros);
        self.0.coarse_micros.get()
    }
}
