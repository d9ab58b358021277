//! A rescue takes damaged files out of a running shard's data. `Remedy` says what that needs, and a
//! `RescueJob` does the work on the disk.

use std::sync::Arc;

use super::format::SnapshotWriter;
use super::memory_scan::MemoryScan;
use super::reclaim::has_intact_newest;
use crate::log::{
    DataDir, FileKind, Position, RestartedLog, Result, ShardFiles, StorageError, SyncProgress,
};
use crate::record::{self, Change, ConsumerEdit, Op, OpBuffer};
use crate::store::Keyspace;

/// Damaged files are set aside only if the usable space is at least this many times their size.
const SPACE_PER_BYTE_SET_ASIDE: u64 = 8;

/// `Remedy` is the cheapest way to get rid of a shard's damaged files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// No recovery needs the files, so the history up to them is dropped. This also writes a
    /// damaged manifest anew.
    DropHistory,
    /// The newest snapshot is damaged, and an older base and the log can replace it.
    Checkpoint,
    /// Only memory has all the data.
    SaveMemory,
}

impl Remedy {
    /// Returns `None` if no damage is known in the shard's files.
    pub fn choose(dir: &DataDir, shard: usize, progress: &SyncProgress) -> Option<Self> {
        if dir.damage_of(shard).is_empty() {
            return None;
        }
        let mut files = dir.files(shard);
        files.note(progress);
        let damaged = damaged_files(dir, shard);
        let mut rest = files.clone();
        drop_damaged_history(&mut rest, &damaged);
        let has_intact_log = damaged.iter().all(|(kind, _)| *kind == FileKind::Snapshot);
        let has_intact_base = files
            .bases()
            .any(|base| base.is_none_or(|base| !damaged.contains(&(FileKind::Snapshot, base.id))));
        Some(if rest.files().all(|file| !damaged.contains(&file)) {
            Self::DropHistory
        } else if has_intact_log && has_intact_base {
            Self::Checkpoint
        } else {
            Self::SaveMemory
        })
    }
}

fn damaged_files(dir: &DataDir, shard: usize) -> Vec<(FileKind, u64)> {
    let file = |error: &StorageError| FileKind::parse(error.path().file_name()?.to_str()?);
    dir.damage_of(shard).iter().filter_map(file).collect()
}

/// Takes as little history off the list as removes the `damaged` files that are history.
fn drop_damaged_history(files: &mut ShardFiles, damaged: &[(FileKind, u64)]) {
    let Some(newest) = files.snapshots.last().copied() else {
        return;
    };
    let retained_after = files.retained_after;
    files
        .snapshots
        .retain(|listed| *listed == newest || !damaged.contains(&(FileKind::Snapshot, listed.id)));
    if retained_after > 0 {
        files.drop_before_snapshot(0);
    }
    let has_damaged_segment = |files: &ShardFiles| {
        let mut ids = files.segments.iter().map(|segment| segment.id);
        ids.any(|id| damaged.contains(&(FileKind::Segment, id)))
    };
    if has_damaged_segment(files) {
        files.drop_before_snapshot(0);
    }
    while has_damaged_segment(files) && files.snapshots.len() > 1 {
        files.drop_before_snapshot(1);
    }
}

/// `MemorySnapshot` is a snapshot that is being written from a live keyspace. The shard's thread and
/// a worker thread take turns with it, so it holds the ops of only one step.
pub struct MemorySnapshot {
    position: Position,
    scan: MemoryScan,
    bookkeeping: OpBuffer,
    may_create_root: bool,
    /// This is `None` until the first job has created the file.
    writer: Option<SnapshotWriter>,
}

impl MemorySnapshot {
    /// Begins a snapshot of `keyspace`, which must be the state at `position` and stay so.
    /// The records after `last_change` hold nothing for change feeds.
    /// `may_create_root` allows a new data directory, if the old one has been deleted or moved.
    pub fn begin(
        keyspace: &Keyspace,
        position: Position,
        last_change: u64,
        may_create_root: bool,
    ) -> Box<Self> {
        let mut bookkeeping = OpBuffer::default();
        for mut op in keyspace.describe_bookkeeping() {
            // A consumer that has had every change must not need the log that is dropped.
            if let Change::Consumer(ConsumerEdit::Set(consumer)) = &mut op.change
                && consumer.sequence >= last_change
            {
                consumer.sequence = position.point.sequence;
            }
            bookkeeping.push(&op);
        }
        if last_change < position.point.sequence {
            bookkeeping.push(&Op::of_shard(
                b"",
                ConsumerEdit::NoteLastChange(last_change),
            ));
        }
        Box::new(Self {
            position,
            scan: MemoryScan::new(keyspace),
            bookkeeping,
            may_create_root,
            writer: None,
        })
    }

