//! What `SORT` replies or stores: for each element, what each `GET` finds.
//!
//! Patterns multiply the elements, so the values are measured before any is copied.

use std::cell::RefCell;

use super::Pattern;
use crate::commands::{CommandError, Result, Txn};
use crate::record::{End, ListEdit, RECORD_BYTES_MAX};
use crate::store::in_batches;

pub struct Output<'k, 'a> {
    pub elements: Vec<&'k [u8]>,
    pub gets: Vec<Pattern<'a>>,
}

impl<'k, 'a> Output<'k, 'a> {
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
        // Looking up and emitting take turns.
        let (tx, mut key, end) = (RefCell::new(tx), Vec::new(), End::Tail);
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

    fn cells(&self) -> impl Iterator<Item = (&'k [u8], Pattern<'a>)> {
        (self.elements.iter()).flat_map(|element| self.gets.iter().map(|get| (*element, *get)))
    }

    /// Adds up the values, each with the least framing that it can have, for as long as there is
    /// room. The exact limit is left to the shard.
    fn fits(
        &self,
        tx: &mut Txn<'k>,
        framing_bytes: usize,
        has_room: impl Fn(&mut Txn, usize) -> bool,
    ) -> bool {
        let (mut bytes, mut key) = (self.len() * framing_bytes, Vec::new());
        let counted = (tx.draft.hits, tx.draft.misses);
        let fits = self.cells().all(|(element, get)| {
            bytes += get.lookup(tx, element, &mut key).map_or(0, <[u8]>::len);
            has_room(tx, bytes)
        });
        // These lookups are counted when they are repeated.
        (tx.draft.hits, tx.draft.misses) = counted;
        fits
    }
}
