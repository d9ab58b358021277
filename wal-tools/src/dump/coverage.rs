//! These functions compare the range that a dump was asked for with what its source holds, so that
//! an empty output always means that nothing was written.

use super::options::DumpOptions;
use super::ranges::shared;
use super::reader::ShardReader;
use crate::history::{LogChain, RestorableRange, StoredHistory, Time};
use crate::record_range::RecordRange;
use crate::salvage::MissingRecords;

/// Returns what is missing from the asked range before the first of `chains` and between them, in
/// words. A range with no start begins where the source does.
pub fn holes(
    history: &StoredHistory,
    shard: usize,
    chains: &[(&LogChain, u64)],
    options: &DumpOptions,
) -> Vec<String> {
    let DumpOptions { since, until, .. } = *options;
    let mut holes = Vec::new();
    for (index, &(chain, _)) in chains.iter().enumerate() {
        let oldest = chain.manifest.shards[shard].retained_after;
        let start = held_range(chain, shard).from.time;
        let earlier = &chains[..index];
        let held_until = earlier
            .iter()
            .map(|(earlier, _)| held_range(earlier, shard).to.time)
            .max();
        let is_in_time = since.is_none_or(|since| since <= start)
            && held_until
                .zip(until)
                .is_none_or(|(held, until)| held < until);
        if oldest == 0 || !is_in_time {
            continue;
        }
        let held = earlier
            .iter()
            .map(|(earlier, last)| shared(earlier, chain, shard).min(*last));
        let asked_after = options.from.map(|from| from.sequence);
        let whose = of_shard(history, shard);
        match (held.chain(asked_after).max(), held_until) {
            (Some(after), _) if after < oldest => {
                let records = records(chain, shard, after + 1, oldest);
                holes.push(format!("{records}, written up to {start}"));
            }
            // The cursor lies in this chain, so nothing before the chain was asked for.
            _ if asked_after.is_some_and(|after| after >= oldest) => {}
            // No record of the new generation is missing, but the one before it may have gone on.
            (_, Some(held)) if held < start && since.or(until).is_some() => {
                holes.push(format!("the changes{whose} between {held} and {start}"));
            }
            (_, None)
                if since.is_some()
                    || until.is_some_and(|until| until <= start)
                    || options.to.is_some_and(|to| to.sequence <= oldest) =>
            {
                holes.push(format!(
                    "the changes{whose} up to {start}, where the log starts"
                ));
            }
            _ => {}
        }
    }
    holes
}

/// Returns what is missing from the asked range after `chain`, once `reader` has read all of it. A
/// range with no end stops where the source does, unless it starts later than that.
pub fn missing_end(
    history: &StoredHistory,
    chain: &LogChain,
    reader: &ShardReader,
    options: &DumpOptions,
) -> Option<String> {
    let shard = reader.shard;
    let read = reader.tail.sequence();
    match options.to {
        Some(to) if to.sequence <= read => return None,
        Some(to) if options.until.is_none() => {
            return Some(records(chain, shard, read + 1, to.sequence).to_string());
        }
        _ => {}
    }
    let end = held_range(chain, shard).to.time;
    let whose = of_shard(history, shard);
    let is_beyond = |time: Time| time > end;
    (options.until.or(options.since).is_some_and(is_beyond)).then(|| {
        format!("the changes{whose} after {end}, up to which the log is known to be complete")
    })
}

/// Returns the range of a chain without reading its log, which may be damaged.
fn held_range(chain: &LogChain, shard: usize) -> RestorableRange {
    let oldest = chain.manifest.shards[shard].oldest();
    chain.restorable_range(shard, chain.ends.get(shard).copied().unwrap_or(oldest))
}

fn records(chain: &LogChain, shard: usize, first: u64, last: u64) -> RecordRange {
    let last = Some(last);
    RecordRange::of(chain, shard, MissingRecords { first, last })
}

fn of_shard(history: &StoredHistory, shard: usize) -> String {
    match history.shards().len() {
        1 => String::new(),
        _ => format!(" of shard {shard}"),
    }
}
