//! `SCRIPT FLUSH` and `FUNCTION FLUSH` take the same option.

use crate::commands::{Args, CommandError, Result};

/// Accepts `SYNC`, `ASYNC` or nothing, and otherwise fails with `error`. Either mode frees the
/// memory at once.
pub fn check_flush_mode(mut args: Args, error: &'static str) -> Result {
    args.one_of(&[("SYNC", ()), ("ASYNC", ())]);
    args.finish().map_err(|_| CommandError::fixed(error))
}
