//! `SORT`.

use super::Command;

pub static COMMANDS: &[Command] = &[];
