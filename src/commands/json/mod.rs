//! JSON documents.

use super::Command;

pub static COMMANDS: &[Command] = &[];
