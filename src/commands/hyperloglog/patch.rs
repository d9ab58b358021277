//! A changed sketch is logged as only the bytes that differ.

use std::ops::Range;

use crate::commands::{Result, Txn};
use crate::record::{Expiry, StringEdit};

/// Roughly what an op takes besides its key and its bytes.
const OP_OVERHEAD_BYTES: usize = 12;

/// Emits the ops that turn the string `old` into `new`. The key keeps its deadline.
pub fn write(tx: &mut Txn, key: &[u8], old: Option<&[u8]>, new: &[u8]) -> Result {
    // No op shortens a string in place.
    let Some(old) = old.filter(|old| old.len() <= new.len()) else {
        tx.check_value_len(new.len() as u64)?;
        let value = new;
        let expiry = Expiry::Keep;
        tx.emit(key, StringEdit::Set { value, expiry });
        return Ok(());
    };
    let mut offsets = differences(old, new).chain(old.len()..new.len()).peekable();
    while let Some(start) = offsets.next() {
        let mut run = start..start + 1;
        // A short gap costs less to repeat than a further op would.
        let is_near = |offset, run: &Range<_>| offset <= run.end + key.len() + OP_OVERHEAD_BYTES;
        while let Some(offset) = offsets.next_if(|offset| is_near(*offset, &run)) {
            run.end = offset + 1;
        }
        tx.write_string(key, start, &new[run])?;
    }
    Ok(())
}

fn differences(old: &[u8], new: &[u8]) -> impl Iterator<Item = usize> {
    // Most of a dense sketch is unchanged, and whole blocks compare much faster than bytes.
    const BLOCK_BYTES: usize = 256;
    let blocks = (0..old.len()).step_by(BLOCK_BYTES);
    blocks
        .map(|start| start..old.len().min(start + BLOCK_BYTES))
        .filter(|block| old[block.clone()] != new[block.clone()])
        .flatten()
        .filter(|offset| old[*offset] != new[*offset])
}
