//! Copies snapshots. That takes long, so a thread does it while the log goes on being copied.

use std::sync::Arc;
use std::thread::JoinHandle;

use super::Pass;
use super::horizon::Horizon;
use crate::Result;
use crate::catalog::{Catalog, Span, StoredFile};
use crate::stored::Stored;
use ruvio::log::{self, FileKind, ShardFiles, SnapshotFile, StorageDir, StoredShard};
use ruvio::snapshot::{SnapshotReader, position_of};

#[derive(Default)]
pub struct SnapshotCopier {
    /// The ids of the source's snapshots that are not worth another try.
    damaged: Vec<u64>,
    running: Option<Copying>,
}

struct Copying {
    generation: u64,
    shard: usize,
    source_id: u64,
    thread: JoinHandle<log::Result<SnapshotFile>>,
}

impl SnapshotCopier {
    /// `None` if the snapshot is damaged.
    pub fn copy_now(
        &mut self,
        log: StoredShard,
        base: SnapshotFile,
        into: &StorageDir,
        pass: &mut Pass,
    ) -> Result<Option<SnapshotFile>> {
        if self.damaged.contains(&base.id) {
            return Ok(None);
        }
        let copied = SnapshotReader::open(log, base).and_then(|mut it| it.copy_to(into, log.shard));
        self.settle(base.id, copied, into, pass)
    }

    /// Starts on the source's newest snapshot, if `span` would gain by it.
    pub fn start(&mut self, source: &Stored, span: &Span, into: &Arc<StorageDir>, pass: &Pass) {
        for (shard, ours) in span.manifest.shards.iter().enumerate() {
            let log = source.log(source.newest(), shard);
            if let Some(&newest) = log.files.snapshots.last()
                && self.running.is_none()
                && !self.damaged.contains(&newest.id)
                && follows_base(newest, ours)
                && pays(newest, ours, pass.horizon)
            {
                let (opened, into) = (SnapshotReader::open(log, newest), into.clone());
                self.running = Some(Copying {
                    generation: span.manifest.generation(),
                    shard,
                    source_id: newest.id,
                    thread: std::thread::spawn(move || opened?.copy_to(&into, shard)),
                });
            }
        }
    }

    /// Lists the copy if it is finished. Gives it back if its span no longer has a place for it.
    pub fn finish(
        &mut self,
        catalog: &mut Catalog,
        into: &StorageDir,
        pass: &mut Pass,
    ) -> Result<Option<StoredFile>> {
        let is_due = |copying: &mut Copying| pass.waits || copying.thread.is_finished();
        let Some(copying) = self.running.take_if(is_due) else {
            return Ok(None);
        };
        let copied = copying.thread.join().expect("copying does not panic");
        let Some(copy) = self.settle(copying.source_id, copied, into, pass)? else {
            return Ok(None);
        };
        for span in &mut catalog.spans {
            if span.manifest.generation() == copying.generation
                && let files = &mut span.manifest.shards[copying.shard]
                && follows_base(copy, files)
            {
                files.snapshots.push(copy);
                return Ok(None);
            }
        }
        Ok(Some((copying.shard, FileKind::Snapshot, copy.id)))
    }

    /// Waits for a copy that will not be listed.
    pub fn abandon(&mut self) {
        let copied = self.running.take().map(|copying| copying.thread.join());
        if let Some(Ok(Err(error))) = copied {
            tracing::warn!("{error}");
        }
    }

    fn settle(
        &mut self,
        source_id: u64,
        copied: log::Result<SnapshotFile>,
        into: &StorageDir,
        pass: &mut Pass,
    ) -> Result<Option<SnapshotFile>> {
        let copy = pass.unless_source_is_damaged(copied, into)?;
        match copy {
            Some(copy) => {
                pass.report.copied_snapshots += 1;
                pass.report.copied_bytes += copy.len;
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

/// A snapshot pays once replaying the log to it would read more, or if it lets old files go.
fn pays(snapshot: SnapshotFile, ours: &ShardFiles, horizon: Option<Horizon>) -> bool {
    let base = position_of(ours.snapshots.last().copied());
    let since_base = ours.segments_after(base.point.sequence);
    let log_bytes: u64 = since_base.map(|listing| listing.len).sum();
    log_bytes >= snapshot.len || horizon.is_some_and(|it| !it.includes(base.time_micros))
}
