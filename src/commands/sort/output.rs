//! `SORT` replies with, or stores, what each `GET` pattern finds for each element.
//!
//! Patterns multiply the elements, so the values are measured before any is copied.

use std::cell::RefCell;

use super::pattern::SortPattern;
use crate::commands::{CommandError, Result, Txn};
use crate::record::{End, ListEdit, RECORD_BYTES_MAX};
use crate::store::in_batches;

/// The sorted elements, and the `GET` patterns to apply to each element.
pub struct SortOutput<'k, 'a> {
    pub elements: Vec<&'k [u8]>,
    pub gets: Vec<SortPattern<'a>>,
}

impl<'k, 'a> SortOutput<'k, 'a> {
    pub fn reply(&self, tx: &mut Txn<'k>) {
        // The shard turns a reply without room into an error.
        if self.fits(tx, b"_\r\n".len(), |tx, bytes| tx.reply.has_room(bytes)) {
            tx.reply.array(self.len());
            let mut key = Vec::new();
            for (element, get) in self.cells() {
                let value = get.lookup(tx, element, &mut key);
                tx.reply.bulk_or_null(value);
            }
        }
    }

    pub fn store(&self, tx: &mut Txn<'k>, target: &[u8]) -> Result {
        if !self.fits(tx, 1, |_, bytes| bytes <= RECORD_BYTES_MAX) {
            let text = "ERR the write would be larger than 1 GiB";
            return Err(CommandError::fixed(text));
        }
        tx.reply.count(self.len());
        tx.delete(target);
        // The lookups and the emitting closure both need `tx`, but never at the same time.
        let tx = RefCell::new(tx);
        let mut key = Vec::new();
        let end = End::Tail;
        let values = self.cells().map(|(element, get)| {
            let value = get.lookup(&mut tx.borrow_mut(), element, &mut key);
            value.unwrap_or_default()
        });
        let push = |items| tx.borrow_mut().emit(target, ListEdit::Push { end, items });
        in_batches(values, |value| value.len(), push);
        Ok(())
    }

    fn len(&self) -> usize {
        self.elements.len() * self.gets.len()
    }

    fn cells(&self) -> impl Iterator<Item = (&'k [u8], SortPattern<'a>)> {
        self.elements
            .iter()
            .flat_map(|element| self.gets.iter().map(|get| (*element, *get)))
    }

    /// Returns whether `has_room` accepts the total size of the values, each counted with its
    /// smallest possible framing. The shard enforces the exact limit.
    fn fits(
        &self,
        tx: &mut Txn<'k>,
        framing_bytes: usize,
        has_room: impl Fn(&mut Txn, usize) -> bool,
    ) -> bool {
        let mut bytes = self.len() * framing_bytes;
        let mut key = Vec::new();
        let hits_before = tx.pending.hits;
        let misses_before = tx.pending.misses;
        let fits = self.cells().all(|(element, get)| {
            bytes += get.lookup(tx, element, &mut key).map_or(0, <[u8]>::len);
            has_room(tx, bytes)
        });
        // The caller repeats these lookups, and they must count as hits or misses only once.
        tx.pending.hits = hits_before;
        tx.pending.misses = misses_before;
        fits
    }
}
