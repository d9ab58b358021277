//! HyperLogLog.

use super::Command;

pub static COMMANDS: &[Command] = &[];
