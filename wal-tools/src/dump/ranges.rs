//! A dump goes through a range of records in each of one or more log chains.

use super::options::DumpOptions;
use crate::error::{Error, Result};
use crate::history::{LogChain, RecoveryTarget, StoredHistory};

/// A range holds the records of `chain` after `after`, through `last`.
pub struct ChainRange<'a> {
    pub chain: &'a LogChain,
    pub after: u64,
    pub last: u64,
}

/// Returns the ranges that a dump of one shard goes through. Chains can overlap, leave gaps, and
/// hold records that a restore discarded. A search is shown all records, each once. A replay needs
/// a single timeline with no gap.
pub fn chain_ranges<'a>(
    history: &'a StoredHistory,
    shard: usize,
    options: &DumpOptions,
) -> Result<Vec<ChainRange<'a>>> {
    let DumpOptions { from, to, .. } = *options;
    let must_be_unbroken = from.is_some() || options.for_replay;
    let is_one_timeline = must_be_unbroken || to.is_some();
    if let Some(from) = from {
        history.locate(RecoveryTarget::To(from))?;
    }
    let is_on_timeline = |chain: &LogChain| {
        let reaches_back = |to: &_| chain.manifest.shards[shard].retained_after <= *to;
        from.iter()
            .chain(&to)
            .all(|cursor| history.is_on_timeline(chain, *cursor))
            && to.is_none_or(|to| reaches_back(&to.sequence))
    };
    let newest = history.chains().iter().rposition(is_on_timeline);
    let (newest, older) = history.chains()[..newest.map_or(0, |newest| newest + 1)]
        .split_last()
        .ok_or_else(|| {
            history.not_covered(to.map_or(RecoveryTarget::Latest, RecoveryTarget::To))
        })?;

    let shared =
        |a: &LogChain, b: &LogChain| a.manifest.shared_with(&b.manifest, shard).unwrap_or(0);
    let older = older.iter().map(|chain| {
        let end = chain.ends[shard].point.sequence;
        let last = if is_one_timeline {
            end.min(shared(chain, newest))
        } else {
            end
        };
        (chain, last)
    });
    let mut ranges = Vec::<ChainRange>::new();
    for (chain, last) in older.chain([(newest, u64::MAX)]) {
        let oldest = chain.manifest.shards[shard].retained_after;
        let after = match ranges.last() {
            Some(earlier) => earlier.last.min(shared(earlier.chain, chain)),
            None => from.map_or(oldest, |from| from.sequence),
        };
        if last <= after.max(oldest) {
            continue;
        }
        let end = ranges.last().map_or(after, |earlier| earlier.last);
        if after != end || after < oldest {
            let end = ranges
                .last()
                .map_or(chain, |earlier| earlier.chain)
                .cursor(shard, end);
            let next = chain.cursor(shard, after.max(oldest));
            let notice = format!("breaks off after {end}, and goes on after {next}");
            if must_be_unbroken {
                return Err(Error::refusing(history.root(), notice));
            }
            tracing::warn!("the log {notice}");
        }
        ranges.push(ChainRange { chain, after, last });
    }
    Ok(ranges)
}
