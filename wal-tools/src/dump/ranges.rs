//! A dump goes through a range of records in each of one or more log chains.

use ruvio::record::Cursor;

use super::options::DumpOptions;
use crate::error::Result;
use crate::history::{LogChain, RecoveryTarget, StoredHistory, position_after};

/// A range holds the records of `chain` after `after`, through `last`.
pub struct ChainRange<'a> {
    pub chain: &'a LogChain,
    pub after: u64,
    pub last: u64,
}

/// Returns the chains that a dump of one shard may go through, each with its last record that may be
/// shown. Chains can overlap, leave gaps, and hold records that a restore discarded. A search is
/// shown all records, and a replay or a dump with a cursor only those of a single timeline.
pub fn wanted_chains<'a>(
    history: &'a StoredHistory,
    shard: usize,
    options: &DumpOptions,
) -> Result<Vec<(&'a LogChain, u64)>> {
    let DumpOptions { from, to, .. } = *options;
    let is_one_timeline = options.for_replay || from.or(to).is_some();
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
            history.not_covered(
                to.or(from)
                    .map_or(RecoveryTarget::Latest, RecoveryTarget::To),
            )
        })?;

    if let Some(from) = from {
        check_has_reached(history, newest, from)?;
    }
    let older = older.iter().map(|chain| {
        let end = chain.ends[shard].point.sequence;
        let last = if is_one_timeline {
            end.min(shared(chain, newest, shard))
        } else {
            end
        };
        (chain, last)
    });
    Ok(older.chain([(newest, u64::MAX)]).collect())
}

/// Fails if the chain ends before the record `from`. Damage is left for the dump to find.
fn check_has_reached(history: &StoredHistory, chain: &LogChain, from: Cursor) -> Result {
    let log = history.log(chain, from.shard);
    if from.sequence <= log.files.retained_after {
        return Ok(());
    }
    match position_after(log, from.sequence) {
        Ok(None) => Err(history.not_covered(RecoveryTarget::To(from))),
        Err(error) if !error.is_stored_damage() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Returns the last record that two chains can have in common.
pub fn shared(a: &LogChain, b: &LogChain, shard: usize) -> u64 {
    a.manifest.shared_with(&b.manifest, shard).unwrap_or(0)
}

/// Returns the ranges of `chains` that show each record after `from` once.
pub fn chain_ranges<'a>(
    chains: &[(&'a LogChain, u64)],
    shard: usize,
    from: Option<Cursor>,
) -> Vec<ChainRange<'a>> {
    let mut ranges = Vec::<ChainRange>::new();
    for &(chain, last) in chains {
        let oldest = chain.manifest.shards[shard].retained_after;
        let after = match ranges.last() {
            Some(earlier) => earlier.last.min(shared(earlier.chain, chain, shard)),
            None => from.map_or(oldest, |from| from.sequence),
        };
        if last <= after.max(oldest) {
            continue;
        }
        if let Some(earlier) = ranges.last().filter(|earlier| after < earlier.last) {
            let end = earlier.chain.cursor(shard, earlier.last);
            let next = chain.cursor(shard, after.max(oldest));
            tracing::warn!("the log breaks off after {end}, and goes on after {next}");
        }
        ranges.push(ChainRange { chain, after, last });
    }
    ranges
}
