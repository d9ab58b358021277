//! A cluster's primary also keeps the coordinators' map in shard 0's log, so that a backup has it.
//!
//! A running server goes by the file `CLUSTER`, which a replica needs before it has any log. The
//! logged map is used when that file is missing, as it is after a restore.

use crate::cluster::ClusterMap;
use crate::config::Config;
use crate::record::{DefinitionEdit, DefinitionKind, Op};
use crate::shard::Shard;
use crate::store::Keyspace;

const KIND: DefinitionKind = DefinitionKind::ClusterMap;

/// Returns the map that shard 0's keyspace has for the server's group, if it fits the settings.
pub fn logged_map(keyspace: &Keyspace, config: &Config) -> Result<Option<ClusterMap>, String> {
    let Some(group) = &config.cluster_group else {
        return Ok(None);
    };
    let Some(json) = keyspace.definitions().get(KIND, group.as_bytes()) else {
        return Ok(None);
    };
    let map: ClusterMap = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    map.check()?;
    map.check_member(group, config.shards)?;
    Ok(Some(map))
}

/// The map logger keeps shard 0's log in line with the map that the shard serves by.
#[derive(Default)]
pub struct MapLogger {
    /// The shard's counts of reloads and demotions, and the map's version, when it last did so.
    checked: Option<(u32, u32, u64)>,
}

impl MapLogger {
    #[inline]
    pub fn step(&mut self, shard: &mut Shard) {
        if shard.index() != 0 || !shard.role.takes_writes() {
            return;
        }
        let version = shard.routes.map().map_or(0, |map| map.version);
        let state = (shard.reloads(), shard.role.demotions(), version);
        if self.checked != Some(state) && log_map(shard) {
            self.checked = Some(state);
        }
    }
}

/// Logs the shard's map unless the log has it. Returns false if that must be tried again later.
#[cold]
fn log_map(shard: &mut Shard) -> bool {
    let group = shard.config().cluster_group.clone();
    let definitions = shard.keyspace().definitions();
    // A server that has left a group may write any slot, so that group's map must not come back.
    let mut others: Vec<Vec<u8>> = definitions
        .iter(KIND)
        .map(|(name, _)| name.into())
        .collect();
    others.retain(|name| group.as_ref().is_none_or(|own| own.as_bytes() != name));
    let mut ops: Vec<_> = others
        .iter()
        .map(|name| Op::of_shard(name, DefinitionEdit::Delete(KIND)))
        .collect();
    let json;
    // A map without an identity comes from a topology file, which is a part of the settings.
    if let Some((group, map)) = group.as_ref().zip(shard.routes.map())
        && map.identity.is_some()
    {
        // A logged map is trusted after a restore, so every shard must have accepted it.
        if shard.server().agreed_version() < map.version {
            return false;
        }
        let map = ClusterMap {
            holder: None,
            ..ClusterMap::clone(map)
        };
        json = serde_json::to_vec(&map).expect("all keys in a cluster map are strings");
        if definitions
            .get(KIND, group.as_bytes())
            .is_none_or(|logged| **logged != *json)
        {
            let edit = DefinitionEdit::Set {
                kind: KIND,
                body: &json,
            };
            ops.push(Op::of_shard(group.as_bytes(), edit));
        }
    }
    if !ops.is_empty() {
        shard.commit_deferrable(&ops);
    }
    true
}
