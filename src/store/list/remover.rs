//! An `ItemRemover` carries out `LREM` on one run of items after the other.

use super::chunk::ListChunk;
use super::run::{FramedItem, ItemRun, opposite};
use crate::record::End;

/// The remover drops occurrences of `item`, starting at the end `from`.
pub struct ItemRemover<'a> {
    pub from: End,
    pub item: &'a [u8],
    /// The number of occurrences that are still to be removed.
    pub wanted: u64,
    /// The number of items that have been looked at.
    pub seen: usize,
    /// If present, this collects how far from `from` each removed item was.
    pub distances: Option<Vec<usize>>,
}

impl ItemRemover<'_> {
    /// Returns what is left of the next run, or `None` if the run loses nothing.
    pub fn filter(&mut self, run: ItemRun) -> Option<ListChunk> {
        let mut rest = run;
        let mut kept = None;
        while let Some(item) = rest.pop(self.from) {
            if self.wanted > 0 && item == self.item {
                self.wanted -= 1;
                if let Some(distances) = &mut self.distances {
                    distances.push(self.seen);
                }
                // Copying starts only at the first occurrence, since most runs have none.
                kept.get_or_insert_with(|| self.copy_start(run, run.len - rest.len - 1));
            } else if let Some(kept) = &mut kept {
                self.keep(kept, item);
            }
            self.seen += 1;
        }
        kept.as_mut()?.trim();
        kept
    }

    fn copy_start(&self, mut run: ItemRun, count: usize) -> ListChunk {
        let room = run.bytes.len() - FramedItem::new(self.item).size();
        let mut kept = ListChunk::with_room(opposite(self.from), room);
        for item in std::iter::from_fn(|| run.pop(self.from)).take(count) {
            self.keep(&mut kept, item);
        }
        kept
    }

    fn keep(&self, kept: &mut ListChunk, item: &[u8]) {
        let fits = kept.try_push(opposite(self.from), &FramedItem::new(item));
        assert!(fits, "there is room for all but one occurrence");
    }
}
