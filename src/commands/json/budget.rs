//! A bound on the work that paths can ask for. A few bytes of path can otherwise ask for any amount.
//!
//! Work is counted, not timed, so a command gives the same result on every machine. A unit is of
//! the order of ten nanoseconds.

use serde_json::Value;

use crate::commands::{CommandError, Result};
use crate::record::JsonStep;

const UNITS_PER_COMMAND: usize = 1 << 25;
/// Enough for a few passes over a document of any size.
const UNITS_PER_BYTE: usize = 16;
/// For each value that a segment of a path selects.
pub const MATCH_COST: usize = 16;

const TOO_COSTLY: CommandError =
    CommandError::fixed("ERR the path takes too much work to evaluate");

/// What one command has left.
pub struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(UNITS_PER_COMMAND)
    }

    /// Adds the share of a document or an argument of that length.
    pub fn allow_for(&mut self, bytes: usize) {
        self.0 += bytes * UNITS_PER_BYTE;
    }

    pub fn left(&self) -> usize {
        self.0
    }

    pub fn spend(&mut self, units: usize) -> Result {
        self.0 = self.0.checked_sub(units).ok_or(TOO_COSTLY)?;
        Ok(())
    }

    pub fn spend_each(&mut self, count: usize, units: usize) -> Result {
        self.spend(count.saturating_mul(units))
    }

    /// For work whose real cost is known only afterwards.
    pub fn require(&self, count: usize, units: usize) -> Result {
        Self(self.0).spend_each(count, units)
    }
}

/// Of hashing or comparing a string.
pub fn string_cost(string: &str) -> usize {
    1 + string.len() / 16
}

/// Of comparing a value with any other.
pub fn value_cost(value: &Value) -> usize {
    1 + match value {
        Value::String(string) => string_cost(string),
        Value::Array(items) => items.iter().map(value_cost).sum(),
        Value::Object(members) => (members.iter())
            .map(|(name, member)| string_cost(name) + value_cost(member))
            .sum(),
        _ => 0,
    }
}

/// Of sorting by a concrete path, or logging it.
pub fn path_cost(path: &[JsonStep]) -> usize {
    let step_cost = |step: &JsonStep| match step {
        JsonStep::Member(name) => 2 + name.len() / 4,
        JsonStep::Index(_) => 2,
    };
    path.iter().map(step_cost).sum()
}

/// Of the regular expressions in a filter. The JSONPath crate compiles them anew for each value.
#[derive(Clone, Copy, Default)]
pub struct RegexCost {
    pub per_value: usize,
    pub per_byte: usize,
}

impl RegexCost {
    /// Errs on the high side rather than parse `pattern`: each count is taken to repeat all of it.
    pub fn add(&mut self, pattern: &str) {
        let repeats = pattern.split('{').skip(1).map(|rest| {
            // Under the flag `x`, white space and comments can stand among the digits.
            let counts = rest.split('}').next().unwrap_or(rest).split(',');
            let number = |count: &str| {
                let digits = count.chars().filter_map(|c| c.to_digit(10));
                digits.fold(0, |n: usize, d| {
                    n.saturating_mul(10).saturating_add(d as usize)
                })
            };
            counts.map(number).fold(1, usize::max)
        });
        let repeats = repeats.fold(1, usize::saturating_mul);
        // Ignoring case takes a look at every character of a class.
        let folding = if pattern.contains("(?") { 200_000 } else { 0 };
        let (mut size, mut bytes) = (0, pattern.bytes());
        while let Some(byte) = bytes.next() {
            size += match (byte, (byte == b'\\').then(|| bytes.next()).flatten()) {
                (_, Some(b'p' | b'P')) => 20_000 + folding,
                (_, Some(b'w' | b'W')) => 20_000,
                (_, Some(b'd' | b'D' | b's' | b'S')) => 1500,
                (b'[', _) => 300 + folding,
                (b'.', _) => 300,
                _ => 30,
            };
        }
        let (states, size) = (
            repeats.saturating_mul(pattern.len()),
            repeats.saturating_mul(size),
        );
        self.per_value = self.per_value.saturating_add(size).saturating_add(1000);
        self.per_byte = self.per_byte.saturating_add(states);
    }
}
