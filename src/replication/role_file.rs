//! The role file stores the role that commands have given a server, or that coordinators manage the
//! server. It overrides the settings.

use serde::{Deserialize, Serialize};

use crate::cluster::{MemberId, Role, RoleState};
use crate::config::{Config, ReplicationRole};
use crate::log::layout::{NEXT_ROLE, ROLE};
use crate::log::metadata::MetadataBlock;
use crate::log::{DataDir, Lineage, Result, StorageError};
use crate::record::codec;

/// The contents of the file `ROLE` in the data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoleFile {
    /// The role from `REPLICAOF`, or `None` if the settings or coordinators decide it.
    pub role: Option<Role>,
    /// The epoch of the last assignment.
    pub epoch: u64,
    /// The group's history in that epoch.
    pub assigned: Option<Lineage>,
    /// By shard, the record that completes a full resync. It is empty unless a full resync is
    /// unfinished.
    pub complete_at: Vec<u64>,
    /// Whether the server has had an assignment. It then starts fenced, whatever its settings say.
    pub is_managed: bool,
    /// The id that coordinators have given this disk.
    pub member: Option<MemberId>,
    /// Whether the group has other members, from which this server can get its data back.
    pub has_peers: bool,
}

/// The role file of format version 1.
#[derive(Deserialize)]
struct RoleFileVersion1 {
    role: Option<Role>,
    epoch: u64,
    assigned: Option<Lineage>,
    complete_at: Vec<u64>,
    /// Only coordinators' assignments set this, and `REPLICAOF` cleared it.
    is_in_sync: bool,
}

impl From<RoleFileVersion1> for RoleFile {
    fn from(old: RoleFileVersion1) -> Self {
        Self {
            is_managed: old.is_in_sync || old.assigned.is_some(),
            role: old.role,
            epoch: old.epoch,
            assigned: old.assigned,
            complete_at: old.complete_at,
            member: None,
            has_peers: false,
        }
    }
}

impl MetadataBlock for RoleFile {
    const MAGIC: &[u8; 8] = b"RUVIOROL";
    const NAME: &str = "role file";

    fn decode_body(version: u32, body: &[u8]) -> std::result::Result<Self, String> {
        let decoded = match version {
            1 => codec::decode_owning::<RoleFileVersion1>(body).map(Self::from),
            _ => codec::decode_owning(body),
        };
        decoded.map_err(|error| error.to_string())
    }
}

impl RoleFile {
    pub fn read(dir: &DataDir) -> Result<Self> {
        let file = Self::read_if_there(&*dir.disk, &dir.root, ROLE)?;
        let remember = |file: &Self| dir.remember_file(ROLE, &file.encode_block());
        Ok(file.inspect(remember).unwrap_or_default())
    }

    /// Reads the file at start-up. A managed server does without a damaged one, since coordinators
    /// give it its role, and count a disk without an id as new.
    pub fn read_at_start(dir: &DataDir, config: &Config) -> Result<Self> {
        match Self::read(dir) {
            Err(damage @ StorageError::Damaged { .. })
                if config.replication_role == ReplicationRole::Managed =>
            {
                tracing::error!("{damage}. This server joins its group as a new member");
                Ok(Self::default())
            }
            read => read,
        }
    }

    /// Returns the role state with which the server starts.
    pub fn initial_state(&self, config: &Config) -> RoleState {
        let configured = match config.replication_role {
            ReplicationRole::Managed => None,
            _ if self.is_managed => {
                tracing::warn!(
                    "coordinators have managed this server, so it serves nothing until they assign it a \
                     role. Set replication-role to managed. To run it on its own, stop it and delete the file {ROLE}"
                );
                None
            }
            ReplicationRole::Off => Some(Role::Off),
            ReplicationRole::Primary => Some(Role::Primary),
            ReplicationRole::Replica => Some(Role::Replica(config.replication_primary.clone())),
        };
        let role = match (&configured, &self.role) {
            // The disk may have gone back, and the group may have moved on.
            (None, _) => Role::Replica(None),
            (Some(configured), Some(stored)) => {
                if stored != configured && *configured != Role::Off {
                    tracing::warn!("the role in the file {ROLE} overrides replication-role");
                }
                stored.clone()
            }
            (Some(configured), None) => configured.clone(),
        };
        RoleState {
            loading_since_ms: (role.is_replica() && !self.complete_at.is_empty()).then_some(0),
            is_managed: configured.is_none(),
            role,
            ..RoleState::default()
        }
    }

    pub fn write(&self, dir: &DataDir) -> Result {
        dir.replace_file(ROLE, NEXT_ROLE, &self.encode_block())
    }
}
