//! These functions apply edits to a sorted set, move it to the large layout, and undo edits.

use super::large::LargeZset;
use super::small;
use super::view::Zset;
use crate::record::ZsetEdit;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::limits::STRING_BYTES_MAX;
use crate::store::value::Value;

/// An undo step holds the score that a member had, if the member was there.
pub(in crate::store) struct ZsetUndo {
    member: Box<[u8]>,
    score: Option<f64>,
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &ZsetEdit,
    mut undo: Option<&mut Vec<ZsetUndo>>,
) -> Result<(), ApplyError> {
    if !matches!(entry.value(), Value::Zset(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut remember = |member: &[u8], score| {
        if let Some(undo) = &mut undo {
            let member = member.into();
            undo.push(ZsetUndo { member, score });
        }
    };
    match edit {
        ZsetEdit::Add(members) => {
            for &(score, member) in members {
                if score.is_nan() || member.len() > STRING_BYTES_MAX {
                    return Err(ApplyError::OutOfRange);
                }
                // Adding 0 turns -0 into 0, and changes no other number.
                remember(member, insert(entry, score + 0.0, member));
            }
        }
        ZsetEdit::Remove(members) => {
            for &member in members {
                remember(member, remove(entry, member));
            }
        }
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, ZsetUndo { member, score }: ZsetUndo) {
    match score {
        Some(score) => insert(entry, score, &member),
        None => remove(entry, &member),
    };
}

/// Adds a member or changes its score. Returns the previous score.
pub(super) fn insert(entry: &mut Entry, score: f64, member: &[u8]) -> Option<f64> {
    if let Some(Large::Zset(large)) = entry.large_mut() {
        return large.insert(score, member);
    }
    let old = small::remove(entry, member);
    if old.is_some() || small::has_room_for(entry.payload(), member) {
        small::insert(entry, score, member);
    } else {
        let mut large = LargeZset::default();
        let packed = Zset::packed(entry.payload()).members();
        for (score, member) in packed.chain([(score, member)]) {
            large.insert(score, member);
        }
        entry.set_large(Large::Zset(large));
    }
    old
}

/// Removes a member, and returns its score.
fn remove(entry: &mut Entry, member: &[u8]) -> Option<f64> {
    match entry.large_mut() {
        Some(Large::Zset(large)) => large.remove(member),
        _ => small::remove(entry, member),
    }
}
