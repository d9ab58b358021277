//! The file `CLUSTER` stores the newest cluster map that a server has had.

use serde::{Deserialize, Serialize};

use super::logged_map::logged_map;
use crate::cluster::ClusterMap;
use crate::config::Config;
use crate::log::layout::{CLUSTER, NEXT_CLUSTER};
use crate::log::metadata::MetadataBlock;
use crate::log::{DataDir, Result, StorageError};
use crate::store::Keyspace;

/// The map file holds a cluster map, and the name of the group that this server belongs to.
#[derive(Serialize, Deserialize)]
pub struct MapFile {
    group: String,
    /// The map is stored as JSON, so that it can gain fields.
    map: String,
}

impl MetadataBlock for MapFile {
    const MAGIC: &[u8; 8] = b"RUVIOMAP";
    const NAME: &str = "cluster map";
}

impl MapFile {
    /// Replaces the file atomically.
    pub fn write(dir: &DataDir, group: String, map: &ClusterMap) -> Result {
        let map = serde_json::to_string(map).expect("all keys in a cluster map are strings");
        let bytes = Self { group, map }.encode_block();
        dir.replace_file(CLUSTER, NEXT_CLUSTER, &bytes)
    }

    /// Returns the map that a server starts with: that of the file, or else that in `keyspace`, which
    /// is shard 0's, or `configured`, which comes from the setting `cluster-topology`.
    pub fn newest(
        dir: &DataDir,
        keyspace: &Keyspace,
        config: &Config,
        configured: Option<ClusterMap>,
    ) -> Result<Option<ClusterMap>> {
        let path = dir.root.join(CLUSTER);
        let Some(Self { group, map }) = Self::read_if_there(&*dir.disk, &dir.root, CLUSTER)? else {
            let logged = logged_map(keyspace, config).map_err(|cause| {
                let reason = format!("has a cluster map in its log that does not fit: {cause}");
                StorageError::unusable(&dir.root, reason)
            })?;
            return Ok(logged.or(configured));
        };
        if config.cluster_group.as_ref() != Some(&group) {
            let reason = format!(
                "says that this server is in the group {group} of a cluster. Start with \
                 --cluster-group {group}, or delete the file to use the data on its own"
            );
            return Err(StorageError::unusable(&path, reason));
        }
        let stored: ClusterMap =
            serde_json::from_str(&map).map_err(|error| StorageError::damaged(&path, 0, error))?;
        // A map from coordinators always wins: a topology file could only give a slot a second
        // owner.
        if let Some(configured) = configured
            && stored.identity.is_none()
            && configured.version >= stored.version
        {
            return Ok(Some(configured));
        }
        stored
            .check()
            .and_then(|()| stored.check_member(&group, config.shards))
            .map_err(|cause| StorageError::unusable(&path, format!("does not fit: {cause}")))?;
        Ok(Some(stored))
    }
}
