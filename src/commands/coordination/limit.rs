//! `LIMIT` is a rate limiter with three modes: fixed window, sliding window and token bucket. All
//! sums are exact, in integers wide enough for any stored state.

use super::lease::store_with_deadline;
use crate::commands::deadline::DEADLINE_MAX;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{CoordinationValue, Limiter};
use crate::store::Value;

const BUCKET_CAPACITY_MAX: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Fixed,
    Sliding,
    Tokens,
}

/// The arguments of one `LIMIT` command.
struct LimitRequest {
    mode: Mode,
    /// The most calls in a window, or the capacity of a token bucket.
    max: u64,
    /// The length of a window, or the time that a token bucket takes to refill.
    window_ms: u64,
    cost: u64,
    wants_retry: bool,
    now: u64,
}

/// Whether a call is allowed, with the limiter's new state, or how long the caller must wait.
enum Verdict {
    Allowed {
        remaining: u64,
        state: Limiter,
        deadline: u64,
    },
    Denied {
        ms: u64,
    },
}

impl LimitRequest {
    fn parse(mut args: Args, now: u64) -> Result<Self> {
        let mut numbers = args.split_off(2).ok_or(CommandError::SYNTAX)?;
        let mut mode = None;
        let mut cost = None;
        let mut wants_retry = false;
        while !args.is_empty() {
            if mode.is_none()
                && let Some(given) =
                    args.one_of(&[("SLIDING", Mode::Sliding), ("TOKENS", Mode::Tokens)])
            {
                mode = Some(given);
            } else if cost.is_none() && args.keyword("COST") {
                cost = Some(args.split_off(1).ok_or(CommandError::SYNTAX)?);
            } else if !wants_retry && args.keyword("WITHRETRY") {
                wants_retry = true;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        let mode = mode.unwrap_or(Mode::Fixed);
        let (limit_max, window_max) = match mode {
            Mode::Fixed => (i64::MAX as u64, DEADLINE_MAX - now),
            Mode::Sliding => (i32::MAX as u64, (DEADLINE_MAX - now) / 2),
            Mode::Tokens => (BUCKET_CAPACITY_MAX, u32::MAX.into()),
        };
        let max = numbers.within("the limit", 1..=limit_max)?;
        let window_ms = numbers.within("the time in milliseconds", 1..=window_max)?;
        let cost = match cost {
            Some(mut cost) if mode == Mode::Tokens => cost.within("COST", 1..=max)?,
            Some(_) => return Err(CommandError::fixed("ERR COST needs TOKENS")),
            None => 1,
        };
        Ok(Self {
            mode,
            max,
            window_ms,
            cost,
            wants_retry,
            now,
        })
    }

    fn decide(&self, state: Option<Limiter>) -> Result<Verdict> {
        let now = self.now;
        let window_ms = self.window_ms;
        Ok(match (self.mode, state) {
            (Mode::Fixed, Some(Limiter::Fixed { end, count })) if end > now => {
                self.fixed(end.min(DEADLINE_MAX), count)
            }
            // A key that has lost its deadline outlives its window.
            (Mode::Fixed, None | Some(Limiter::Fixed { .. })) => self.fixed(now + window_ms, 0),
            (Mode::Sliding, None) => self.sliding(now, 0, 0),
            (
                Mode::Sliding,
                Some(Limiter::Sliding {
                    start,
                    current,
                    previous,
                }),
            ) => {
                // If the clock has been set back, the window starts again and keeps its counts.
                let age = now.saturating_sub(start);
                let start = now - age % window_ms;
                match age / window_ms {
                    0 => self.sliding(start, current, previous),
                    1 => self.sliding(start, 0, current),
                    _ => self.sliding(now, 0, 0),
                }
            }
            (Mode::Tokens, None) => self.bucket(u128::MAX),
            (
                Mode::Tokens,
                Some(Limiter::Bucket {
                    time,
                    level,
                    refill_ms,
                }),
            ) => {
                let level = wide(level) * wide(window_ms) / wide(refill_ms.max(1));
                self.bucket(level + wide(now.saturating_sub(time)) * wide(self.max))
            }
            _ => return Err(CommandError::fixed("ERR the limiter has another mode")),
        })
    }

    /// Returns the limiter with its counts unchanged and its time set to now, and the key's new
    /// deadline.
    fn moved_to_now(&self, mut state: Limiter) -> (Limiter, u64) {
        if let Limiter::Sliding { start: time, .. } | Limiter::Bucket { time, .. } = &mut state {
            *time = self.now;
        }
        (state, self.now + 2 * self.window_ms)
    }

    fn fixed(&self, end: u64, count: u64) -> Verdict {
        if count >= self.max {
            return Verdict::Denied { ms: end - self.now };
        }
        let count = count + 1;
        Verdict::Allowed {
            remaining: self.max - count,
            state: Limiter::Fixed { end, count },
            deadline: end,
        }
    }

    fn sliding(&self, start: u64, current: u64, previous: u64) -> Verdict {
        let window = wide(self.window_ms);
        let left_ms = start + self.window_ms - self.now;
        // This is how long before a window's end the previous window's `count` weighs no more than
        // `room`.
        let lead_ms = |room: u64, count: u64| (wide(room) * window / wide(count)) as u64;
        let Some(room) = (self.max - 1).checked_sub(current) else {
            return Verdict::Denied {
                ms: left_ms + self.window_ms - lead_ms(self.max - 1, current),
            };
        };
        let carried = (wide(previous) * wide(left_ms)).div_ceil(window) as u64;
        match room.checked_sub(carried) {
            Some(remaining) => Verdict::Allowed {
                remaining,
                state: Limiter::Sliding {
                    start,
                    current: current + 1,
                    previous,
                },
                deadline: start + 2 * self.window_ms,
            },
            None => Verdict::Denied {
                ms: left_ms - lead_ms(room, previous),
            },
        }
    }

    /// Decides a call against a token bucket. One token is `window_ms` units of `level`, so the
    /// level rises by `max` each millisecond.
    fn bucket(&self, level: u128) -> Verdict {
        let full = self.max * self.window_ms;
        let price = self.cost * self.window_ms;
        let level = level.min(full.into()) as u64;
        match level.checked_sub(price) {
            Some(level) => Verdict::Allowed {
                remaining: level / self.window_ms,
                state: Limiter::Bucket {
                    time: self.now,
                    level,
                    refill_ms: self.window_ms,
                },
                deadline: self.now + (full - level).div_ceil(self.max),
            },
            None => Verdict::Denied {
                ms: (price - level).div_ceil(self.max),
            },
        }
    }
}

/// How long a limiter waits for a clock that has been set back, before it goes on from the new
/// time.
const CLOCK_WAIT_MS_MAX: u64 = 60_000;

/// Returns how far the clock has been set back since the limiter last allowed a call.
fn time_ahead(state: Option<Limiter>, now: u64) -> u64 {
    match state {
        Some(Limiter::Sliding { start: time, .. } | Limiter::Bucket { time, .. }) => {
            time.saturating_sub(now)
        }
        _ => 0,
    }
}

fn wide(number: u64) -> u128 {
    number.into()
}

pub fn limit(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let call = LimitRequest::parse(args, tx.now)?;
    let state = match tx.value(key) {
        None => None,
        Some(Value::Coordination(CoordinationValue::Limiter(state))) => Some(state),
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    let (remaining, wait_ms) = match call.decide(state)? {
        Verdict::Allowed {
            remaining,
            state,
            deadline,
        } => {
            store_with_deadline(tx, key, CoordinationValue::Limiter(state), deadline);
            (remaining as i64, 0)
        }
        Verdict::Denied { ms } => {
            // A refusal stores nothing, unless the limiter would wait long for the clock.
            let mut ahead_ms = time_ahead(state, tx.now);
            if let Some(state) = state.filter(|_| ahead_ms > CLOCK_WAIT_MS_MAX) {
                let (state, deadline) = call.moved_to_now(state);
                store_with_deadline(tx, key, CoordinationValue::Limiter(state), deadline);
                ahead_ms = 0;
            }
            (-1, ms.saturating_add(ahead_ms).min(DEADLINE_MAX) as i64)
        }
    };
    if call.wants_retry {
        tx.reply.array(2);
        tx.reply.integer(remaining);
        tx.reply.integer(wait_ms);
    } else if remaining < 0 {
        tx.reply.null();
    } else {
        tx.reply.integer(remaining);
    }
    Ok(())
}
