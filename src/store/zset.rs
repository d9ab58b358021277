//! The interface that the rest of the store expects of this type.

use super::apply::Misfit;
use super::entry::Entry;
use crate::record::ZsetEdit;

pub(super) enum LargeZset {}

#[derive(Clone, Copy)]
pub struct Zset<'a>(&'a [u8]);

impl<'a> Zset<'a> {
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(payload)
    }

    pub(super) fn large(large: &'a LargeZset) -> Self {
        match *large {}
    }

    pub fn len(self) -> usize {
        0
    }

    pub(super) fn describe(self, _emit: impl FnMut(ZsetEdit<'a>)) {}
}

pub(super) enum Undo {}

pub(super) fn apply(_: &mut Entry, _: &ZsetEdit, _: Option<&mut Vec<Undo>>) -> Result<(), Misfit> {
    Err(Misfit::WrongType)
}

pub(super) fn revert(_: &mut Entry, undo: Undo) {
    match undo {}
}
