//! What a starting server makes of a shard's files. It changes none of them.

use super::{Replay, position_of, with_newest_intact};
use crate::log::{
    Access, DataDir, Position, Result, Resume, SnapshotFile, StoredShard, Survey, check_strays,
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
    pub resume: Resume,
}

pub fn recover(dir: &DataDir, shard: usize, cores: usize, access: Access) -> Result<Recovered> {
    let files = dir.files(shard);
    let log = StoredShard {
        access,
        ..dir.shard(shard, &files)
    };
    let survey = Survey::take(log)?;
    check_strays(log, survey.last().sequence)?;
    let ((replay, snapshot), damaged) = with_newest_intact(&files, u64::MAX, |snapshot| {
        let mut replay = Replay::load(log, snapshot, cores)?;
        replay.advance_to(survey.last())?;
        Ok((replay, snapshot))
    })?;
    let ends = survey.runs.iter().map(|run| run.end);
    let replayed = ends.filter(|end| end.last.sequence > position_of(snapshot).mark.sequence);
    Ok(Recovered {
        last: replay.position(),
        keyspace: replay.into_keyspace(),
        snapshot,
        has_damaged_snapshot: !damaged.is_empty(),
        replayed_bytes: replayed.map(|end| end.end).sum(),
        resume: Resume::plan(log, survey)?,
    })
}
