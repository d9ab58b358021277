//! The interface that the rest of the store expects of this type.

use super::apply::Misfit;
use super::entry::Entry;
use crate::record::ListEdit;

pub(super) enum LargeList {}

#[derive(Clone, Copy)]
pub struct List<'a>(&'a [u8]);

impl<'a> List<'a> {
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(payload)
    }

    pub(super) fn large(large: &'a LargeList) -> Self {
        match *large {}
    }

    pub fn len(self) -> usize {
        0
    }

    pub(super) fn describe(self, _emit: impl FnMut(ListEdit<'a>)) {}
}

pub(super) enum Undo {}

pub(super) fn apply(_: &mut Entry, _: &ListEdit, _: Option<&mut Vec<Undo>>) -> Result<(), Misfit> {
    Err(Misfit::WrongType)
}

pub(super) fn revert(_: &mut Entry, undo: Undo) {
    match undo {}
}
