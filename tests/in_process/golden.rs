//! The directories in `tests/golden` are loaded onto the simulated disk, as `/srv/data`.

use std::path::{Path, PathBuf};

use super::rig::{Rig, config};
use super::sim_disk::SimDisk;
use crate::clock::TestClock;
use crate::config::Durability;

/// The digest of the data in `v1`, `v2` and their backups.
pub const DIGEST: &str = "1b26dad5caf73549f747c998ea4ef793";

fn golden_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/golden")
        .join(name)
}

pub fn write_golden(name: &str, disk: &SimDisk, from: &str) {
    let root = golden_path(name);
    if root.exists() {
        std::fs::remove_dir_all(&root).unwrap();
    }
    for (path, bytes) in disk.files() {
        if let Ok(relative) = path.strip_prefix(from) {
            std::fs::create_dir_all(root.join(relative).parent().unwrap()).unwrap();
            std::fs::write(root.join(relative), bytes).unwrap();
        }
    }
}

pub fn golden(name: &str) -> SimDisk {
    let root = golden_path(name);
    let disk = SimDisk::default();
    let paths_in = |dir: &Path| dir.read_dir().unwrap().map(|file| file.unwrap().path());
    let shard_dirs = paths_in(&root).filter(|path| path.is_dir());
    let all = paths_in(&root).chain(shard_dirs.flat_map(|dir| paths_in(&dir)));
    for path in all.filter(|path| path.is_file()) {
        let place = Path::new("/srv/data").join(path.strip_prefix(&root).unwrap());
        disk.edit(&place, |bytes| *bytes = std::fs::read(&path).unwrap());
    }
    disk
}

pub fn open(disk: SimDisk) -> crate::log::Result<Rig> {
    Rig::open(config(Durability::Always), disk, TestClock::new())
}
