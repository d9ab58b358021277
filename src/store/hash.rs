//! The interface that the rest of the store expects of this type.

use super::apply::Misfit;
use super::entry::Entry;
use crate::record::HashEdit;

pub(super) enum LargeHash {}

#[derive(Clone, Copy)]
pub struct Hash<'a>(&'a [u8]);

impl<'a> Hash<'a> {
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(payload)
    }

    pub(super) fn large(large: &'a LargeHash) -> Self {
        match *large {}
    }

    pub fn len(self) -> usize {
        0
    }

    pub(super) fn describe(self, _emit: impl FnMut(HashEdit<'a>)) {}
}

pub(super) enum Undo {}

pub(super) fn apply(_: &mut Entry, _: &HashEdit, _: Option<&mut Vec<Undo>>) -> Result<(), Misfit> {
    Err(Misfit::WrongType)
}

pub(super) fn revert(_: &mut Entry, undo: Undo) {
    match undo {}
}

impl Hash<'_> {
    /// The same hash without the fields that have expired by `now`.
    pub(super) fn at(self, _now: u64) -> Self {
        self
    }
}

impl LargeHash {
    /// The earliest field deadline, or `u64::MAX`.
    pub(super) fn next_deadline(&self) -> u64 {
        match *self {}
    }

    /// The earliest field deadline that is later than `now`, or `u64::MAX`.
    pub(super) fn next_deadline_after(&self, _now: u64) -> u64 {
        match *self {}
    }

    /// Whether every field has expired by `now`.
    pub(super) fn is_expired(&self, _now: u64) -> bool {
        match *self {}
    }

    /// The fields that have expired by `now`, earliest first.
    pub(super) fn due_fields(&self, _now: u64) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }
}
