//! A catalog lists what a backup holds. Each change makes a new catalog file, so no file is ever
//! rewritten.

use std::path::Path;

use ruvio::log::metadata::MetadataBlock;
use ruvio::log::{Disk, FileKind, Manifest, Result, StorageError};
use serde::{Deserialize, Serialize};

use super::chain::LogChain;

/// A file is identified by its shard, its kind and its id.
pub type FileRef = (usize, FileKind, u64);

/// A catalog lists the log chains of a history. A backup stores its catalog in a file, and a data
/// directory's catalog is made from its manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub identity: [u8; 16],
    /// The chains, oldest first. There is no chain until the first backup is complete.
    pub chains: Vec<LogChain>,
}

impl MetadataBlock for Catalog {
    const MAGIC: &[u8; 8] = b"RUVIOCAT";
    const NAME: &str = "backup catalog";
}

impl Catalog {
    pub fn for_data_dir(manifest: Manifest, seen_until_micros: u64) -> Self {
        Self {
            identity: manifest.identity,
            chains: vec![LogChain {
                manifest,
                ends: Vec::new(),
                seen_until_micros,
            }],
        }
    }

    pub fn read(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let catalog = Self::read_file(disk, path)?;
        for LogChain { manifest, ends, .. } in &catalog.chains {
            manifest.check(path)?;
            if manifest.identity != catalog.identity || ends.len() != manifest.shards.len() {
                return Err(StorageError::damaged(path, 0, "it contradicts itself"));
            }
        }
        Ok(catalog)
    }

    /// Returns all files that the chains list, oldest first.
    pub fn files(&self) -> Vec<FileRef> {
        let mut all = Vec::new();
        for chain in &self.chains {
            for (shard, files) in chain.manifest.shards.iter().enumerate() {
                all.extend(files.files().map(|(kind, id)| (shard, kind, id)));
            }
        }
        all.sort_by_key(|(_, _, id)| *id);
        all
    }
}
