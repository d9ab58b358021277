//! These functions apply an op that is still encoded, and may be invalid, to a keyspace.

use crate::record::RawOp;
use crate::store::{Keyspace, apply, finish_deferred};

/// Applies an op that was read from disk, and frees what it displaces at once. The error completes
/// "record 7 has ...".
#[inline]
pub fn apply_stored(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    apply_import(keyspace, op)?;
    finish_deferred(keyspace);
    drop(keyspace.take_garbage());
    Ok(())
}

/// Applies an encoded op on a shard that is serving, and leaves it to the shard to free what the op
/// displaces. The error completes "record 7 has ...".
#[inline]
pub fn apply_import(keyspace: &mut Keyspace, op: RawOp) -> std::result::Result<(), String> {
    let op = op.decode().map_err(|error| error.to_string())?;
    apply(keyspace, &op, None)
        .map_err(|misfit| format!("an op that does not fit the data: {misfit}"))
}
