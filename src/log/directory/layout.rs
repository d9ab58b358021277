//! The fixed file names of a data directory or a backup are defined here. `DirLayout` tells from
//! them what a directory holds.

use std::path::Path;

use crate::log::disk::Disk;
use crate::log::error::{IoContext, Result};
use crate::log::format::file_kind::FileKind;
pub use crate::log::format::manifest::MANIFEST;

pub const NEXT_MANIFEST: &str = "MANIFEST.tmp";
/// A restore or an import creates this file first, and renames it to the manifest last.
pub const RESTORED_MANIFEST: &str = "MANIFEST.restoring";
/// A restore leaves this file in the directory that it has made.
pub const RESTORED: &str = "RESTORED";
pub const SLOTS: &str = "SLOTS";
pub const NEXT_SLOTS: &str = "SLOTS.tmp";
pub const ROLE: &str = "ROLE";
pub const NEXT_ROLE: &str = "ROLE.tmp";
pub const EXTENT: &str = "EXTENT";
pub const CLUSTER: &str = "CLUSTER";
pub const NEXT_CLUSTER: &str = "CLUSTER.tmp";
/// This file in a shard's directory holds unused space for the next snapshot.
pub const SNAPSHOT_RESERVE: &str = "snapshot.reserve";
/// This file in a shard's directory holds unused space for logging deletions on a full volume.
pub const DELETION_RESERVE: &str = "deletion.reserve";
pub const NEXT_CATALOG: &str = "catalog.tmp";

pub const UNFINISHED_RESTORE: &str = "holds a restore that did not finish, or an import. Run `wal-tools restore` again, or `wal-tools import`";

/// `DirLayout` says what a directory holds, judging by the names in it.
#[derive(Debug, PartialEq, Eq)]
pub enum DirLayout {
    /// The directory holds nothing that could be lost.
    Empty,
    /// The directory has a manifest.
    Data,
    /// The directory is a backup, whose newest catalog has this id.
    Backup(u64),
    UnfinishedRestore,
    /// The directory holds a shard's files, but nothing that lists them.
    Unlisted,
    /// The directory holds a file with this name, which is not Ruvio's.
    Foreign(String),
}

impl DirLayout {
    pub fn of(disk: &dyn Disk, root: &Path) -> Result<Self> {
        let mut names = disk.list(root).trying_to("list", root)?;
        names.sort();
        if names.iter().any(|name| name == MANIFEST) {
            return Ok(Self::Data);
        }
        if let Some(id) = catalog_ids(&names).max() {
            return Ok(Self::Backup(id));
        }
        if names.iter().any(|name| name == RESTORED_MANIFEST) {
            return Ok(Self::UnfinishedRestore);
        }
        let mut layout = Self::Empty;
        for name in names {
            let path = root.join(&name);
            if name.starts_with("shard-") {
                if !disk.list(&path).trying_to("list", &path)?.is_empty() {
                    return Ok(Self::Unlisted);
                }
            } else if ![NEXT_MANIFEST, NEXT_CATALOG, EXTENT, "lost+found"].contains(&&*name)
                && !name.starts_with('.')
                && layout == Self::Empty
            {
                layout = Self::Foreign(name);
            }
        }
        Ok(layout)
    }
}

pub fn catalog_ids(names: &[String]) -> impl Iterator<Item = u64> {
    let files = names.iter().filter_map(|name| FileKind::parse(name));
    files.filter_map(|(kind, id)| (kind == FileKind::Catalog).then_some(id))
}
