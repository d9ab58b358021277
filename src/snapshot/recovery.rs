//! Recovery rebuilds each shard's data from its files when the server starts. It changes no file.

use std::time::{Duration, Instant};

use super::base::{position_of, with_newest_intact};
use super::replay::Replay;
use crate::log::{
    Access, DataDir, LogScan, Position, Result, ResumePlan, SnapshotFile, StoredShard, check_strays,
};
use crate::store::Keyspace;

/// `Recovered` holds a shard's data and log, as recovery has found them.
pub struct Recovered {
    pub keyspace: Keyspace,
    /// The end of the log.
    pub last: Position,
    /// The snapshot that was loaded before the log was replayed.
    pub snapshot: Option<SnapshotFile>,
    /// Whether a newer snapshot was skipped because it is damaged.
    pub has_damaged_snapshot: bool,
    /// The size of the segments that were replayed.
    pub replayed_bytes: u64,
    /// How long the replay took, after the snapshot was loaded.
    pub replay_time: Duration,
    pub resume: ResumePlan,
}

/// Recovers the shards in parallel, since the ops on one key can be replayed by only one thread.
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
        // The damage is noted, so that no history is dropped in favour of a snapshot that does not
        // load.
        let mut replay =
            Replay::load(log, snapshot, cores).inspect_err(|error| dir.note_damage(error))?;
        let replay_start = Instant::now();
        replay.advance_to(scan.last())?;
        Ok((replay, snapshot, replay_start.elapsed()))
    };
    let ((replay, snapshot, replay_time), damaged) = with_newest_intact(&files, u64::MAX, attempt)?;
    let ends = scan.segments.iter().map(|scanned| scanned.end);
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
