//! The manifest lists a data directory's files. A file that is not listed holds no part of the
//! data.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file_kind::FileKind;
use super::lineage::{Generation, Lineage, kept_of, shared_between};
use super::metadata::MetadataBlock;
use super::shard_files::ShardFiles;
use crate::log::disk::Disk;
use crate::log::error::{Result, StorageError};

pub const MANIFEST: &str = "MANIFEST";

/// `Manifest` holds the contents of the `MANIFEST` file: the directory's history, and each shard's
/// files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// A random value that all copies of one history share.
    pub identity: [u8; 16],
    /// The generations, oldest first. There is at least one.
    pub generations: Vec<Generation>,
    pub shards: Vec<ShardFiles>,
}

impl MetadataBlock for Manifest {
    const MAGIC: &[u8; 8] = b"RUVIOMAN";
    const NAME: &str = "manifest";
}

impl Manifest {
    /// Returns the manifest of a new history, which has no files.
    pub fn empty(identity: [u8; 16], shards: usize, now_ms: u64) -> Self {
        Self {
            identity,
            generations: vec![Generation {
                number: now_ms.max(1),
                forks: vec![0; shards],
            }],
            shards: vec![ShardFiles::default(); shards],
        }
    }

    pub fn read(disk: &dyn Disk, root: &Path) -> Result<Self> {
        let path = root.join(MANIFEST);
        let manifest = Self::read_file(disk, &path)?;
        manifest.check(&path).map(|()| manifest)
    }

    /// Checks the invariants that the other methods rely on.
    pub fn check(&self, path: &Path) -> Result {
        let fits = |generation: &Generation| generation.forks.len() == self.shards.len();
        let has_base = |files: &ShardFiles| {
            files.oldest().point.sequence == files.retained_after
                && files
                    .snapshots
                    .is_sorted_by_key(|base| base.position.point.sequence)
        };
        let is_consistent = !self.generations.is_empty()
            && self.generations.iter().all(fits)
            && self.shards.iter().all(has_base);
        if !is_consistent {
            return Err(StorageError::damaged(path, 0, "it contradicts itself"));
        }
        Ok(())
    }

    pub fn generation(&self) -> u64 {
        self.generations
            .last()
            .expect("a checked manifest has a generation")
            .number
    }

    pub fn lineage(&self) -> Lineage {
        Lineage {
            identity: self.identity,
            generations: self.generations.clone(),
        }
    }

    /// Returns a manifest of the same files as part of `lineage`, or `None` if the shard counts
    /// differ.
    pub fn with_lineage(&self, lineage: &Lineage) -> Option<Self> {
        (lineage.shard_count() == Some(self.shards.len())).then(|| Self {
            identity: lineage.identity,
            generations: lineage.generations.clone(),
            shards: self.shards.clone(),
        })
    }

    /// Returns the generation in which a record was written.
    pub fn generation_of(&self, shard: usize, sequence: u64) -> u64 {
        let mut generations = self.generations.iter();
        let writer = generations.rfind(|generation| generation.forks[shard] < sequence);
        writer.unwrap_or(&self.generations[0]).number
    }

    /// Returns the last record of `generation` that is still part of this history, or `None` if
    /// that generation is not in this history.
    pub fn kept_of(&self, generation: u64, shard: usize) -> Option<u64> {
        kept_of(&self.generations, generation, shard)
    }

    /// Returns the last record that the two histories can have in common.
    pub fn shared_with(&self, other: &Self, shard: usize) -> Option<u64> {
        shared_between(&self.generations, &other.generations, shard)
            .filter(|_| self.identity == other.identity)
    }

    /// Returns whether `path` names one of the shard's listed files.
    pub fn lists(&self, shard: usize, path: &Path) -> bool {
        let file = path
            .file_name()
            .and_then(|name| FileKind::parse(name.to_str()?));
        self.shards[shard]
            .files()
            .any(|listed| Some(listed) == file)
    }

    /// Starts a generation after the records `forks`, numbered above `floor` and its parent.
    pub fn fork(&mut self, forks: Vec<u64>, now_ms: u64, floor: u64) {
        let mut lineage = self.lineage();
        lineage.fork(forks, now_ms, floor);
        self.generations = lineage.generations;
    }
}
