//! A backup whose newest catalog is damaged, or lists missing files, is opened with a catalog that
//! is rebuilt from its files. What that catalog lacks is never passed over in silence.

use std::collections::HashSet;

use ruvio::log::layout::catalog_ids;
use ruvio::log::{self, FileKind, IoContext, StorageDir, StorageError, unless_damaged};

use super::catalog::Catalog;
use super::chain::LogChain;
use super::rebuild::{find_identity, rebuild_catalog};

/// A catalog fault says why a backup's catalog has been rebuilt, and what has been lost.
pub struct CatalogFault {
    /// The damaged catalog, or the first missing file.
    pub cause: StorageError,
    /// The newest intact catalog, which has no chains if there is none.
    pub listed: Catalog,
    /// Whether some listed record cannot be restored to.
    pub lacks_records: bool,
    /// Whether the latest listed record is among those.
    pub lacks_latest: bool,
}

impl CatalogFault {
    /// Returns the error for the first file that `catalog` lists and that is not there.
    pub fn find_missing(
        storage_dir: &StorageDir,
        catalog: &Catalog,
    ) -> log::Result<Option<StorageError>> {
        let mut present = HashSet::new();
        for shard in 0..catalog.chains.first().map_or(0, |chain| chain.ends.len()) {
            present.extend(
                storage_dir
                    .list(shard)?
                    .into_iter()
                    .map(|(kind, id)| (shard, kind, id)),
            );
        }
        let missing = catalog
            .files()
            .into_iter()
            .find(|file| !present.contains(file));
        Ok(missing.map(|(shard, kind, id)| {
            StorageError::damaged(&storage_dir.path(shard, kind, id), 0, "the file is missing")
        }))
    }

    /// Rebuilds the catalog of the backup at `storage_dir`, whose identity need not be set. The rebuilt
    /// catalog has no chains if nothing can be restored.
    pub fn recover(storage_dir: &StorageDir, cause: StorageError) -> log::Result<(Catalog, Self)> {
        let root = &storage_dir.root;
        let names = storage_dir.disk.list(root).trying_to("list", root)?;
        let ids = stored_catalog_ids(storage_dir)?;
        let read = |id: &u64| {
            unless_damaged(Catalog::read(
                &*storage_dir.disk,
                &root.join(FileKind::Catalog.name(*id)),
            ))
            .map(|found| found.map(|catalog| (*id, catalog)))
            .transpose()
        };
        let (listed_id, listed) = match ids.iter().rev().find_map(read).transpose()? {
            Some(listed) => listed,
            None => {
                let identity = find_identity(storage_dir)?.ok_or_else(|| cause.clone())?;
                let chains = Vec::new();
                (0, Catalog { identity, chains })
            }
        };
        let found = (0..).take_while(|shard| names.contains(&format!("shard-{shard}")));
        let shards = listed
            .chains
            .first()
            .map_or(found.count(), |chain| chain.ends.len());
        let rebuilt = rebuild_catalog(
            &storage_dir.with_identity(listed.identity),
            shards,
            (listed_id, &listed.chains),
        )?;
        let is_whole = |chain: &LogChain| rebuilt.chains.iter().any(|it| it.contains(chain));
        let keeps_end = |(old, new): (&LogChain, &LogChain)| {
            new.manifest.generation() > old.manifest.generation()
                || new.manifest.generation() == old.manifest.generation() && new.reaches(&old.ends)
        };
        let fault = Self {
            cause,
            lacks_records: rebuilt.chains.is_empty() || !listed.chains.iter().all(is_whole),
            lacks_latest: listed
                .chains
                .last()
                .zip(rebuilt.chains.last())
                .is_some_and(|pair| !keeps_end(pair)),
            listed,
        };
        Ok((rebuilt, fault))
    }
}

/// Returns the ids of a backup's catalogs, oldest first.
pub fn stored_catalog_ids(storage_dir: &StorageDir) -> log::Result<Vec<u64>> {
    let root = &storage_dir.root;
    let mut ids = Vec::from_iter(catalog_ids(
        &storage_dir.disk.list(root).trying_to("list", root)?,
    ));
    ids.sort_unstable();
    Ok(ids)
}

/// Checks the catalog before the newest, which a rebuild would rely on.
pub fn check_spare_catalog(storage_dir: &StorageDir) -> log::Result {
    let Some(&id) = stored_catalog_ids(storage_dir)?.iter().nth_back(1) else {
        return Ok(());
    };
    match Catalog::read(
        &*storage_dir.disk,
        &storage_dir.root.join(FileKind::Catalog.name(id)),
    ) {
        // A running backup has removed it.
        Err(_) if !stored_catalog_ids(storage_dir)?.contains(&id) => Ok(()),
        read => read.map(drop),
    }
}
