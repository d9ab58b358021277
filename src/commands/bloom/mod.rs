//! Bloom filters.

use super::Command;

pub static COMMANDS: &[Command] = &[];
