//! These functions create coordination values, apply edits to a semaphore, and undo those edits.

use super::packed::PackedCoordination;
use super::semaphore::SemaphoreHolders;
use crate::record::{CoordinationValue, SemaphoreEdit, SemaphoreHolder, codec};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::value::Value;

/// An undo step is a token, and the deadline that it had if it was a holder.
pub(in crate::store) type SemaphoreUndo = (u64, Option<u64>);

pub(in crate::store) fn entry(
    key: &[u8],
    value: CoordinationValue,
    deadline: Option<u64>,
) -> Entry {
    PackedCoordination::Value(value)
        .with_bytes(|bytes| Entry::new(key, Encoding::Coordination, bytes, deadline))
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &SemaphoreEdit,
    mut undo: Option<&mut Vec<SemaphoreUndo>>,
) -> Result<(), ApplyError> {
    let is_new = entry.encoding() == Encoding::Coordination && entry.payload().is_empty();
    if !is_new && !matches!(entry.value(), Value::Semaphore(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut change = |token, deadline| {
        let old = put(entry, token, deadline);
        if let Some(steps) = &mut undo {
            steps.push((token, old));
        }
    };
    match edit {
        // A holder's deadline can become the key's.
        SemaphoreEdit::Hold(holders)
            if holders
                .iter()
                .any(|holder| holder.deadline > i64::MAX as u64) =>
        {
            return Err(ApplyError::OutOfRange);
        }
        SemaphoreEdit::Hold(holders) => {
            for holder in holders {
                change(holder.token, Some(holder.deadline));
            }
        }
        SemaphoreEdit::Remove(tokens) => {
            for token in tokens {
                change(*token, None);
            }
        }
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, (token, deadline): SemaphoreUndo) {
    put(entry, token, deadline);
}

/// Sets the token's deadline, or removes the token if `deadline` is `None`. Returns its previous
/// deadline. A packed semaphore without holders has an empty payload.
fn put(entry: &mut Entry, token: u64, deadline: Option<u64>) -> Option<u64> {
    if let Some(Large::Semaphore(holders)) = entry.large_mut() {
        return holders.put(token, deadline);
    }
    let only = match codec::decode(entry.payload()) {
        Ok(PackedCoordination::OnlyHolder(holder)) => Some(holder),
        _ => None,
    };
    if let Some(other) = only.filter(|only| only.token != token) {
        let mut holders = SemaphoreHolders::default();
        holders.put(other.token, Some(other.deadline));
        holders.put(token, deadline);
        entry.set_large(Large::Semaphore(holders));
        return None;
    }
    let whole = 0..entry.payload().len();
    match deadline {
        Some(deadline) => PackedCoordination::OnlyHolder(SemaphoreHolder { token, deadline })
            .with_bytes(|bytes| entry.splice(whole, &[bytes])),
        None => entry.splice(whole, &[]),
    }
    only.map(|only| only.deadline)
}
