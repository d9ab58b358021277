//! These functions apply edits to a JSON document, and undo them.

use super::document::Document;
use super::patch::Patch;
use super::size::JsonSize;
use super::text::{DEPTH_MAX, depth, parse};
use super::value::JsonValue;
use crate::record::{JsonEdit, JsonStep};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};
use crate::store::limits::STRING_BYTES_MAX;

/// An undo step is the patch that reverses an edit, and the path at which to apply it.
pub(in crate::store) struct JsonUndo {
    path: Vec<OwnedStep>,
    patch: Patch,
}

enum OwnedStep {
    Member(Box<str>),
    Index(u64),
}

/// Returns a `null` document, to which an edit of a missing key is applied. Only setting the root
/// fits it.
pub(in crate::store) fn empty(key: &[u8]) -> Entry {
    let mut entry = Entry::new(key, Encoding::String, b"", None);
    entry.set_large(Large::Json(Document::new(JsonValue::Null)));
    entry
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &JsonEdit,
    undo: Option<&mut Vec<JsonUndo>>,
) -> Result<(), ApplyError> {
    let Some(Large::Json(document)) = entry.large_mut() else {
        return Err(ApplyError::WrongType);
    };
    let (path, patch) = document.edit(edit)?;
    if let Some(steps) = undo {
        let path = path.iter().map(|step| match *step {
            JsonStep::Member(name) => OwnedStep::Member(name.into()),
            JsonStep::Index(index) => OwnedStep::Index(index),
        });
        let path = path.collect();
        steps.push(JsonUndo { path, patch });
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, JsonUndo { path, patch }: JsonUndo) {
    let Some(Large::Json(document)) = entry.large_mut() else {
        unreachable!("the step came from a document");
    };
    let path = Vec::from_iter(path.iter().map(|step| match step {
        OwnedStep::Member(name) => JsonStep::Member(name),
        OwnedStep::Index(index) => JsonStep::Index(*index),
    }));
    document.patch(&path, patch).expect("an inverse fits");
}

impl Document {
    /// Applies a handler's own edit to the handler's private copy of a document. Stored data cannot
    /// be changed this way, since handlers only get shared references to it.
    pub fn follow(&mut self, edit: &JsonEdit) {
        self.edit(edit).expect("a handler's op fits");
    }

    /// Applies an edit. Returns the patch that undoes it, with the path at which that patch
    /// applies.
    fn edit<'e>(&mut self, edit: &'e JsonEdit) -> Result<(&'e [JsonStep<'e>], Patch), ApplyError> {
        let (path, patch) = self.plan(edit)?;
        let inverse = self.patch(path, patch)?;
        if self.size.text > STRING_BYTES_MAX {
            self.patch(path, inverse)?;
            return Err(ApplyError::OutOfRange);
        }
        Ok((path, inverse))
    }

    /// Translates an edit into a patch, and the path at which to apply it.
    fn plan<'e>(&mut self, edit: &'e JsonEdit) -> Result<(&'e [JsonStep<'e>], Patch), ApplyError> {
        let path = edit.path();
        let patch = match *edit {
            JsonEdit::Set { value, .. } => {
                let value = read(value, path)?;
                if let [parent @ .., JsonStep::Member(name)] = path
                    && let JsonValue::Object(members) = find(&mut self.root, parent)?
                    && !members.contains(name)
                {
                    return Ok((parent, Patch::AddMember(((*name).into(), value))));
                }
                Patch::Replace(value)
            }
            JsonEdit::Remove { ref children, .. } => {
                let mut names = Vec::new();
                let mut indexes = Vec::new();
                for child in children {
                    match *child {
                        JsonStep::Member(name) => names.push(name.into()),
                        JsonStep::Index(index) => indexes.push(position(index)),
                    }
                }
                match (names.is_empty(), indexes.is_empty()) {
                    (true, _) => Patch::TakeItems(indexes),
                    (_, true) => Patch::TakeMembers(names),
                    _ => return Err(ApplyError::WrongType),
                }
            }
            JsonEdit::Insert { index, items, .. } => match read(items, path)? {
                JsonValue::Array(items) if !items.is_empty() => {
                    Patch::Splice(position(index)..position(index), items.into())
                }
                _ => return Err(ApplyError::WrongType),
            },
            JsonEdit::Cut { start, end, .. } => {
                Patch::Splice(position(start)..position(end), Vec::new())
            }
            JsonEdit::Append { suffix, .. } => {
                match (find(&mut self.root, path)?, read(suffix, path)?) {
                    (JsonValue::String(old), JsonValue::String(suffix)) => {
                        Patch::Tail(old.len(), suffix)
                    }
                    _ => return Err(ApplyError::WrongType),
                }
            }
        };
        Ok((path, patch))
    }

    /// Applies a patch at `path`, updates the size, and returns the inverse patch.
    fn patch(&mut self, path: &[JsonStep], patch: Patch) -> Result<Patch, ApplyError> {
        let target = find(&mut self.root, path)?;
        let old_shell = JsonSize::shell(target);
        let added = patch.size();
        let inverse = patch.apply(target)?;
        self.size = self.size + JsonSize::shell(target) + added - old_shell - inverse.size();
        Ok(inverse)
    }
}

fn position(index: u64) -> usize {
    index.try_into().unwrap_or(usize::MAX)
}

/// Parses a value that is to stand at `path`.
fn read(text: &[u8], path: &[JsonStep]) -> Result<JsonValue, ApplyError> {
    let value = parse(text).ok();
    let fitting = value.filter(|value| path.len() + depth(value) <= DEPTH_MAX);
    fitting.ok_or(ApplyError::OutOfRange)
}

fn find<'v>(root: &'v mut JsonValue, path: &[JsonStep]) -> Result<&'v mut JsonValue, ApplyError> {
    let found = path.iter().copied().try_fold(root, JsonValue::child_mut);
    found.ok_or(ApplyError::Missing)
}
