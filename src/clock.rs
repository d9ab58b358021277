//! Wall time, behind a trait so that tests can set it.

use std::time::{SystemTime, UNIX_EPOCH};

pub trait Clock {
    /// Microseconds since the Unix epoch. It may jump in either direction.
    fn now_micros(&self) -> u64;

    fn now_ms(&self) -> u64 {
        self.now_micros() / 1000
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_micros(&self) -> u64 {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        elapsed.unwrap_or_default().as_micros() as u64
    }
}

/// A clock that moves only when told to. Clones share the time.
#[cfg(test)]
#[derive(Clone)]
pub struct TestClock(std::rc::Rc<std::cell::Cell<u64>>);

#[cfg(test)]
impl TestClock {
    pub const START_MS: u64 = 1_800_000_000_000;

    pub fn new() -> Self {
        Self(std::rc::Rc::new((Self::START_MS * 1000).into()))
    }

    pub fn advance_ms(&self, ms: i64) {
        self.0.set(self.0.get().saturating_add_signed(ms * 1000));
    }
}

#[cfg(test)]
impl Clock for TestClock {
    fn now_micros(&self) -> u64 {
        self.0.get()
    }
}
