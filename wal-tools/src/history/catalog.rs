//! A catalog lists what a backup holds. Each change makes a new catalog file, so no file is ever
//! rewritten.

use std::path::Path;

use ruvio::log::metadata::MetadataBlock;
use ruvio::log::{Disk, FileKind, Manifest, Position, Result, StorageError};
use ruvio::record::codec;
use serde::{Deserialize, Serialize};

use super::chain::LogChain;

/// A file is identified by its shard, its kind and its id.
pub type FileRef = (usize, FileKind, u64);

/// A catalog lists the log chains of a history. A backup stores its catalog in a file, and a data
/// directory's catalog is made from its manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub identity: [u8; 16],
    /// The chains, in the order in which they were last written. There is no chain until the first
    /// backup is complete.
    pub chains: Vec<LogChain>,
}

/// A chain in format version 1, with its manifest, its ends and the time until which it was seen.
type LogChainVersion1 = (Manifest, Vec<Position>, u64);

impl MetadataBlock for Catalog {
    const MAGIC: &[u8; 8] = b"RUVIOCAT";
    const NAME: &str = "backup catalog";

    fn decode_body(version: u32, body: &[u8]) -> std::result::Result<Self, String> {
        let decoded = match version {
            1 => codec::decode_owning(body).map(Self::from_version_1),
            _ => codec::decode_owning(body),
        };
        decoded.map_err(|error| error.to_string())
    }
}

impl Catalog {
    pub fn for_data_dir(manifest: Manifest, seen_until_micros: u64) -> Self {
        Self {
            identity: manifest.identity,
            chains: vec![LogChain {
                seen_until_micros,
                ..LogChain::new(manifest, Vec::new())
            }],
        }
    }

    fn from_version_1((identity, chains): ([u8; 16], Vec<LogChainVersion1>)) -> Self {
        let chain = |(manifest, ends, seen_until_micros)| LogChain {
            seen_until_micros,
            ..LogChain::new(manifest, ends)
        };
        let chains = chains.into_iter().map(chain).collect();
        let mut catalog = Self { identity, chains };
        // Version 1 does not store its gaps. A catalog that contradicts itself is refused later.
        if catalog.check(Path::new("")).is_ok() {
            catalog.derive_gaps();
        }
        catalog
    }

    /// Sets each chain's gaps from the chains before it, for a catalog that has no record of them.
    pub(super) fn derive_gaps(&mut self) {
        for index in 1..self.chains.len() {
            let (earlier, later) = self.chains.split_at_mut(index);
            later[0].gaps = later[0].find_gaps(&*earlier);
        }
    }

    pub fn read(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let catalog = Self::read_file(disk, path)?;
        catalog.check(path).map(|()| catalog)
    }

    fn check(&self, path: &Path) -> Result {
        for LogChain {
            manifest,
            ends,
            gaps,
            ..
        } in &self.chains
        {
            manifest.check(path)?;
            if manifest.identity != self.identity
                || ends.len() != manifest.shards.len()
                || ends.len() != self.chains[0].ends.len()
                || gaps.iter().any(|(shard, _)| *shard >= ends.len())
            {
                return Err(StorageError::damaged(path, 0, "it contradicts itself"));
            }
        }
        Ok(())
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
        all.dedup();
        all
    }
}
