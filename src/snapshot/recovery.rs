//! Rebuilds a shard's keyspace from its files, changing none of them.
//!
//! Each thread loads some of the partitions, then reads the whole log and applies their ops.

use super::format::SnapshotReader;
use super::{apply_stored, with_newest_intact};
use crate::log::{
    Access, DataDir, Position, Result, Resume, Segment, SnapshotFile, Survey, read_records,
};
use crate::record::{self, PARTITIONS, partition_of};
use crate::store::{Keyspace, part_of_partition};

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

pub fn recover(dir: &DataDir, shard: usize, threads: usize) -> Result<Recovered> {
    let survey = Survey::take(dir, shard, Access::Map)?;
    let ((pieces, snapshot, replayed_bytes), damaged) =
        with_newest_intact(&survey.files, |snapshot| {
            let reader = snapshot
                .map(|listing| SnapshotReader::open(dir, shard, listing, Access::Map))
                .transpose()?;
            let start = snapshot.map_or(Position::default(), |snapshot| snapshot.position);
            let runs = survey
                .runs
                .iter()
                .filter(|run| run.end.last.sequence > start.mark.sequence);
            let segments: Vec<_> = runs.clone().map(|run| run.segment.clone()).collect();
            let last = Position {
                mark: survey.last,
                ..start
            };
            let pieces: Result<Vec<_>> = std::thread::scope(|scope| {
                let spawn = |thread| {
                    let loader = Loader {
                        thread,
                        threads,
                        keyspace: Keyspace::default(),
                        last,
                    };
                    scope.spawn(|| loader.run(dir, reader.clone(), start, &segments))
                };
                let loaders: Vec<_> = (0..threads).map(spawn).collect();
                loaders
                    .into_iter()
                    .map(|loader| loader.join().expect("no loader panics"))
                    .collect()
            });
            Ok((pieces?, snapshot, runs.map(|run| run.end.end).sum()))
        })?;
    Ok(Recovered {
        last: pieces[0].last,
        keyspace: Keyspace::join(pieces.into_iter().map(|piece| piece.keyspace)),
        snapshot,
        has_damaged_snapshot: !damaged.is_empty(),
        replayed_bytes,
        resume: Resume::plan(survey)?,
    })
}

struct Loader {
    thread: usize,
    threads: usize,
    keyspace: Keyspace,
    /// Its time is that of the last record seen so far.
    last: Position,
}

impl Loader {
    fn run(
        mut self,
        dir: &DataDir,
        snapshot: Option<SnapshotReader>,
        start: Position,
        segments: &[Segment],
    ) -> Result<Self> {
        let is_ours: [bool; PARTITIONS] = std::array::from_fn(|partition| {
            part_of_partition(partition) % self.threads == self.thread
        });
        if let Some(mut snapshot) = snapshot {
            for partition in (0..PARTITIONS).filter(|partition| is_ours[*partition]) {
                snapshot.read_partition(partition, |op| {
                    Ok(match op.envelope() {
                        Ok(envelope)
                            if envelope.is_shard_wide()
                                || partition_of(envelope.key) != partition =>
                        {
                            Err("an op of another partition".into())
                        }
                        _ => apply_stored(&mut self.keyspace, op),
                    })
                })?;
            }
        }
        read_records(
            dir,
            segments.iter().cloned().map(Ok),
            start.mark.sequence,
            self.last.mark,
            |record| {
                self.last.time_micros = record.time_micros;
                Ok(record::ops(record.ops).try_for_each(|op| {
                    let op = op.map_err(|error| error.to_string())?;
                    match op.envelope() {
                        Ok(envelope)
                            if !envelope.is_shard_wide()
                                && !is_ours[partition_of(envelope.key)] =>
                        {
                            Ok(())
                        }
                        _ => apply_stored(&mut self.keyspace, op),
                    }
                }))
            },
        )?;
        Ok(self)
    }
}
