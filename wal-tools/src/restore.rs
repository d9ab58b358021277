//! Makes a new data directory that holds the data of one moment.

use std::path::Path;

use serde::Serialize;

use super::compact::fold_afresh;
use super::owners::Owners;
use super::stored::Stored;
use super::{Error, Result, ShardDigest, Target, Tools};
use ruvio::log::layout::{DirLayout, MANIFEST, RESTORED_MANIFEST};
use ruvio::log::metadata::write_whole;
use ruvio::log::{
    IoContext, LockedDir, ReadLimit, StorageDir, Tail, VisitResult, create_last_dir,
    publish_manifest,
};
use ruvio::record::{self, Change, RawOp, TokenEdit};
use ruvio::snapshot::{SnapshotReader, position_of, with_newest_intact};

#[derive(Debug, Serialize)]
pub struct Restoration {
    pub generation: u64,
    pub shards: Vec<ShardDigest>,
}

impl Tools {
    pub fn restore(&self, source: &Path, root: &Path, target: Target) -> Result<Restoration> {
        // A backup stays open to the process that adds to it.
        let is_data = self.layout_of(source)? == DirLayout::Data;
        let _source_lock = is_data.then(|| self.lock(source)).transpose()?;
        let stored = Stored::open(self, source)?;
        self.check_restorable_into(root)?;
        let (span, positions) = stored.locate(target)?;
        let owners = Owners::at(&stored, span, &positions)?;
        let token_floor = highest_token_floor(&stored)?;

        let (lock, storage_dir) = self.claim(root, stored.storage_dir.identity, positions.len())?;
        let mut manifest = span.manifest.clone();
        let forks = positions.iter().map(|end| end.point.sequence).collect();
        let highest = stored.newest().manifest.generation();
        manifest.fork(forks, self.clock.now_ms(), highest);
        let (generation, mut shards) = (manifest.generation(), Vec::new());
        for (shard, end) in positions.into_iter().enumerate() {
            let (files, digest) = fold_afresh(
                stored.log(span, shard),
                end,
                &storage_dir,
                generation,
                token_floor,
                &owners,
            )?;
            manifest.shards[shard] = files;
            shards.push(ShardDigest {
                shard,
                place: span.place(shard, end),
                digest: digest.to_string(),
            });
        }
        publish_manifest(&storage_dir, &*lock, RESTORED_MANIFEST, &manifest)?;
        Ok(Restoration { generation, shards })
    }

    /// Makes `root` ready for the files of a new data directory, whose manifest is to be published
    /// by way of `RESTORED_MANIFEST`.
    pub(super) fn claim(
        &self,
        root: &Path,
        identity: [u8; 16],
        shards: usize,
    ) -> Result<(Box<dyn LockedDir>, StorageDir)> {
        create_last_dir(&*self.disk, root)?;
        let lock = self.lock(root)?;
        self.check_restorable_into(root)?;
        // While this name is there, a server refuses the directory and a restore may clear it.
        write_whole(&*self.disk, &root.join(RESTORED_MANIFEST), &[])?;
        let storage_dir = self.storage_dir(root, MANIFEST, identity);
        storage_dir.set_up(shards)?;
        for shard in 0..shards {
            for (kind, id) in storage_dir.list(shard)? {
                let path = storage_dir.path(shard, kind, id);
                self.disk.remove(&path).trying_to("remove", &path)?;
            }
        }
        Ok((lock, storage_dir))
    }

    pub(super) fn check_restorable_into(&self, root: &Path) -> Result {
        let content = match self.layout_of_destination(root)? {
            DirLayout::Empty | DirLayout::UnfinishedRestore => return Ok(()),
            DirLayout::Data | DirLayout::Unlisted => "Ruvio's data".into(),
            DirLayout::Backup(_) => "a backup".into(),
            DirLayout::Foreign(name) => format!("{name:?}"),
        };
        let reason = format!(
            "is not empty: it holds {content}. Restore into a new directory, or import into one"
        );
        Err(Error::refusing(root, reason))
    }
}

/// The tokens that were given out after the restored moment must not come again. A floor never
/// falls within a span, so each one's last snapshot and the log after that tell.
fn highest_token_floor(stored: &Stored) -> Result<u64> {
    let mut floor = 0;
    let mut note = |op: RawOp| {
        if op
            .envelope()
            .is_ok_and(|envelope| envelope.is_bookkeeping())
            && let Ok(Change::Tokens(TokenEdit::RaiseFloor(found))) =
                op.decode().map(|op| op.change)
        {
            floor = floor.max(found);
        }
        Ok(())
    };
    for (span, shard) in stored
        .spans()
        .iter()
        .flat_map(|span| stored.shards().map(move |shard| (span, shard)))
    {
        let log = stored.log(span, shard);
        let read = with_newest_intact(log.files, u64::MAX, |base| {
            if let Some(base) = base {
                SnapshotReader::open(log, base)?.read_bookkeeping(&mut note)?;
            }
            Tail::after(position_of(base)).read_all(log, ReadLimit::NONE, |record| -> VisitResult {
                Ok(record::ops(record.ops).flatten().try_for_each(&mut note))
            })
        });
        match read {
            // It must not stand in the way of restoring what came before it.
            Err(error) if error.is_stored_damage() => {
                tracing::warn!("{error}; fencing tokens after that are outdone by the clock alone");
            }
            read => drop(read?),
        }
    }
    Ok(floor)
}
