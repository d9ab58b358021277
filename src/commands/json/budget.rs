//! Bounds on the work and the memory that paths can ask for. A few bytes of path can otherwise ask
//! for any amount.
//!
//! Work is counted, not timed, so a command gives the same result on every machine. A unit is of
//! the order of ten nanoseconds.

use crate::commands::{CommandError, Result};
use crate::record::JsonStep;
use crate::store::json::JsonValue;

const UNITS_PER_COMMAND: usize = 1 << 25;
/// Enough for a few passes over a document of any size.
const UNITS_PER_BYTE: usize = 16;
/// For parsed paths, their matches, and the keys and paths of the ops.
const MEMORY_BYTES_PER_COMMAND: usize = 128 << 20;
/// Enough to list every value of a document of any size.
const MEMORY_BYTES_PER_BYTE: usize = 8;
/// For each value that a segment of a path selects.
pub const MATCH_COST: usize = 16;

const TOO_LARGE: CommandError =
    CommandError::fixed("ERR the path takes too much memory to evaluate");
pub const TOO_COSTLY: CommandError =
    CommandError::fixed("ERR the path takes too much work to evaluate");

/// What one command has left.
pub struct Budget {
    units: usize,
    memory_bytes: usize,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            units: UNITS_PER_COMMAND,
            memory_bytes: MEMORY_BYTES_PER_COMMAND,
        }
    }

    /// Adds the share of a document or an argument of that length.
    pub fn allow_for(&mut self, bytes: usize) {
        self.units += bytes * UNITS_PER_BYTE;
        self.memory_bytes += bytes * MEMORY_BYTES_PER_BYTE;
    }

    pub fn spend(&mut self, units: usize) -> Result {
        self.units = self.units.checked_sub(units).ok_or(TOO_COSTLY)?;
        Ok(())
    }

    pub fn spend_each(&mut self, count: usize, units: usize) -> Result {
        self.spend(count.saturating_mul(units))
    }

    /// To be called before the memory is allocated. None is given back within a command.
    pub fn take_memory(&mut self, bytes: usize) -> Result {
        self.memory_bytes = self.memory_bytes.checked_sub(bytes).ok_or(TOO_LARGE)?;
        Ok(())
    }
}

/// Of hashing or comparing a string.
pub fn string_cost(string: &str) -> usize {
    1 + string.len() / 16
}

/// Of comparing a value with any other.
pub fn value_cost(value: &JsonValue) -> usize {
    1 + match value {
        JsonValue::String(string) => string_cost(string),
        JsonValue::Array(items) => items.iter().map(value_cost).sum(),
        JsonValue::Object(members) => (members.iter())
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
