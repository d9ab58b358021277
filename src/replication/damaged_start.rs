//! A managed member that finds its files damaged at start-up sets them aside and starts empty. The
//! coordinators then count it as a new disk, and it gets the data back from its group.

use std::sync::Arc;

use super::role_file::RoleFile;
use crate::log::layout::ROLE;
use crate::log::metadata::MetadataBlock;
use crate::log::{Result, StorageError, set_aside_damaged};
use crate::shard::{RecoveredShard, ShardSetup};

/// Recovers all shards like `ShardSetup::open`. Damage is an error only if no group can mend it.
pub fn open_or_set_aside(setup: &ShardSetup) -> Result<Vec<RecoveredShard>> {
    let config = setup.config;
    let has_peers = || {
        // If the role file cannot be read either, the damage is what the operator must hear of.
        let file = RoleFile::read_if_there(&*setup.disk, &config.data_dir, ROLE);
        file.is_ok_and(|file| file.is_some_and(|file| file.has_peers))
    };
    match setup.open() {
        Err(damage @ StorageError::Damaged { .. }) if has_peers() => {
            let disk = Arc::clone(&setup.disk);
            let path = set_aside_damaged(
                disk,
                &config.data_dir,
                config.shards,
                setup.storage_seed,
                setup.clock.now_ms(),
            )?;
            tracing::error!(
                "{damage}. The files are kept in {}, and this server gets the data from its group",
                path.display()
            );
            setup.open()
        }
        opened => opened,
    }
}
