//! JSON documents.

use super::apply::Misfit;
use super::entry::Entry;
use crate::record::JsonEdit;

pub struct Document;

pub(super) enum Undo {}

impl Document {
    /// Its heap memory, in constant time.
    pub(super) fn memory_bytes(&self) -> usize {
        todo!()
    }

    /// Gives the edits that rebuild it in a missing key.
    pub(super) fn describe(&self, emit: impl FnMut(JsonEdit)) {
        todo!()
    }

    /// Gives its facts for the digest, each as a letter and two parts.
    pub(super) fn facts(&self, add: impl FnMut(u8, &[u8], &[u8])) {
        todo!()
    }
}

/// What an edit of a missing key is applied to.
pub(super) fn empty(key: &[u8]) -> Entry {
    todo!()
}

pub(super) fn apply(
    entry: &mut Entry,
    edit: &JsonEdit,
    undo: Option<&mut Vec<Undo>>,
) -> Result<(), Misfit> {
    todo!()
}

pub(super) fn revert(entry: &mut Entry, step: Undo) {
    todo!()
}
