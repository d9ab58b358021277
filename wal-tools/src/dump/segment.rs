//! One segment by itself, as a replica sets it aside.

use std::path::Path;

use crate::catalog::Catalog;
use crate::stored::Stored;
use crate::{Result, Time, Tools};
use ruvio::log::layout::MANIFEST;
use ruvio::log::metadata::version_of;
use ruvio::log::{
    Access, FileKind, Generation, Manifest, Position, SegmentFile, SegmentHeaders, ShardFiles,
    SnapshotFile, StorageError,
};
use ruvio::routing::SHARDS_MAX;

impl Tools {
    /// Makes up a listing for it, with a snapshot that is not there. `None` unless `path` is that
    /// of a segment in a directory of what was set aside.
    pub(super) fn open_segment(&self, path: &Path) -> Result<Option<Stored>> {
        let name = path
            .file_name()
            .and_then(|name| FileKind::parse(name.to_str()?));
        let absolute = std::path::absolute(path).unwrap_or(path.into());
        let is_aside = |root: &&Path| {
            (root.file_name())
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"set-aside-"))
        };
        let (Some((FileKind::Segment, id)), Some(root)) =
            (name, absolute.ancestors().nth(2).filter(is_aside))
        else {
            return Ok(None);
        };
        let mut source =
            (self.storage_dir(root, MANIFEST, [0; 16])).open(path.into(), 0, Access::Read)?;
        let SegmentHeaders { label, opening, .. } = SegmentHeaders::read(&mut source)?;
        let described = label
            .filter(|it| (it.shard as usize) < SHARDS_MAX)
            .zip(opening);
        let (label, opening) =
            described.ok_or(StorageError::damaged(path, 0, "it has no valid header"))?;

        let (point, time_micros) = (opening.previous.seal.last, 0);
        let mut shards = vec![ShardFiles::default(); label.shard as usize];
        shards.push(ShardFiles {
            retained_after: point.sequence,
            snapshots: vec![SnapshotFile {
                id: 0,
                len: 0,
                op_bytes: 0,
                position: Position { point, time_micros },
            }],
            segments: vec![SegmentFile {
                id,
                len: source.len,
                salt: label.salt,
                seal: None,
            }],
            ..ShardFiles::default()
        });
        let (number, forks) = (opening.generation, vec![0; shards.len()]);
        let manifest = Manifest {
            identity: label.identity,
            generations: vec![Generation { number, forks }],
            shards,
        };
        let now = Time(self.clock.now_micros());
        Ok(Some(Stored {
            storage_dir: self.storage_dir(root, MANIFEST, label.identity),
            catalog: Catalog::of_data(manifest, now.0),
            // Like a backup, it does not mind the files that it does not list.
            is_backup: true,
            format_version: version_of(&*self.disk, path)?,
            now,
        }))
    }
}
