//! A server that replicates keeps the extent of its log in a file, for the tools on its machine.
//! Without the file, they take the log to be up to date, and all of it to be committed.

use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::extent::LogExtent;
use crate::cluster::Role;
use crate::log::layout::EXTENT;
use crate::log::metadata::MetadataBlock;
use crate::log::{DataDir, Disk, DiskFile, IoContext, Result, unless_damaged};
use crate::runtime::ShardHandle;

/// A running server renews the file this often.
pub const EXTENT_INTERVAL: Duration = Duration::from_millis(100);
/// A read that meets a write sees a wrong checksum, and is repeated this many times at most.
const READS_MAX: usize = 4;

impl MetadataBlock for LogExtent {
    const MAGIC: &[u8; 8] = b"RUVIOEXT";
    const NAME: &str = "extent file";
}

impl LogExtent {
    /// Reads the file in the data directory `root`, if there is one. The file is never synced, so
    /// one that is damaged gives an extent with no committed record and no covered time.
    pub fn read(disk: &dyn Disk, root: &Path) -> Result<Option<Self>> {
        for _ in 0..READS_MAX {
            if let Some(extent) = unless_damaged(Self::read_if_there(disk, root, EXTENT))? {
                return Ok(extent);
            }
        }
        Ok(Some(Self {
            has_commit_point: true,
            ..Self::default()
        }))
    }
}

/// Keeps the file up to date for as long as the server runs.
pub async fn publish_extent(handle: Rc<ShardHandle>) {
    let mut file = None;
    let mut is_removed = false;
    let mut has_failed = false;
    loop {
        let (dir, replicates) = handle.with(|shard| {
            let dir = shard.log().data_dir().cloned();
            (dir, shard.role.state().role != Role::Off)
        });
        let extent = match replicates {
            true => LogExtent::sample(&handle, 0).await,
            false => None,
        };
        if let Some(dir) = dir.filter(|_| extent.is_some() || !replicates && !is_removed) {
            let write = spawn_blocking(move || (store(&dir, &mut file, extent), file));
            // The blocking pool drops its jobs only when the server stops.
            let Ok((stored, open)) = write.await else {
                return;
            };
            file = open;
            is_removed = !replicates && stored.is_ok();
            if let (false, Err(error)) = (has_failed, &stored) {
                tracing::warn!(
                    "{error}. Backups on this machine cannot tell that they are up to date"
                );
            }
            has_failed = stored.is_err();
        }
        tokio::time::sleep(EXTENT_INTERVAL).await;
    }
}

/// Writes `extent` in place, which costs the file system least. Without one, removes the file.
fn store(dir: &DataDir, file: &mut Option<Arc<dyn DiskFile>>, extent: Option<LogExtent>) -> Result {
    // The path may name another server's directory by now.
    if !dir.is_in_place()? {
        return Ok(());
    }
    let path = dir.root.join(EXTENT);
    let Some(extent) = extent else {
        *file = None;
        return match dir.disk.remove(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.trying_to("remove", &path),
        };
    };
    let file = match file {
        Some(file) if file.is_at(&path).trying_to("find", &path)? => file,
        _ => file.insert(dir.disk.create(&path).trying_to("create", &path)?),
    };
    file.write_at(0, &extent.encode_block())
        .trying_to("write", &path)
}
