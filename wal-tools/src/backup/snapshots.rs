//! The snapshot copier works on a thread of its own, so that a long copy does not hold up the
//! copying of records.

use std::sync::Arc;
use std::thread::JoinHandle;

use ruvio::log::{self, FileKind, ShardFiles, SnapshotFile, StorageDir, StoredShard};
use ruvio::snapshot::{SnapshotReader, position_of};

use super::retention::RetentionWindow;
use super::run_state::RunState;
use crate::error::Result;
use crate::history::{Catalog, FileRef, LogChain, StoredHistory};

/// The snapshot copier copies one snapshot at a time from the source into the backup.
#[derive(Default)]
pub struct SnapshotCopier {
    /// The ids of the source's snapshots that are not worth another try.
    damaged: Vec<u64>,
    running: Option<RunningCopy>,
}

struct RunningCopy {
    generation: u64,
    shard: usize,
    source_id: u64,
    thread: JoinHandle<log::Result<SnapshotFile>>,
}

impl SnapshotCopier {
    /// Copies a snapshot on the calling thread. Returns `None` if the snapshot is damaged.
    pub fn copy_now(
        &mut self,
        log: StoredShard,
        base: SnapshotFile,
        into: &StorageDir,
        run: &mut RunState,
    ) -> Result<Option<SnapshotFile>> {
        if self.damaged.contains(&base.id) {
            return Ok(None);
        }
        let copied =
            SnapshotReader::open(log, base).and_then(|mut reader| reader.copy_to(into, log.shard));
        self.record_outcome(base.id, copied, into, run)
    }

    /// Starts to copy a snapshot that is worthwhile: a server's newest, or the next of a backup.
    pub fn start(
        &mut self,
        source: &StoredHistory,
        catalog: &Catalog,
        into: &Arc<StorageDir>,
        run: &RunState,
    ) {
        let logs = source
            .chains()
            .iter()
            .flat_map(|chain| source.shards().map(move |shard| (chain, shard)));
        for (chain, shard) in logs {
            let log = source.log(chain, shard);
            let generation = chain.manifest.generation();
            let is_wanted = |base: &&SnapshotFile| {
                let takes = |ours: &LogChain| {
                    let files = &ours.manifest.shards[shard];
                    ours.manifest.generation() == generation
                        && follows_base(**base, files)
                        && (source.is_backup || is_worth_copying(**base, files, run.window))
                };
                !self.damaged.contains(&base.id) && catalog.chains.iter().any(takes)
            };
            let mut snapshots = log.files.snapshots.iter();
            let wanted = match source.is_backup {
                true => snapshots.find(is_wanted),
                false => snapshots.next_back().filter(is_wanted),
            };
            if let Some(&base) = wanted.filter(|_| self.running.is_none()) {
                let opened = SnapshotReader::open(log, base);
                let into = into.clone();
                self.running = Some(RunningCopy {
                    generation,
                    shard,
                    source_id: base.id,
                    thread: std::thread::spawn(move || opened?.copy_to(&into, shard)),
                });
            }
        }
    }

    /// Lists the copy in `catalog` if it is finished. Returns the file if no chain can use it any
    /// more.
    pub fn finish(
        &mut self,
        catalog: &mut Catalog,
        into: &StorageDir,
        run: &mut RunState,
    ) -> Result<Option<FileRef>> {
        let is_due = |running: &mut RunningCopy| run.waits || running.thread.is_finished();
        let Some(running) = self.running.take_if(is_due) else {
            return Ok(None);
        };
        let copied = running.thread.join().expect("copying does not panic");
        let Some(copy) = self.record_outcome(running.source_id, copied, into, run)? else {
            return Ok(None);
        };
        for chain in &mut catalog.chains {
            if chain.manifest.generation() == running.generation
                && let files = &mut chain.manifest.shards[running.shard]
                && follows_base(copy, files)
            {
                files.snapshots.push(copy);
                return Ok(None);
            }
        }
        Ok(Some((running.shard, FileKind::Snapshot, copy.id)))
    }

    /// Waits for a copy that will not be listed.
    pub fn abandon(&mut self) {
        let copied = self.running.take().map(|running| running.thread.join());
        if let Some(Ok(Err(error))) = copied {
            tracing::warn!("{error}");
        }
    }

    fn record_outcome(
        &mut self,
        source_id: u64,
        copied: log::Result<SnapshotFile>,
        into: &StorageDir,
        run: &mut RunState,
    ) -> Result<Option<SnapshotFile>> {
        let copy = run.unless_source_is_damaged(copied, into)?;
        match copy {
            Some(copy) => {
                run.report.copied_snapshots += 1;
                run.report.copied_bytes += copy.len;
            }
            None => self.damaged.push(source_id),
        }
        Ok(copy)
    }
}

fn follows_base(snapshot: SnapshotFile, ours: &ShardFiles) -> bool {
    let base = position_of(ours.snapshots.last().copied());
    (base.point.sequence + 1..=ours.synced).contains(&snapshot.position.point.sequence)
}

/// A snapshot is worth copying once replaying the log up to it would read more, or if it lets old
/// files be dropped.
fn is_worth_copying(
    snapshot: SnapshotFile,
    ours: &ShardFiles,
    window: Option<RetentionWindow>,
) -> bool {
    let base = position_of(ours.snapshots.last().copied());
    let since_base = ours.segments_after(base.point.sequence);
    let log_bytes: u64 = since_base.map(|listing| listing.len).sum();
    log_bytes >= snapshot.len || window.is_some_and(|window| !window.includes(base.time_micros))
}
