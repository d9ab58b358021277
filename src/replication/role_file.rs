//! The role file stores the role that commands have given a server. It overrides the settings.

use serde::{Deserialize, Serialize};

use crate::cluster::{Role, RoleState};
use crate::config::{Config, ReplicationRole};
use crate::log::layout::{NEXT_ROLE, ROLE};
use crate::log::metadata::{MetadataBlock, write_whole};
use crate::log::{DataDir, Lineage, Result};

/// The contents of the file `ROLE` in the data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoleFile {
    /// The role, or `None` if the settings decide it.
    pub role: Option<Role>,
    /// The epoch of the last assignment.
    pub epoch: u64,
    /// The history that coordinators have told this replica to follow.
    pub assigned: Option<Lineage>,
    /// By shard, the record that completes a full resync. It is empty unless a full resync is
    /// unfinished.
    pub complete_at: Vec<u64>,
    /// Whether the server has led its group or caught up with the group's primary, and only
    /// coordinators have changed its role since. Otherwise it may have lost writes that it had
    /// confirmed.
    pub is_in_sync: bool,
}

impl MetadataBlock for RoleFile {
    const MAGIC: &[u8; 8] = b"RUVIOROL";
    const NAME: &str = "role file";
}

impl RoleFile {
    pub fn read(dir: &DataDir) -> Result<Self> {
        Ok(Self::read_if_there(&*dir.disk, &dir.root, ROLE)?.unwrap_or_default())
    }

    /// Returns the role state with which the server starts.
    pub fn initial_state(&self, config: &Config) -> RoleState {
        let configured = match config.replication_role {
            ReplicationRole::Off => Role::Off,
            ReplicationRole::Primary => Role::Primary,
            ReplicationRole::Replica => Role::Replica(config.replication_primary.clone()),
        };
        let role = self.role.clone().unwrap_or(configured.clone());
        if role != configured && configured != Role::Off {
            tracing::warn!("the role in the file {ROLE} overrides replication-role");
        }
        RoleState {
            loading_since_ms: (role.is_replica() && !self.complete_at.is_empty()).then_some(0),
            // A replica's assignment may not have been carried out in full, and is given again.
            epoch: if role.is_replica() { 0 } else { self.epoch },
            is_in_sync: self.is_in_sync,
            role,
            ..RoleState::default()
        }
    }

    pub fn write(&self, dir: &DataDir) -> Result {
        write_whole(&*dir.disk, &dir.root.join(NEXT_ROLE), &self.encode_block())?;
        dir.rename_durably(NEXT_ROLE, ROLE)
    }
}
