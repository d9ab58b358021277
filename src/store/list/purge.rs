//! The removal of an item's occurrences, one run after the other.

use super::chunk::Chunk;
use super::opposite;
use super::run::{Framed, Run};
use crate::record::End;

pub struct Purge<'a> {
    pub from: End,
    pub item: &'a [u8],
    /// How many occurrences are still to go.
    pub wanted: u64,
    /// How many items have been looked at.
    pub seen: usize,
    /// If given, collects how far from `from` each removed item was.
    pub distances: Option<Vec<usize>>,
}

impl Purge<'_> {
    /// What is left of the next run, or `None` if it loses nothing.
    pub fn filter(&mut self, run: Run) -> Option<Chunk> {
        let mut rest = run;
        let mut kept = None;
        while let Some(item) = rest.pop(self.from) {
            if self.wanted > 0 && item == self.item {
                self.wanted -= 1;
                if let Some(distances) = &mut self.distances {
                    distances.push(self.seen);
                }
                // Copying starts only now, since most runs have no occurrence.
                kept.get_or_insert_with(|| self.copy_start(run, run.len - rest.len - 1));
            } else if let Some(kept) = &mut kept {
                self.keep(kept, item);
            }
            self.seen += 1;
        }
        kept.as_mut()?.trim();
        kept
    }

    fn copy_start(&self, mut run: Run, count: usize) -> Chunk {
        let room = run.bytes.len() - Framed::new(self.item).size();
        let mut kept = Chunk::with_room(opposite(self.from), room);
        for item in std::iter::from_fn(|| run.pop(self.from)).take(count) {
            self.keep(&mut kept, item);
        }
        kept
    }

    fn keep(&self, kept: &mut Chunk, item: &[u8]) {
        let fits = kept.try_push(opposite(self.from), &Framed::new(item));
        assert!(fits, "there is room for all but one occurrence");
    }
}
