//! Reports name the records that are lost or unreadable as ranges of cursors.

use std::fmt;

use ruvio::record::Cursor;
use serde::Serialize;

use crate::history::{Catalog, LogChain};
use crate::salvage::MissingRecords;

/// A range of one shard's records includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RecordRange {
    pub first: Cursor,
    /// This is `None` if no file shows where the records end, or whether there are any.
    pub last: Option<Cursor>,
}

impl RecordRange {
    /// Returns the records that a backup never got, although its source once had them.
    pub(crate) fn gaps_in(catalog: &Catalog) -> Vec<Self> {
        let mut all = Vec::new();
        for chain in &catalog.chains {
            for &(shard, held) in &chain.gaps {
                // A chain that was copied from another backup may have closed the gap since.
                let held = chain
                    .held_before(&catalog.chains, shard)
                    .map_or(held, |it| it.max(held));
                let last = chain.manifest.shards[shard].retained_after;
                let records = MissingRecords {
                    first: held + 1,
                    last: Some(last),
                };
                all.extend((held < last).then(|| Self::of(chain, shard, records)));
            }
            for (shard, end) in chain.ends.iter().enumerate() {
                if chain.lacks_latest(&catalog.chains, shard) {
                    let first = end.point.sequence + 1;
                    all.push(Self::of(chain, shard, MissingRecords { first, last: None }));
                }
            }
        }
        all
    }

    pub(crate) fn of(chain: &LogChain, shard: usize, records: MissingRecords) -> Self {
        Self {
            first: chain.cursor(shard, records.first),
            last: records.last.map(|last| chain.cursor(shard, last)),
        }
    }
}

impl fmt::Display for RecordRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let first = self.first;
        match self.last {
            Some(last) if last == first => write!(out, "record {first}"),
            Some(last) => {
                let count = last.sequence - first.sequence + 1;
                write!(out, "the {count} records from {first} to {last}")
            }
            None => write!(out, "the records from {first} on, if there were any"),
        }
    }
}
