//! Snapshots on their way to replace a replica's data. They lie beside its files, unlisted.

use std::sync::Arc;

use super::set_aside;
use crate::log::{
    DataDir, FileKind, Lineage, LogCopy, Manifest, NewFile, Result, ShardFiles, SnapshotFile,
    StorageDir,
};
use crate::snapshot::{SYNC_EVERY_BYTES, SnapshotReader, digest_of, reclaim};

/// Dropping it removes its files.
pub struct FullResync {
    dir: Arc<DataDir>,
    lineage: Lineage,
    /// The same directory, as part of the other history.
    storage_dir: StorageDir,
    /// By shard.
    finished: Vec<Part>,
    unfinished: Option<(NewFile, u64)>,
}

enum Part {
    Snapshot(SnapshotFile, NewFile),
    /// The whole log is to follow.
    Empty,
    Unchanged,
}

impl FullResync {
    pub fn new(dir: Arc<DataDir>, lineage: Lineage) -> Self {
        Self {
            storage_dir: dir.with_identity(lineage.identity),
            dir,
            lineage,
            finished: Vec::new(),
            unfinished: None,
        }
    }

    /// Adds to the snapshot of the next shard.
    pub fn add(&mut self, piece: &[u8]) -> Result {
        let (new, len) = match &mut self.unfinished {
            Some(unfinished) => unfinished,
            none => {
                let space = self.dir.disk_budget();
                none.insert((space.create_snapshot(&self.dir, self.finished.len())?, 0))
            }
        };
        // The copy replaces the history, so that may as well go now.
        while let Err(error) = new.write_at(*len, piece) {
            if !error.is_disk_full() || reclaim(&self.dir)? == 0 {
                return Err(error);
            }
        }
        *len += piece.len() as u64;
        match *len % SYNC_EVERY_BYTES < piece.len() as u64 {
            true => new.sync(),
            false => Ok(()),
        }
    }

    /// Makes sure that it loads, while the old data is still there.
    pub fn end_snapshot(&mut self) -> Result {
        let (shard, no_files) = (self.finished.len(), ShardFiles::default());
        let check = |(mut new, len): (NewFile, u64)| {
            new.truncate(len)?;
            self.storage_dir
                .finish(shard, FileKind::Snapshot, &mut new)?;
            let log = self.storage_dir.shard(shard, &no_files);
            let listing = SnapshotReader::open_unlisted(log, new.id, None)?.listing;
            digest_of(log, listing, |_| false).map(|_| Part::Snapshot(listing, new))
        };
        let finished = self.unfinished.take().map(check).transpose()?;
        self.finished.push(finished.unwrap_or(Part::Empty));
        Ok(())
    }

    /// The next shard stays as it is. Its log must be a beginning of the other history's.
    pub fn keep_shard(&mut self) {
        self.finished.push(Part::Unchanged);
    }

    /// Switches to the copy with one write of the manifest. The logs must be closed.
    pub fn install(mut self, sets_aside: bool, now_ms: u64) -> Result {
        if sets_aside {
            let aside = set_aside::everything(&self.dir, now_ms)?;
            tracing::warn!(
                "the data that this server had is kept in {}",
                aside.display()
            );
        }
        self.storage_dir.use_ids_above(self.dir.new_id());
        let generation = self.lineage.generation();
        let files = |(shard, part): (usize, &Part)| {
            let after = |base| LogCopy::empty_after(&self.storage_dir, shard, generation, base);
            match part {
                Part::Snapshot(listing, _) => after(Some(*listing)),
                Part::Empty => after(None),
                Part::Unchanged => Ok(self.dir.files(shard)),
            }
        };
        let shards = (self.finished.iter().enumerate().map(files)).collect::<Result<_>>()?;
        for part in &mut self.finished {
            if let Part::Snapshot(_, new) = part {
                new.keep();
            }
        }
        self.dir.replace(Manifest {
            identity: self.lineage.identity,
            generations: self.lineage.generations,
            shards,
        })
    }
}
