//! A budget bounds the work and the memory that a command's paths can ask for. A few bytes of path
//! could otherwise ask for any amount.
//!
//! Work is counted, not timed, so a command gives the same result on every machine. A unit is of
//! the order of ten nanoseconds.

use crate::commands::{CommandError, Result};
use crate::record::JsonStep;
use crate::store::json::JsonValue;

const UNITS_PER_COMMAND: usize = 1 << 25;
/// The extra work allowed for each byte of input, which is enough for a few passes over a document
/// of any size.
const UNITS_PER_BYTE: usize = 16;
/// The memory allowed for parsed paths, their matches, and the keys and paths of the ops.
const MEMORY_BYTES_PER_COMMAND: usize = 128 << 20;
/// The extra memory allowed for each byte of input, which is enough to list every value of a
/// document of any size.
const MEMORY_BYTES_PER_BYTE: usize = 8;
/// The cost of each value that a segment of a path selects.
pub const MATCH_COST: usize = 16;

const TOO_LARGE: CommandError =
    CommandError::fixed("ERR the path takes too much memory to evaluate");
pub const TOO_COSTLY: CommandError =
    CommandError::fixed("ERR the path takes too much work to evaluate");

/// The work and the memory that one command has left.
pub struct PathBudget {
    units: usize,
    memory_bytes: usize,
}

impl PathBudget {
    pub fn new() -> Self {
        Self {
            units: UNITS_PER_COMMAND,
            memory_bytes: MEMORY_BYTES_PER_COMMAND,
        }
    }

    /// Enlarges the budget for a document or an argument of length `bytes`.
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

    /// Charges memory, and must be called before the memory is allocated. Nothing is refunded
    /// within a command.
    pub fn take_memory(&mut self, bytes: usize) -> Result {
        self.memory_bytes = self.memory_bytes.checked_sub(bytes).ok_or(TOO_LARGE)?;
        Ok(())
    }
}

/// Returns the cost of hashing or comparing a string.
pub fn string_cost(string: &str) -> usize {
    1 + string.len() / 16
}

/// Returns the cost of comparing a value with any other.
pub fn value_cost(value: &JsonValue) -> usize {
    1 + match value {
        JsonValue::String(string) => string_cost(string),
        JsonValue::Array(items) => items.iter().map(value_cost).sum(),
        JsonValue::Object(members) => members
            .iter()
            .map(|(name, member)| string_cost(name) + value_cost(member))
            .sum(),
        _ => 0,
    }
}

/// Returns the cost of sorting by a concrete path, or of logging it.
pub fn path_cost(path: &[JsonStep]) -> usize {
    let step_cost = |step: &JsonStep| match step {
        JsonStep::Member(name) => 2 + name.len() / 4,
        JsonStep::Index(_) => 2,
    };
    path.iter().map(step_cost).sum()
}
