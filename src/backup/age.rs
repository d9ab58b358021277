//! `INFO` and the metrics show the age of each backup that reads the server over the network.

use crate::shard::Shard;

/// A backup's name, which is also that of its consumer, begins with this.
pub const NAME_PREFIX: &str = "backup:";

/// Returns the name of each backup, and the seconds since it last had every write.
///
/// A primary lists the backups that have a consumer, so that it also lists one that has stopped
/// before a restart or a failover. Until such a backup reports, it is as old as the primary's role.
pub fn backup_ages(shard: &Shard) -> Vec<(String, u64)> {
    let backups = &shard.role.backups;
    let consumers = shard.keyspace().consumers().keys();
    let names = if shard.role.takes_writes() {
        let names = consumers.filter_map(|name| str::from_utf8(name).ok());
        Vec::from_iter(names.filter(|name| name.starts_with(NAME_PREFIX)))
    } else {
        Vec::from_iter(backups.names())
    };
    let now_micros = shard.context.clock().now_micros();
    let age_ms = |name: &str| match backups.get(name).map(|it| it.complete_until_micros) {
        Some(until_micros @ 1..) => now_micros.saturating_sub(until_micros) / 1000,
        _ => shard.role.age_ms(),
    };
    Vec::from_iter(
        names
            .into_iter()
            .map(|name| (name.into(), age_ms(name) / 1000)),
    )
}