    /// Writes the ops of one step. After the last step it restarts the log in new files.
    fn write(
        mut self: Box<Self>,
        runs: Vec<(usize, OpBuffer)>,
        dir: &DataDir,
        shard: usize,
        now_ms: u64,
    ) -> Result<RescueOutcome> {
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.create_file(dir, shard)?,
        };
        for (partition, ops) in runs {
            if partition != writer.partition() {
                writer.begin_partition(partition)?;
            }
            ops.since(0).try_for_each(|op| writer.push_raw(op))?;
        }
        if !self.scan.is_done() {
            self.writer = Some(writer);
            return Ok(RescueOutcome::Unfinished(self));
        }
        let (snapshot, file) = writer.finish()?;
        set_damaged_aside(dir, shard, now_ms);
        let restarted = RestartedLog::publish(dir, shard, snapshot, file)?;
        Ok(RescueOutcome::Restarted(restarted.into()))
    }

    fn create_file(&self, dir: &DataDir, shard: usize) -> Result<SnapshotWriter> {
        dir.restore_layout(shard, self.may_create_root)?;
        let file = dir.disk_budget().create_snapshot(dir, shard)?;
        let mut writer = SnapshotWriter::over(file, dir.identity, shard, self.position)?;
        let ops = record::ops(self.bookkeeping.bytes()).map(|op| op.and_then(|op| op.decode()));
        writer.set_bookkeeping(ops.map(|op| op.expect("`begin` has encoded the op")));
        Ok(writer)
    }
}

/// `RescueJob` is one step of a rescue, to be run on a background thread.
pub struct RescueJob {
    dir: Arc<DataDir>,
    shard: usize,
    /// The time on the wall clock, which names a set-aside directory.
    now_ms: u64,
    task: RescueTask,
}

enum RescueTask {
    DropHistory(SyncProgress),
    Write(Box<MemorySnapshot>, Vec<(usize, OpBuffer)>),
}

/// `RescueOutcome` says what a [`RescueJob`] has achieved.
pub enum RescueOutcome {
    DroppedHistory,
    Unfinished(Box<MemorySnapshot>),
    Restarted(Box<RestartedLog>),
}

/// `RescueDone` is the result of a [`RescueJob`].
pub struct RescueDone(pub Result<RescueOutcome>);

impl RescueJob {
    pub fn drop_history(
        dir: Arc<DataDir>,
        shard: usize,
        progress: SyncProgress,
        now_ms: u64,
    ) -> Self {
        Self {
            dir,
            shard,
            now_ms,
            task: RescueTask::DropHistory(progress),
        }
    }

    /// Reads the next keys from `keyspace`, and returns the job that writes them.
    pub fn write_next(
        dir: Arc<DataDir>,
        shard: usize,
        mut snapshot: Box<MemorySnapshot>,
        keyspace: &Keyspace,
        now_ms: u64,
    ) -> Self {
        let runs = snapshot.scan.step(keyspace);
        Self {
            dir,
            shard,
            now_ms,
            task: RescueTask::Write(snapshot, runs),
        }
    }

    pub fn run(self) -> RescueDone {
        let (dir, shard) = (&*self.dir, self.shard);
        let outcome = match self.task {
            RescueTask::DropHistory(progress) => drop_history(dir, shard, &progress, self.now_ms),
            RescueTask::Write(snapshot, runs) => snapshot.write(runs, dir, shard, self.now_ms),
        };
        if !matches!(outcome, Ok(RescueOutcome::Unfinished(_))) {
            dir.disk_budget().end_checkpoint();
        }
        RescueDone(outcome)
    }
}

/// Drops nothing if the newest snapshot turns out to be damaged too, which calls for another remedy.
fn drop_history(
    dir: &DataDir,
    shard: usize,
    progress: &SyncProgress,
    now_ms: u64,
) -> Result<RescueOutcome> {
    let damaged = damaged_files(dir, shard);
    if damaged.is_empty() || has_intact_newest(dir, shard, &dir.files(shard))? {
        set_damaged_aside(dir, shard, now_ms);
        dir.update(shard, None, |files| {
            files.note(progress);
            dir.pins(shard).trim(|_| {
                drop_damaged_history(files, &damaged);
                files.retained_after
            });
        })?;
    }
    Ok(RescueOutcome::DroppedHistory)
}

/// Links the damaged files into a `set-aside-*` directory, if the volume has room to spare. A
/// failure is only logged, because the data does not depend on these files any more.
fn set_damaged_aside(dir: &DataDir, shard: usize, now_ms: u64) {
    let set_aside = || -> Result {
        let existing = dir.list(shard)?;
        let mut damaged = damaged_files(dir, shard);
        damaged.retain(|file| existing.contains(file));
        let mut files = dir.files(shard);
        let is_damaged = |kind, id| damaged.contains(&(kind, id));
        files
            .segments
            .retain(|segment| is_damaged(FileKind::Segment, segment.id));
        files
            .snapshots
            .retain(|snapshot| is_damaged(FileKind::Snapshot, snapshot.id));
        if damaged.is_empty()
            || files.bytes() > dir.volume()?.usable_bytes() / SPACE_PER_BYTE_SET_ASIDE
        {
            return Ok(());
        }
        let damaged = damaged.into_iter().map(|(kind, id)| (shard, kind, id));
        let path = dir.set_aside(now_ms, dir.manifest().shards.len(), damaged)?;
        tracing::warn!(
            "the damaged files are kept in {}, which you may delete",
            path.display()
        );
        Ok(())
    };
    if let Err(error) = set_aside() {
        tracing::warn!("the damaged files are not kept: {error}");
    }
}
