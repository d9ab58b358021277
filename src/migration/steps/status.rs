//! The source of a migration publishes its progress, for `RUVIO MOVESLOTS STATUS` and coordinators.

use crate::cluster::MigrationStatus;
use crate::shard::Shard;

/// Edits the status of the server's running migration.
pub fn update_status(shard: &Shard, edit: impl FnOnce(&mut MigrationStatus)) {
    shard.server().migrations.update_status(edit);
}
