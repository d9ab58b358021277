//! What a starting server makes of a shard's files. It changes none of them.

use std::time::{Duration, Instant};

use super::{Replay, position_of, with_newest_intact};
use crate::log::{
    Access, DataDir, LogScan, Position, Result, ResumePlan, SnapshotFile, StoredShard, check_strays,
};
use crate::store::Keyspace;

pub struct Recovered {
    pub keyspace: Keyspace,
    pub last: Position,
    /// What the keyspace was loaded from, before the log.
    pub snapshot: Option<SnapshotFile>,
    /// Whether a newer snapshot was passed over.
    pub has_damaged_snapshot: bool,
    /// The size of the segments that were replayed.
    pub replayed_bytes: u64,
    /// How long the replay took, after the snapshot was loaded.
    pub replay_time: Duration,
    pub resume: ResumePlan,
}

/// Recovers the shards side by side, since the ops on one key can be replayed by only one thread.
pub fn recover_all(
    dir: &DataDir,
    cores: usize,
    access: Access,
) -> impl Iterator<Item = Result<Recovered>> {
    let shards = dir.manifest().shards.len();
    let recover = move |shard| recover(dir, shard, cores.div_ceil(shards), access);
    let results = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..shards).map(|shard| scope.spawn(move || recover(shard))));
        let results = threads.into_iter().map(|thread| thread.join());
        Vec::from_iter(results.map(|result| result.expect("no loader panics")))
    });
    results.into_iter()
}

fn recover(dir: &DataDir, shard: usize, cores: usize, access: Access) -> Result<Recovered> {
    let files = dir.files(shard);
    let log = StoredShard {
        access,
        ..dir.shard(shard, &files)
    };
    let scan = LogScan::run(log)?;
    check_strays(log, scan.last().sequence)?;
    let attempt = |snapshot| {
        // A snapshot that does not load must not be the one for which history is dropped.
        let mut replay =
            Replay::load(log, snapshot, cores).inspect_err(|it| dir.note_damage(it))?;
        let replay_start = Instant::now();
        replay.advance_to(scan.last())?;
        Ok((replay, snapshot, replay_start.elapsed()))
    };
    let ((replay, snapshot, replay_time), damaged) = with_newest_intact(&files, u64::MAX, attempt)?;
    let ends = scan.runs.iter().map(|run| run.end);
    let replayed = ends.filter(|end| end.last.sequence > position_of(snapshot).point.sequence);
    Ok(Recovered {
        last: replay.position(),
        keyspace: replay.into_keyspace(),
        snapshot,
        has_damaged_snapshot: !damaged.is_empty(),
        replayed_bytes: replayed.map(|end| end.end).sum(),
        replay_time,
        resume: ResumePlan::plan(log, scan)?,
    })
}
