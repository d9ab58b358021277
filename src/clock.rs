//! Time, behind a trait so that tests can set it.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub trait Clock {
    /// Microseconds since the Unix epoch. It may jump in either direction.
    fn now_micros(&self) -> u64;

    /// Since the clock was made. It never jumps, so timers use this.
    fn elapsed_micros(&self) -> u64;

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
}

/// A clock that moves only when told to. Clones share the time.
#[cfg(any(test, feature = "fuzzing"))]
#[derive(Clone)]
pub struct TestClock(std::rc::Rc<std::cell::Cell<(u64, u64)>>);

#[cfg(any(test, feature = "fuzzing"))]
impl TestClock {
    pub const START_MS: u64 = 1_800_000_000_000;

    pub fn new() -> Self {
        Self(std::rc::Rc::new((Self::START_MS, 0).into()))
    }

    /// A negative step sets only the wall time back.
    pub fn advance_ms(&self, ms: i64) {
        let (wall, elapsed) = self.0.get();
        self.0
            .set((wall.saturating_add_signed(ms), elapsed + ms.max(0) as u64));
    }
}

#[cfg(any(test, feature = "fuzzing"))]
impl Clock for TestClock {
    fn now_micros(&self) -> u64 {
        self.0.get().0 * 1000
    }

    fn elapsed_micros(&self) -> u64 {
        self.0.get().1 * 1000
    }
}
