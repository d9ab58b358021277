//! A backup keeps every branch of a history, such as the data before and after a restore. These
//! functions find the chain that a source continues, and keep the branch that was last in use at
//! the end of the catalog, where a restore looks by default.

use ruvio::log::{Segment, StoredShard, unless_damaged};

use super::retention::RetentionWindow;
use super::source::SourceChain;
use crate::error::Result;
use crate::history::{Catalog, LogChain, Time};

/// The server's clock may be a little ahead of the tool's.
const CLOCK_SKEW_MICROS_MAX: u64 = 60_000_000;

/// A placement says where the records of a source belong in a backup.
pub enum Placement {
    /// They continue the chain with this index.
    Extend(usize),
    /// They need a new chain, for this reason.
    NewChain(&'static str),
    /// The backup has them all, or would drop them at once.
    Unneeded,
}

pub fn place(
    source: &SourceChain,
    catalog: &Catalog,
    window: Option<RetentionWindow>,
) -> Result<Placement> {
    let Some(newest) = catalog.chains.last() else {
        return Ok(Placement::NewChain("it is the first"));
    };
    let mut cause = if source.generation() > newest.manifest.generation() {
        "a new generation has begun"
    } else {
        "the source is on another branch"
    };
    let chains = || catalog.chains.iter().enumerate().rev();
    let is_same = |chain: &LogChain| chain.manifest.generation() == source.generation();
    let same = chains().filter(|(_, chain)| is_same(chain));
    let earlier = chains().filter(|(_, chain)| !is_same(chain) && is_continued_by(chain, source));
    for (index, chain) in same.chain(earlier) {
        // A copy of a backup is whole only with its oldest records, unless `--keep` drops those.
        let starts = || {
            (0..)
                .zip(&chain.manifest.shards)
                .map(|(shard, files)| (shard, files.retained_after))
        };
        let lacks_start = match window {
            _ if !source.history.is_backup => false,
            Some(_) => starts().any(|(shard, start)| start > source.limits[shard]),
            None => starts().any(|(shard, start)| start > source.log(shard).files.retained_after),
        };
        if !lacks_start && reaches_back(source, chain)? {
            return Ok(Placement::Extend(index));
        }
        cause = "the source no longer has the log in between";
    }
    // A generation that is later than all chains, or that has taken over from them, is worth a chain
    // even without records.
    let has_taken_over = source.history.is_served
        && source.generation() != newest.manifest.generation()
        && source.chain.seen_until_micros > last_activity(newest, source.history.now);
    if has_taken_over
        || !source.history.is_backup
            && chains().all(|(_, it)| it.manifest.generation() < source.generation())
    {
        return Ok(Placement::NewChain(cause));
    }
    let Some(offered) = offered_chain(source)? else {
        return Ok(Placement::NewChain(cause));
    };
    let is_outdated = window.is_some_and(|it| !it.needs(&offered, newest))
        && !is_later(&offered, newest, source.history.now);
    let is_held = catalog.chains.iter().any(|chain| chain.contains(&offered));
    Ok(if is_outdated || is_held {
        Placement::Unneeded
    } else {
        Placement::NewChain(cause)
    })
}

/// Returns the source's chain with its ends, or `None` if damage hides them.
fn offered_chain(source: &SourceChain) -> Result<Option<LogChain>> {
    if source.history.is_backup {
        return Ok(Some(source.chain.clone()));
    }
    let ends = source
        .history
        .shards()
        .map(|shard| source.history.end(source.chain, shard));
    let ends = unless_damaged(ends.collect())?;
    Ok(ends.map(|ends| LogChain::new(source.chain.manifest.clone(), ends)))
}

/// Returns whether the source has only added generations after all records of `chain`, as a
/// failover does.
fn is_continued_by(chain: &LogChain, source: &SourceChain) -> bool {
    let theirs = &source.chain.manifest;
    let mut forks = source
        .history
        .shards()
        .map(|shard| (shard, chain.manifest.shared_with(theirs, shard)));
    // A restored directory starts at its fork, with a snapshot that its parent's log does not lead to.
    let is_restored = forks.clone().all(|(shard, fork)| {
        let mut bases = theirs.shards[shard].bases();
        bases
            .next()
            .flatten()
            .is_some_and(|base| Some(base.position.point.sequence) >= fork)
    });
    chain.manifest.lineage().is_prefix_of(&theirs.lineage())
        && !is_restored
        && forks.all(|(shard, fork)| fork >= Some(chain.ends[shard].point.sequence))
}

/// Returns whether the source still has all records after the ends of `chain`.
fn reaches_back(source: &SourceChain, chain: &LogChain) -> Result<bool> {
    for (shard, end) in chain.ends.iter().enumerate() {
        if !has_records_after(source.log(shard), end.point.sequence)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns whether `log` has all records after `last`. The first segment usually starts before the
/// oldest snapshot, so its header is read too.
fn has_records_after(log: StoredShard, last: u64) -> Result<bool> {
    let (true, Some(first)) = (last < log.files.retained_after, log.files.segments.first()) else {
        return Ok(last >= log.files.retained_after);
    };
    let previous = Segment::open(log, *first).and_then(|mut segment| segment.previous());
    Ok(unless_damaged(previous)?.is_some_and(|link| link.seal.last.sequence <= last))
}

/// Returns whether `chain` was written later than `other`. Times after `now` come from a clock that
/// was ahead, and do not count.
fn is_later(chain: &LogChain, other: &LogChain, now: Time) -> bool {
    if chain.manifest.generation() == other.manifest.generation() {
        return chain.reaches(&other.ends);
    }
    let took_over = |later: &LogChain, earlier| {
        (last_activity(earlier, now) + 1..=now.0 + CLOCK_SKEW_MICROS_MAX)
            .contains(&later.last_use_micros())
    };
    if took_over(chain, other) || took_over(other, chain) {
        return took_over(chain, other);
    }
    // A branch that goes on from the very end of another is later, whatever the clocks have said.
    let continues = |child: &LogChain, parent: &LogChain| {
        let mut ends = parent.ends.iter().enumerate();
        ends.all(|(shard, end)| {
            child.manifest.kept_of(parent.manifest.generation(), shard) >= Some(end.point.sequence)
        })
    };
    if continues(chain, other) || continues(other, chain) {
        return continues(chain, other);
    }
    last_activity(chain, now) >= last_activity(other, now)
}

/// Returns when a branch was last created, written to, or found in use.
fn last_activity(chain: &LogChain, now: Time) -> u64 {
    let times = chain.ends.iter().map(|end| end.time_micros);
    let times = times.chain([chain.generation_start().0, chain.last_use_micros()]);
    let plausible = times.filter(|time| *time <= now.0 + CLOCK_SKEW_MICROS_MAX);
    plausible.max().unwrap_or(0)
}

/// Notes in the chain at `index` when its source is known to have been in use.
pub fn note_use(catalog: &mut Catalog, index: usize, source: &SourceChain) {
    let (now, time) = (source.history.now, source.chain.seen_until_micros);
    let own = &catalog.chains[index];
    let is_unbroken = catalog.chains.iter().all(|other| {
        other.manifest.generation() == own.manifest.generation()
            || last_activity(other, now) <= own.last_use_micros()
    });
    let periods = &mut catalog.chains[index].in_use;
    for theirs in &source.chain.in_use {
        match periods.iter_mut().find(|ours| ours.start == theirs.start) {
            Some(ours) => ours.end = ours.end.max(theirs.end),
            None => periods.push(theirs.clone()),
        }
    }
    periods.sort_by_key(|period| period.end);
    // These times came from a clock that was ahead.
    periods.retain(|period| period.end <= now.0 + CLOCK_SKEW_MICROS_MAX);
    match periods.last_mut() {
        _ if !source.history.is_served || time == 0 => {}
        Some(last) if is_unbroken || time <= last.end => last.end = last.end.max(time),
        _ => periods.push(time..time),
    }
}

/// Makes the chain at `index` the last one if it was written later than that. Its branch has been in
/// use again `since` that time. Returns its index.
pub fn promote_if_later(catalog: &mut Catalog, index: usize, since: Time, now: Time) -> usize {
    let last = catalog.chains.len() - 1;
    if index == last || !is_later(&catalog.chains[index], &catalog.chains[last], now) {
        return index;
    }
    let chain = catalog.chains.remove(index);
    // A directory that has been replaced may have been backed up, idle, ever since.
    for other in &mut catalog.chains {
        if other.manifest.generation() != chain.manifest.generation() {
            other.seen_until_micros = other
                .seen_until_micros
                .min(since.0.max(other.last_use_micros()));
        }
    }
    catalog.chains.push(chain);
    last
}
