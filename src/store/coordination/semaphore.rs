//! A semaphore is a set of holders, each with a token and a deadline.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::{SemaphoreEdit, SemaphoreHolder};
use crate::store::batches::in_batches;
use crate::store::memory::b_tree;

/// This is the large layout of a semaphore, which finds holders by token and by deadline.
#[derive(Default)]
pub struct SemaphoreHolders {
    /// The deadline of each token.
    deadlines: BTreeMap<u64, u64>,
    /// Each holder's deadline and token, in the order of the deadlines.
    by_deadline: BTreeSet<(u64, u64)>,
}

/// A semaphore is a read-only view of either layout. It includes holders whose deadline has passed.
#[derive(Clone, Copy)]
pub enum Semaphore<'a> {
    One(SemaphoreHolder),
    Many(&'a SemaphoreHolders),
}

impl<'a> Semaphore<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(holders) => holders.deadlines.len(),
        }
    }

    pub fn deadline_of(self, token: u64) -> Option<u64> {
        match self {
            Self::One(holder) => (holder.token == token).then_some(holder.deadline),
            Self::Many(holders) => holders.deadlines.get(&token).copied(),
        }
    }

    /// Returns the holders, the one with the earliest deadline first.
    pub fn holders(self) -> impl DoubleEndedIterator<Item = SemaphoreHolder> + 'a {
        let (one, many) = match self {
            Self::One(holder) => (Some(holder), Default::default()),
            Self::Many(holders) => (None, holders.by_deadline.iter()),
        };
        one.into_iter()
            .chain(many.map(|&(deadline, token)| SemaphoreHolder { token, deadline }))
    }

    pub(in crate::store) fn describe(self, mut emit: impl FnMut(SemaphoreEdit)) {
        in_batches(
            self.holders(),
            |_| 2,
            |holders| emit(SemaphoreEdit::Hold(holders)),
        );
    }
}

impl SemaphoreHolders {
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        2 * b_tree::<(u64, u64)>(self.deadlines.len())
    }

    /// Sets the token's deadline, or removes the token if `deadline` is `None`. Returns its
    /// previous deadline.
    pub(super) fn put(&mut self, token: u64, deadline: Option<u64>) -> Option<u64> {
        let old = match deadline {
            Some(deadline) => self.deadlines.insert(token, deadline),
            None => self.deadlines.remove(&token),
        };
        if let Some(old) = old {
            self.by_deadline.remove(&(old, token));
        }
        if let Some(deadline) = deadline {
            self.by_deadline.insert((deadline, token));
        }
        old
    }
}
