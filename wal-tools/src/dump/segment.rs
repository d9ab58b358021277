//! A dump can read a single segment that a replica has set aside.

use std::path::Path;

use ruvio::log::layout::MANIFEST;
use ruvio::log::metadata::version_of;
use ruvio::log::{
    Access, FileKind, Generation, Manifest, Position, SegmentFile, SegmentHeaders, ShardFiles,
    SnapshotFile, StorageError,
};
use ruvio::routing::SHARDS_MAX;

use crate::error::Result;
use crate::history::{Catalog, StoredHistory};
use crate::tools::Tools;

impl Tools {
    /// Opens a single segment as a history, with a made-up manifest that lists a snapshot which
    /// does not exist. Returns `None` unless `path` is a segment in a `set-aside-*` directory.
    pub(super) fn open_segment(&self, path: &Path) -> Result<Option<StoredHistory>> {
        let name = path
            .file_name()
            .and_then(|name| FileKind::parse(name.to_str()?));
        let absolute = std::path::absolute(path).unwrap_or(path.into());
        let is_aside = |root: &&Path| {
            root.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"set-aside-"))
        };
        let (Some((FileKind::Segment, id)), Some(root)) =
            (name, absolute.ancestors().nth(2).filter(is_aside))
        else {
            return Ok(None);
        };
        let mut source =
            self.storage_dir(root, MANIFEST, [0; 16])
                .open(path.into(), 0, Access::Read)?;
        let SegmentHeaders { label, opening, .. } = SegmentHeaders::read(&mut source)?;
        let described = label
            .filter(|label| (label.shard as usize) < SHARDS_MAX)
            .zip(opening);
        let (label, opening) =
            described.ok_or(StorageError::damaged(path, 0, "it has no valid header"))?;

        let point = opening.previous.seal.last;

        let mut shards = vec![ShardFiles::default(); label.shard as usize];
        shards.push(ShardFiles {
            retained_after: point.sequence,
            snapshots: vec![SnapshotFile {
                id: 0,
                len: 0,
                op_bytes: 0,
                position: Position {
                    point,
                    time_micros: 0,
                },
            }],
            segments: vec![SegmentFile {
                id,
                len: source.len,
                salt: label.salt,
                seal: None,
            }],
            ..ShardFiles::default()
        });
        let number = opening.generation;
        let forks = vec![0; shards.len()];
        let manifest = Manifest {
            identity: label.identity,
            generations: vec![Generation { number, forks }],
            shards,
        };
        let storage_dir = self.storage_dir(root, MANIFEST, label.identity);
        let catalog = Catalog::for_data_dir(manifest, self.clock.now_micros());
        Ok(Some(StoredHistory {
            format_version: version_of(&*self.disk, path)?,
            // As in a backup, files that the manifest does not list are no damage.
            ..StoredHistory::new(self, storage_dir, catalog, true)
        }))
    }
}
