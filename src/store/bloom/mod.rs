//! Bloom filters.

use super::apply::Misfit;
use super::entry::Entry;
use crate::record::BloomEdit;

pub struct Filter;

pub(super) enum Undo {}

impl Filter {
    /// Its heap memory, in constant time.
    pub(super) fn memory_bytes(&self) -> usize {
        todo!()
    }

    pub fn layer_count(&self) -> usize {
        todo!()
    }

    /// Gives the edits that rebuild it in a missing key.
    pub(super) fn describe(&self, emit: impl FnMut(BloomEdit)) {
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
    edit: &BloomEdit,
    undo: Option<&mut Vec<Undo>>,
) -> Result<(), Misfit> {
    todo!()
}

pub(super) fn revert(entry: &mut Entry, step: Undo) {
    todo!()
}
