//! Tells what a directory holds from the names in it.

use std::path::Path;

use super::{Disk, FileKind, IoContext, Result};

pub const MANIFEST: &str = "MANIFEST";
pub const NEXT_MANIFEST: &str = "MANIFEST.tmp";
/// A restore or an import makes this first, and renames it to the manifest last.
pub const RESTORED_MANIFEST: &str = "MANIFEST.restoring";
pub const SLOTS: &str = "SLOTS";
pub const NEXT_SLOTS: &str = "SLOTS.tmp";
pub const ROLE: &str = "ROLE";
pub const NEXT_ROLE: &str = "ROLE.tmp";
pub const CLUSTER: &str = "CLUSTER";
pub const NEXT_CLUSTER: &str = "CLUSTER.tmp";
/// The two files of unused space in a shard's directory.
pub const SNAPSHOT_RESERVE: &str = "snapshot.reserve";
pub const DELETION_RESERVE: &str = "deletion.reserve";
pub const NEXT_CATALOG: &str = "catalog.tmp";

pub const UNFINISHED_RESTORE: &str = "holds a restore that did not finish, or an import. Run `wal-tools restore` again, or `wal-tools import`";

#[derive(Debug, PartialEq, Eq)]
pub enum DirLayout {
    /// Nothing that could be lost.
    Empty,
    Data,
    /// With the id of its newest catalog.
    Backup(u64),
    UnfinishedRestore,
    /// A shard's files, and nothing that lists them.
    Unlisted,
    /// With the name of something that is not ours.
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
            } else if ![NEXT_MANIFEST, NEXT_CATALOG, "lost+found"].contains(&&*name)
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
