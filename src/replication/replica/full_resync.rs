//! A full resync replaces a replica's data with snapshots from its primary. The snapshots are
//! written beside the replica's files, and the manifest lists them only once all are complete.
//! Every step here may wait for the disk.

use std::sync::Arc;

use super::set_aside;
use crate::log::{
    DataDir, FileKind, Lineage, LogCopy, Manifest, NewFile, Result, ShardFiles, SnapshotFile,
    StorageDir,
};
use crate::snapshot::{SYNC_EVERY_BYTES, SnapshotReader, digest_of, reclaim};

/// The snapshots that a full resync has received so far. Dropping it removes their files.
pub struct FullResync {
    dir: Arc<DataDir>,
    lineage: Lineage,
    /// The data directory, opened to write files with the identity of the primary's history.
    storage_dir: StorageDir,
    /// What each shard gets, for the shards that are done.
    finished: Vec<ShardData>,
    /// The snapshot that is being received, and its length so far.
    unfinished: Option<(NewFile, u64)>,
}

enum ShardData {
    Snapshot(SnapshotFile, NewFile),
    /// The shard starts empty, and its whole log is to follow.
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

    /// Appends `piece` to the snapshot of the next shard.
    pub fn add(&mut self, piece: &[u8]) -> Result {
        let (new, len) = match &mut self.unfinished {
            Some(unfinished) => unfinished,
            none => {
                let space = self.dir.disk_budget();
                none.insert((space.create_snapshot(&self.dir, self.finished.len())?, 0))
            }
        };
        // The resync replaces the history anyway, so history may be deleted to make room.
        while let Err(error) = new.write_at(*len, piece) {
            if !error.is_disk_full() || reclaim(&self.dir)? == 0 {
                return Err(error);
            }
        }
        *len += piece.len() as u64;
        if *len % SYNC_EVERY_BYTES < piece.len() as u64 {
            new.sync()?;
        }
        Ok(())
    }

    /// Ends the current shard's snapshot, and checks that it loads while the old data is still
    /// there.
    pub fn end_snapshot(&mut self) -> Result {
        let shard = self.finished.len();
        let no_files = ShardFiles::default();
        let check = |(mut new, len): (NewFile, u64)| {
            new.truncate(len)?;
            self.storage_dir
                .finish(shard, FileKind::Snapshot, &mut new)?;
            let log = self.storage_dir.shard(shard, &no_files);
            let listing = SnapshotReader::open_unlisted(log, new.id, None)?.listing;
            digest_of(log, listing, |_| false).map(|_| ShardData::Snapshot(listing, new))
        };
        let finished = self.unfinished.take().map(check).transpose()?;
        self.finished.push(finished.unwrap_or(ShardData::Empty));
        Ok(())
    }

    /// Leaves the next shard as it is. Its log must be a prefix of the primary's history.
    pub fn keep_shard(&mut self) {
        self.finished.push(ShardData::Unchanged);
    }

    /// Switches to the new data with one write of the manifest, after setting the old data aside
    /// if `sets_aside` is set. The logs must be closed.
    pub fn install(mut self, sets_aside: bool, now_ms: u64) -> Result {
        if sets_aside {
            let path = set_aside::link_all_files(&self.dir, now_ms)?;
            tracing::warn!(
                "the data that this server had is kept in {}",
                path.display()
            );
        }
        self.storage_dir.use_ids_above(self.dir.new_id());
        let generation = self.lineage.generation();
        let files = |(shard, data): (usize, &ShardData)| {
            let after = |base| LogCopy::empty_after(&self.storage_dir, shard, generation, base);
            match data {
                ShardData::Snapshot(listing, _) => after(Some(*listing)),
                ShardData::Empty => after(None),
                ShardData::Unchanged => Ok(self.dir.files(shard)),
            }
        };
        let shards = self
            .finished
            .iter()
            .enumerate()
            .map(files)
            .collect::<Result<_>>()?;
        for data in &mut self.finished {
            if let ShardData::Snapshot(_, new) = data {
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
