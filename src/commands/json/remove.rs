//! Removing values and emptying them. A match inside another goes with it, and is not counted.

use serde_json::Number;

use super::select::outermost;
use super::target::{NO_DOCUMENT, Target};
use super::writer::{Json, Slot, Writer};
use crate::commands::{Args, Result, Txn};
use crate::record::{JsonEdit, JsonStep};
use crate::store::json::JsonValue;

pub fn del(tx: &mut Txn, args: Args) -> Result {
    let mut target = Target::only(args)?;
    let Some(document) = tx.json(target.key)? else {
        tx.reply.count(0);
        return Ok(());
    };
    let matches = outermost(target.locate(document)?);
    tx.reply.count(matches.len());
    if target.path.segments.is_empty() {
        tx.delete(target.key);
        return Ok(());
    }
    let mut writer = Writer::new(tx, target.key, Some(document), &mut target.budget);
    remove_all(
        &mut writer,
        matches.into_iter().map(|found| found.path).collect(),
    )
}

/// Emits one op for each parent, so that its other children move once. No path is empty or leads
/// into another.
pub fn remove_all(writer: &mut Writer, paths: Vec<Vec<JsonStep>>) -> Result {
    let split = paths.iter().filter_map(|path| path.split_last());
    let mut removals = Vec::from_iter(split.map(|(child, parent)| (parent, *child)));
    removals.sort_unstable();
    // Inner parents come first, while the indexes that lead to them still hold.
    for siblings in removals.chunk_by(|a, b| a.0 == b.0).rev() {
        let path = siblings[0].0.to_vec();
        let children = siblings.iter().map(|(_, child)| *child).collect();
        writer.emit(JsonEdit::Remove { path, children })?;
    }
    Ok(())
}

pub fn clear(tx: &mut Txn, args: Args) -> Result {
    let mut target = Target::only(args)?;
    let document = tx.json(target.key)?.ok_or(NO_DOCUMENT)?;
    let mut matches = outermost(target.locate(document)?);
    matches.retain(|found| {
        let number = found.value.as_number().and_then(Number::as_f64);
        found.value.child_count() > 0 || number.is_some_and(|number| number != 0.0)
    });
    tx.reply.count(matches.len());
    let mut writer = Writer::new(tx, target.key, Some(document), &mut target.budget);
    for found in matches {
        let cleared = match found.value {
            JsonValue::Array(_) => JsonValue::Array(Default::default()),
            JsonValue::Object(_) => JsonValue::Object(Default::default()),
            _ => JsonValue::Number(0.into()),
        };
        writer.set(found.path, Slot::Taken(found.value), &Json::of(&cleared))?;
    }
    Ok(())
}
