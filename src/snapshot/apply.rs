//! This function applies an op that is still encoded, and may be invalid, to a keyspace.

use crate::record::RawOp;
use crate::store::{Keyspace, apply, finish_deferred};

/// Applies an op that was read from disk, and frees what it displaces at once. The error completes
/// "record 7 has ...".
#[inline]
pub fn apply_stored(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    let op = op.decode().map_err(|error| error.to_string())?;
    apply(keyspace, &op, None)
        .map_err(|error| format!("an op that does not fit the data: {error}"))?;
    finish_deferred(keyspace);
    drop(keyspace.take_garbage());
    Ok(())
}
