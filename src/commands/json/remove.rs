//! `JSON.DEL` removes values and `JSON.CLEAR` empties them. A match inside another match goes with
//! the outer value, and is not counted.

use serde_json::Number;

use super::key_path::{KeyPath, NO_DOCUMENT};
use super::select::outermost;
use super::writer::{DocumentWriter, JsonText, WriteSite};
use crate::commands::{Args, Result, Txn};
use crate::record::{JsonEdit, JsonStep};
use crate::store::json::JsonValue;

pub fn del(tx: &mut Txn, args: Args) -> Result {
    let mut key_path = KeyPath::only(args)?;
    let Some(document) = tx.json(key_path.key)? else {
        tx.reply.count(0);
        return Ok(());
    };
    let matches = outermost(key_path.locate(document)?);
    tx.reply.count(matches.len());
    if key_path.path.segments.is_empty() {
        tx.delete(key_path.key);
        return Ok(());
    }
    let mut writer = DocumentWriter::new(tx, key_path.key, Some(document), &mut key_path.budget);
    remove_all(
        &mut writer,
        matches.into_iter().map(|found| found.path).collect(),
    )
}

/// Removes the values at `paths`. It emits one op for each parent, so that the parent's other
/// children move only once. No path may be empty or lead into another.
pub fn remove_all(writer: &mut DocumentWriter, paths: Vec<Vec<JsonStep>>) -> Result {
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
    let mut key_path = KeyPath::only(args)?;
    let document = tx.json(key_path.key)?.ok_or(NO_DOCUMENT)?;
    let mut matches = outermost(key_path.locate(document)?);
    matches.retain(|found| {
        let number = found.value.as_number().and_then(Number::as_f64);
        found.value.child_count() > 0 || number.is_some_and(|number| number != 0.0)
    });
    tx.reply.count(matches.len());
    let mut writer = DocumentWriter::new(tx, key_path.key, Some(document), &mut key_path.budget);
    for found in matches {
        let cleared = match found.value {
            JsonValue::Array(_) => JsonValue::Array(Default::default()),
            JsonValue::Object(_) => JsonValue::Object(Default::default()),
            _ => JsonValue::Number(0.into()),
        };
        writer.set(
            found.path,
            WriteSite::Existing(found.value),
            &JsonText::of(&cleared),
        )?;
    }
    Ok(())
}
