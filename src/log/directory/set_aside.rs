//! A data directory that is too damaged to open is set aside whole, so that the server can start
//! empty and copy the data from a peer.
//!
//! A marker takes the manifest's place while the files move. It is not a manifest, so a start after
//! a crash finds damage again and never a part of the data. The next attempt then reads the marker,
//! and goes on with the same `set-aside-*` directory.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::data_dir::{lock, publish_manifest, rename_durably};
use super::layout::{
    DELETION_RESERVE, DirLayout, MANIFEST, NEXT_MANIFEST, SLOTS, SNAPSHOT_RESERVE,
};
use super::storage_dir::{StorageDir, create_last_dir};
use crate::log::disk::{Disk, LockedDir};
use crate::log::error::{IoContext, Result, StorageError, unless_damaged};
use crate::log::format::manifest::Manifest;
use crate::log::format::metadata::{MetadataBlock, write_whole};

/// The contents of `MANIFEST` while the files are being moved.
#[derive(Serialize, Deserialize)]
struct Marker {
    /// The name of the `set-aside-*` directory.
    name: String,
}

impl MetadataBlock for Marker {
    const MAGIC: &[u8; 8] = b"RUVIOASD";
    const NAME: &str = "set-aside marker";
}

/// Moves the manifest and all shards' files into a `set-aside-*` directory within `root`, and
/// returns its path. `root` then opens as a new, empty database of `shards` shards. The files
/// `ROLE` and `CLUSTER` stay, since they describe the server and not its data. `seed` gives the new
/// database's identity.
pub fn set_aside_damaged(
    disk: Arc<dyn Disk>,
    root: &Path,
    shards: usize,
    seed: u64,
    now_ms: u64,
) -> Result<PathBuf> {
    let root = &std::path::absolute(root).trying_to("find", root)?;
    let lock = lock(&*disk, root, "Stop it, or choose another --data-dir")?;
    if ![DirLayout::Data, DirLayout::Unlisted].contains(&DirLayout::of(&*disk, root)?) {
        return Err(StorageError::unusable(root, "holds no data to set aside"));
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let identity = rng.u128(..).to_le_bytes();
    let dir = StorageDir::new(disk, root, MANIFEST, identity, rng);
    let disk = &*dir.disk;
    // A killed process may have left a marker that a power cut could still take back.
    lock.sync().trying_to("sync", root)?;

    let names = disk.list(root).trying_to("list", root)?;
    let shard_dirs = Vec::from_iter(names.iter().filter(|name| name.starts_with("shard-")));
    // On a full volume, the reserves make room for the new directories and the manifest.
    for shard_dir in &shard_dirs {
        for reserve in [SNAPSHOT_RESERVE, DELETION_RESERVE] {
            let path = root.join(shard_dir).join(reserve);
            unless(ErrorKind::NotFound, disk.remove(&path)).trying_to("remove", &path)?;
        }
    }
    let aside = match unless_damaged(Marker::read_file(disk, &dir.listing_path))? {
        Some(marker) => root.join(marker.name),
        None => begin(&dir, &*lock, now_ms)?,
    };
    create_last_dir(disk, &aside)?;
    for shard_dir in shard_dirs {
        let (from, to) = (root.join(shard_dir), aside.join(shard_dir));
        create_last_dir(disk, &to)?;
        disk.sync_dir(&aside).trying_to("sync", &aside)?;
        move_files(
            disk,
            &disk.list(&from).trying_to("list", &from)?,
            &from,
            &to,
        )?;
    }
    if names.iter().any(|name| name == SLOTS) {
        move_files(disk, &[SLOTS.into()], root, &aside)?;
    }
    dir.set_up(shards)?;
    let manifest = Manifest::empty(identity, shards, now_ms);
    publish_manifest(&dir, &*lock, NEXT_MANIFEST, &manifest)?;
    Ok(aside)
}

/// Makes the `set-aside-*` directory, gives it the manifest, and puts the marker in its place.
fn begin(dir: &StorageDir, lock: &dyn LockedDir, now_ms: u64) -> Result<PathBuf> {
    let disk = &*dir.disk;
    let aside = dir.create_set_aside_dir(now_ms, 0)?;
    // The damage may be that the manifest is missing.
    let linked = disk.link(&dir.listing_path, &aside.listing_path);
    unless(ErrorKind::NotFound, linked).trying_to("create", &aside.listing_path)?;
    disk.sync_dir(&aside.root).trying_to("sync", &aside.root)?;
    let name = aside.root.file_name().expect("the directory has a name");
    let marker = Marker {
        name: name.to_string_lossy().into(),
    };
    write_whole(disk, &dir.root.join(NEXT_MANIFEST), &marker.encode_block())?;
    rename_durably(dir, lock, NEXT_MANIFEST, MANIFEST)?;
    Ok(aside.root)
}

/// Moves files between directories. Each new name is durable before the old one goes.
fn move_files(disk: &dyn Disk, names: &[String], from: &Path, to: &Path) -> Result {
    for name in names {
        // An attempt that was interrupted may have made the link.
        let linked = disk.link(&from.join(name), &to.join(name));
        unless(ErrorKind::AlreadyExists, linked).trying_to("create", &to.join(name))?;
    }
    disk.sync_dir(to).trying_to("sync", to)?;
    for name in names {
        let path = from.join(name);
        disk.remove(&path).trying_to("remove", &path)?;
    }
    disk.sync_dir(from).trying_to("sync", from)
}

/// Turns an error of the `expected` kind into success.
fn unless(expected: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == expected => Ok(()),
        result => result,
    }
}
