//! These functions find the position of a record, reading as little of the log as they can.

use ruvio::log::{self, Position, ReadEnd, ReadLimit, StoredShard, Tail};

/// Returns the latest position that the manifest knows and `is_early_enough` accepts, or else the
/// oldest position. The end of a segment is known without its time, and has the time 0.
pub fn known_position(log: StoredShard, is_early_enough: impl Fn(&Position) -> bool) -> Position {
    let seals = log.files.segments.iter().filter_map(|listing| listing.seal);
    let ends = seals.map(|seal| Position {
        point: seal.last,
        time_micros: 0,
    });
    let snapshots = log.files.snapshots.iter().map(|base| base.position);
    let known = ends.chain(snapshots).filter(is_early_enough);
    let all = known.chain([log.files.oldest()]);
    all.max_by_key(|known| (known.point.sequence, known.time_micros))
        .expect("the oldest position is always a choice")
}

/// Returns the position after record `sequence`, with its time, if the log goes that far.
pub fn position_after(log: StoredShard, sequence: u64) -> log::Result<Option<Position>> {
    // A seal at the record itself would not tell the time.
    let start = known_position(log, |known| {
        known.point.sequence < sequence
            || (known.point.sequence == sequence && known.time_micros > 0)
    });
    let mut tail = Tail::after(start);
    let is_there = reaches_limit(&mut tail, log, ReadLimit::through(sequence))?;
    Ok(is_there.then_some(tail.position))
}

pub fn reaches_limit(tail: &mut Tail, log: StoredShard, limit: ReadLimit) -> log::Result<bool> {
    match tail.read_all(log, limit, |_| Ok(Ok(())))? {
        ReadEnd::AtLimit => Ok(true),
        ReadEnd::NoMore(_) => Ok(false),
        ReadEnd::Diverged(fault) => Err(fault),
    }
}
