//! The newest map that a server of a cluster has had.

use serde::{Deserialize, Serialize};

use crate::cluster::ClusterMap;
use crate::config::Config;
use crate::log::layout::{CLUSTER, NEXT_CLUSTER};
use crate::log::metadata::{MetadataBlock, write_whole};
use crate::log::{DataDir, Result, StorageError};

#[derive(Serialize, Deserialize)]
pub struct MapFile {
    group: String,
    /// As JSON, which can gain fields.
    map: String,
}

impl MetadataBlock for MapFile {
    const MAGIC: &[u8; 8] = b"RUVIOMAP";
    const NAME: &str = "cluster map";
}

impl MapFile {
    pub fn write(dir: &DataDir, group: String, map: &ClusterMap) -> Result {
        let map = serde_json::to_string(map).expect("it has only text for keys");
        let bytes = Self { group, map }.encode_block();
        write_whole(&*dir.disk, &dir.root.join(NEXT_CLUSTER), &bytes)?;
        dir.rename_durably(NEXT_CLUSTER, CLUSTER)
    }

    /// The map that a server starts with: the stored one, or the one in its settings.
    pub fn newest(
        dir: &DataDir,
        config: &Config,
        listed: Option<ClusterMap>,
    ) -> Result<Option<ClusterMap>> {
        let path = dir.root.join(CLUSTER);
        let Some(Self { group, map }) = Self::read_if_there(&*dir.disk, &dir.root, CLUSTER)? else {
            return Ok(listed);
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
        // Once coordinators have taken over, a file could only give a slot a second owner.
        let wins =
            |listed: &ClusterMap| stored.identity.is_none() && listed.version >= stored.version;
        if let Some(listed) = listed.filter(wins) {
            return Ok(Some(listed));
        }
        let checked = stored
            .check()
            .and_then(|()| stored.check_member(&group, config.shards));
        checked.map_err(|cause| StorageError::unusable(&path, format!("does not fit: {cause}")))?;
        Ok(Some(stored))
    }
}
