//! An allowance limits the memory that the ops of one command may take.

use super::CommandError;
use crate::record::Op;
use crate::store::Footprint;

/// A running total of the estimated memory of a command's ops. Ops past the allowance are counted
/// but not recorded, so that the shard learns how much the command needs without taking that
/// memory.
#[derive(Clone, Copy)]
pub struct OpAllowance {
    allowed_bytes: usize,
    wanted_bytes: usize,
}

impl OpAllowance {
    pub const EXCEEDED: CommandError = CommandError::fixed(
        "OOM command not allowed when it would take used memory far past 'maxmemory'. Nothing was changed.",
    );

    #[inline]
    pub fn new(allowed_bytes: usize) -> Self {
        Self {
            allowed_bytes,
            wanted_bytes: 0,
        }
    }

    #[inline]
    pub fn wanted_bytes(&self) -> usize {
        self.wanted_bytes
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.wanted_bytes > self.allowed_bytes
    }

    /// Counts an op, and returns whether it fits in the allowance.
    #[inline]
    pub fn admit(&mut self, op: &Op) -> bool {
        if let Some(footprint) = Footprint::of(&op.change) {
            self.wanted_bytes += op.key.len() + footprint.total_bytes();
        }
        !self.is_exceeded()
    }
}
