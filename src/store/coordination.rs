//! Leases, limiters and semaphores. All but a semaphore that has had several holders at once lie
//! in the entry, in the encoding of the log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::apply::ApplyError;
use super::entry::{Entry, Form};
use super::memory::b_tree;
use super::value::{Large, Value, in_batches};
use crate::record::{CoordinationValue, SemaphoreEdit, SemaphoreHolder, codec};

/// The first bytes of a string that is an `IDEM` record.
pub const IDEM_MAGIC: &[u8] = b"RUVIDEM\x01";

/// Whether eviction must leave the key alone. Forgetting a lease, a semaphore, a `ONCE` key, a
/// limiter or an `IDEM` record would admit a caller whom it is there to keep out.
#[inline]
pub(super) fn is_protected(entry: &Entry) -> bool {
    match entry.form() {
        Form::String => entry.payload().starts_with(IDEM_MAGIC),
        Form::Guard => true,
        Form::Large => matches!(entry.large(), Some(Large::Semaphore(_))),
        _ => false,
    }
}

#[derive(Serialize, Deserialize)]
enum Packed {
    Guard(CoordinationValue),
    OnlyHolder(SemaphoreHolder),
}

#[derive(Default)]
pub struct Holders {
    deadlines: BTreeMap<u64, u64>,
    by_deadline: BTreeSet<(u64, u64)>,
}

/// It shows the holders that have lapsed too.
#[derive(Clone, Copy)]
pub enum Semaphore<'a> {
    One(SemaphoreHolder),
    Many(&'a Holders),
}

/// A token, and the deadline that it had.
pub(super) type Undo = (u64, Option<u64>);

impl Packed {
    fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        let mut bytes = [0; 32];
        let len = codec::encode_short(self, &mut bytes);
        take(&bytes[..len])
    }
}

pub(super) fn view(payload: &[u8]) -> Value<'_> {
    match codec::decode(payload).expect("it was encoded here") {
        Packed::Guard(guard) => Value::Guard(guard),
        Packed::OnlyHolder(holder) => Value::Semaphore(Semaphore::One(holder)),
    }
}

pub(super) fn entry(key: &[u8], guard: CoordinationValue, deadline: Option<u64>) -> Entry {
    Packed::Guard(guard).with_bytes(|bytes| Entry::new(key, Form::Guard, bytes, deadline))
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

    /// The earliest deadline first.
    pub fn holders(self) -> impl DoubleEndedIterator<Item = SemaphoreHolder> + 'a {
        let (one, many) = match self {
            Self::One(holder) => (Some(holder), Default::default()),
            Self::Many(holders) => (None, holders.by_deadline.iter()),
        };
        one.into_iter()
            .chain(many.map(|&(deadline, token)| SemaphoreHolder { token, deadline }))
    }

    pub(super) fn describe(self, mut emit: impl FnMut(SemaphoreEdit)) {
        in_batches(
            self.holders(),
            |_| 2,
            |holders| emit(SemaphoreEdit::Hold(holders)),
        );
    }
}

impl Holders {
    pub(super) fn memory_bytes(&self) -> usize {
        2 * b_tree::<(u64, u64)>(self.deadlines.len())
    }

    fn put(&mut self, token: u64, deadline: Option<u64>) -> Option<u64> {
        let old = match deadline {
            Some(deadline) => self.deadlines.insert(token, deadline),
            None => self.deadlines.remove(&token),
        };
        if let Some(old) = old {
            self.by_deadline.remove(&(old, token));
        }
        self.by_deadline
            .extend(deadline.map(|deadline| (deadline, token)));
        old
    }
}

pub(super) fn apply(
    entry: &mut Entry,
    edit: &SemaphoreEdit,
    mut undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    let is_new = entry.form() == Form::Guard && entry.payload().is_empty();
    if !is_new && !matches!(entry.value(), Value::Semaphore(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut change = |token, deadline| {
        let old = put(entry, token, deadline);
        undo.iter_mut().for_each(|steps| steps.push((token, old)));
    };
    match edit {
        // A holder's deadline can become the key's.
        SemaphoreEdit::Hold(holders)
            if holders
                .iter()
                .any(|holder| holder.deadline > i64::MAX as u64) =>
        {
            return Err(ApplyError::OutOfRange);
        }
        SemaphoreEdit::Hold(holders) => holders
            .iter()
            .for_each(|holder| change(holder.token, Some(holder.deadline))),
        SemaphoreEdit::Remove(tokens) => tokens.iter().for_each(|token| change(*token, None)),
    }
    Ok(())
}

pub(super) fn revert(entry: &mut Entry, (token, deadline): Undo) {
    put(entry, token, deadline);
}

/// Gives the token's previous deadline. Without holders the payload is empty.
fn put(entry: &mut Entry, token: u64, deadline: Option<u64>) -> Option<u64> {
    if let Some(Large::Semaphore(holders)) = entry.large_mut() {
        return holders.put(token, deadline);
    }
    let only = match codec::decode(entry.payload()) {
        Ok(Packed::OnlyHolder(holder)) => Some(holder),
        _ => None,
    };
    if let Some(other) = only.filter(|only| only.token != token) {
        let mut holders = Holders::default();
        holders.put(other.token, Some(other.deadline));
        holders.put(token, deadline);
        entry.set_large(Large::Semaphore(holders));
        return None;
    }
    let whole = 0..entry.payload().len();
    match deadline {
        Some(deadline) => Packed::OnlyHolder(SemaphoreHolder { token, deadline })
            .with_bytes(|bytes| entry.splice(whole, &[bytes])),
        None => entry.splice(whole, &[]),
    }
    only.map(|only| only.deadline)
}
