//! What a backup holds. Each change to it is a new catalog file, so no file is ever rewritten.

use std::path::Path;

use serde::{Deserialize, Serialize};

use ruvio::log::metadata::MetadataBlock;
use ruvio::log::{Disk, FileKind, Manifest, Position, Result, StorageError};

/// A shard, and the kind and id of a file of it.
pub type StoredFile = (usize, FileKind, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub identity: [u8; 16],
    /// Oldest first. There is none until the first backup is complete.
    pub spans: Vec<Span>,
}

/// A base and an unbroken log after it. A gap, or a history that went another way, starts the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub manifest: Manifest,
    /// Where each shard's log ends. A data directory does not say.
    pub ends: Vec<Position>,
    /// It holds every record that was written before this time.
    pub seen_until_micros: u64,
}

impl MetadataBlock for Catalog {
    const MAGIC: &[u8; 8] = b"RUVIOCAT";
    const NAME: &str = "backup catalog";
}

impl Catalog {
    pub fn of_data(manifest: Manifest, seen_until_micros: u64) -> Self {
        Self {
            identity: manifest.identity,
            spans: vec![Span {
                manifest,
                ends: Vec::new(),
                seen_until_micros,
            }],
        }
    }

    pub fn read(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let catalog = Self::read_file(disk, path)?;
        for Span { manifest, ends, .. } in &catalog.spans {
            manifest.check(path)?;
            if manifest.identity != catalog.identity || ends.len() != manifest.shards.len() {
                return Err(StorageError::damaged(path, 0, "it contradicts itself"));
            }
        }
        Ok(catalog)
    }

    /// Oldest first.
    pub fn files(&self) -> Vec<StoredFile> {
        let mut all = Vec::new();
        for span in &self.spans {
            for (shard, files) in span.manifest.shards.iter().enumerate() {
                all.extend(files.files().map(|(kind, id)| (shard, kind, id)));
            }
        }
        all.sort_by_key(|(_, _, id)| *id);
        all
    }
}
