//! These functions list the fields of `INFO` for one shard.

use super::fields::Rule::{First, Greatest, Least, Sum, Worst};
use super::fields::{Fields, Part};
use crate::admin::login::server_mode;
use crate::admin::status::Status;
use crate::backup::backup_ages;
use crate::changes::ConsumerState;
use crate::cluster::Role;
use crate::config::Durability;
use crate::resp::REDIS_VERSION;
use crate::shard::Control;
use crate::store::KeyCounts;

const MS_PER_DAY: u64 = 86_400_000;

/// A function that writes the fields of one section.
type Section = fn(&mut Fields, &Status, &Control);

pub const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Command counters", command_counters),
    ("Replication", replication),
    ("Changes", changes),
    ("Cluster", cluster),
    ("Keyspace", keyspace),
];

fn ok_unless(has_failed: bool, word: &'static str) -> &'static str {
    if has_failed { word } else { "ok" }
}

fn server(lines: &mut Fields, status: &Status, cx: &Control) {
    let config = cx.shard.config();
    let log = &status.log;
    let process = cx.shard.context.process().status();
    lines.add("redis_version", REDIS_VERSION);
    lines.add("redis_mode", server_mode(config));
    lines.add("ruvio_version", env!("CARGO_PKG_VERSION"));
    lines.add("arch_bits", usize::BITS);
    lines.add("process_id", process.id);
    lines.add("run_id", &status.run_id);
    lines.add("tcp_port", cx.client.local_address.port());
    lines.add("server_time_usec", cx.shard.context.clock().now_micros());
    lines.add("uptime_in_seconds", status.uptime_ms / 1000);
    lines.add("uptime_in_days", status.uptime_ms / MS_PER_DAY);
    lines.add("config_file", &process.config_file);
    lines.add("ruvio_health", "ok");
    let readiness = if status.is_ready {
        "ready"
    } else {
        "not_ready"
    };
    lines.merged("ruvio_readiness", Worst, readiness);
    lines.add("ruvio_durability", config.durability);
    lines.merged(
        "ruvio_persistence_state",
        Worst,
        ok_unless(log.last_error.is_some(), "error"),
    );
    if let Some(error) = &log.last_error {
        lines.add("ruvio_persistence_error", error);
    }
    lines.sum("recovered_wal_records", log.recovered_records);
    lines.sum("wal_last_sequence", status.last_sequence);
    lines.sum("wal_unsynced_bytes", log.unsynced_bytes);
    if cx.client.is_on_server_port {
        lines.add("ruvio_shard_id", "all");
    } else {
        lines.add("ruvio_shard_id", status.shard);
    }
    lines.add("ruvio_shard_count", config.shards);
    if let Some(group) = &config.cluster_group {
        lines.add("ruvio_cluster_group", group);
    }
}

fn clients(lines: &mut Fields, status: &Status, cx: &Control) {
    lines.sum("connected_clients", status.connected_clients);
    lines.sum("blocked_clients", status.blocked_clients);
    lines.add("pubsub_links", cx.shard.server().router.link_count());
    lines.add("maxclients", cx.shard.config().max_connections);
}

fn memory(lines: &mut Fields, _: &Status, cx: &Control) {
    let config = cx.shard.config();
    let process = cx.shard.context.process().status();
    lines.add("used_memory", process.private_bytes);
    lines.add("used_memory_rss", process.resident_bytes);
    let charged_bytes = cx.shard.charged_bytes();
    lines.sum("used_memory_dataset", charged_bytes);
    lines.sum("charged_memory_bytes", charged_bytes);
    lines.sum("maxmemory", config.memory_budget().unwrap_or(0));
    lines.add("maxmemory_policy", config.maxmemory_policy);
}

fn persistence(lines: &mut Fields, status: &Status, cx: &Control) {
    let log = &status.log;
    let is_loading = cx.shard.role.state().loading_since_ms.is_some();
    lines.merged("loading", Greatest, u8::from(is_loading));
    lines.sum(
        "rdb_changes_since_last_save",
        status.last_sequence - log.snapshot_sequence,
    );
    lines.merged("rdb_bgsave_in_progress", Greatest, u8::from(log.is_saving));
    lines.merged("rdb_last_save_time", Least, status.last_save);
    lines.merged(
        "rdb_last_bgsave_status",
        Worst,
        ok_unless(log.last_save_failed, "err"),
    );
    lines.add(
        "aof_enabled",
        u8::from(cx.shard.config().durability != Durability::Memory),
    );
    lines.merged(
        "aof_last_write_status",
        Worst,
        ok_unless(log.last_error.is_some(), "err"),
    );
    lines.sum("wal_syncs", log.sync_count);
    let damage = status.damage;
    lines.merged("scrub_passes", Greatest, damage.scrub_passes);
    lines.merged("damaged_files", Greatest, damage.damaged_files);
    lines.merged("damaged_files_found", Greatest, damage.damaged_files_found);
}

fn stats(lines: &mut Fields, status: &Status, _: &Control) {
    let stats = &status.stats;
    lines.sum("connected_clients", status.connected_clients);
    lines.sum("total_connections_received", stats.connections);
    lines.sum("rejected_connections", stats.rejected_connections);
    lines.sum("total_commands_processed", stats.commands);
    lines.sum(
        "expired_keys",
        stats.expired_on_access + stats.expired_by_sweep,
    );
    lines.sum("evicted_keys", stats.evicted_keys);
    lines.sum("evicted_clients", stats.evicted_clients);
    lines.sum("keyspace_hits", stats.keyspace_hits);
    lines.sum("keyspace_misses", stats.keyspace_misses);
}

fn command_counters(lines: &mut Fields, status: &Status, _: &Control) {
    lines.sum("total_commands_processed", status.stats.commands);
    lines.sum("get_commands", status.stats.get_commands);
    lines.sum("set_commands", status.stats.set_commands);
}

fn replication(lines: &mut Fields, status: &Status, cx: &Control) {
    let replication = cx.shard.role.status(&cx.shard.context);
    let role_state = &replication.role_state;
    let replicas = &replication.replicas;
    lines.add("role", role_state.role.redis_name());
    if role_state.role.is_replica() {
        if let Some(primary) = role_state.primary() {
            let primary = cx.peer_address(primary);
            lines.add("master_host", primary.host);
            lines.add("master_port", primary.port);
        }
        let silent_seconds = replication.silent_ms.map_or(-1, |ms| ms as i64 / 1000);
        lines.merged(
            "master_link_status",
            Worst,
            if role_state.is_link_up { "up" } else { "down" },
        );
        lines.merged("master_last_io_seconds_ago", Greatest, silent_seconds);
        lines.merged(
            "master_sync_in_progress",
            Greatest,
            u8::from(role_state.loading_since_ms.is_some()),
        );
        lines.sum("slave_repl_offset", status.last_sequence);
    }
    lines.merged("connected_slaves", Least, replicas.len());
    for replica in replicas {
        let address = cx.peer_address(&replica.address);
        lines.with_parts(
            "slave",
            &address.to_string(),
            &[
                ("ip", First, &address.host),
                ("port", First, &address.port),
                ("state", First, &"online"),
                ("offset", Sum, &replica.confirmed),
                ("lag", Greatest, &(replica.silent_ms / 1000)),
            ],
        );
    }
    let role = match role_state.role {
        Role::Off => "off",
        Role::Primary | Role::Replaced(_) => "primary",
        Role::Replica(_) => "replica",
    };
    lines.add("replication_role", role);
    lines.sum("wal_durable_sequence", status.log.synced_sequence);
    let history = cx.shard.log().history();
    let generation = history.and_then(|log| log.cursor(0).generation);
    lines.add("replication_epoch", generation.unwrap_or(0));
    lines.sum("replication_committed_sequence", replication.committed);
    lines.merged("replication_replicas", Least, replicas.len());
    let lags = replicas
        .iter()
        .map(|replica| status.last_sequence.saturating_sub(replica.sent));
    lines.merged("replication_send_lag", Greatest, lags.max().unwrap_or(0));
    let is_fenced = matches!(role_state.role, Role::Replaced(_) | Role::Replica(None));
    lines.add("replication_fenced", u8::from(is_fenced));
    let has_lease = cx.shard.config().primary_lease
        && cx
            .shard
            .role
            .rules()
            .is_some_and(|rules| rules.lease_ms > 0);
    lines.add("primary_lease", if has_lease { "on" } else { "off" });
    lines.merged(
        "primary_lease_remaining_ms",
        Least,
        replication.lease_remaining_ms.unwrap_or(0),
    );
    lines.add("replication_managed", u8::from(role_state.is_managed));
    if let Some(member) = role_state.member() {
        lines.add("replication_member_id", member);
    }
    if let Some(error) = &role_state.last_error {
        lines.add("replication_error", error);
    }
}

fn changes(lines: &mut Fields, status: &Status, cx: &Control) {
    let consumers = ConsumerState::all(cx.shard);
    let not_lost = || {
        consumers
            .iter()
            .map(|(_, state)| state)
            .filter(|state| !state.is_lost)
    };
    lines.merged("cdc_subscribers", Greatest, status.log.subscribers);
    lines.merged("cdc_consumers", Greatest, consumers.len());
    lines.merged(
        "cdc_lost_consumers",
        Greatest,
        consumers.len() - not_lost().count(),
    );
    let greatest = |figure: fn(&ConsumerState) -> u64| not_lost().map(figure).max().unwrap_or(0);
    lines.merged(
        "cdc_max_lag_records",
        Greatest,
        greatest(|state| state.lag.records),
    );
    lines.merged(
        "cdc_max_lag_bytes",
        Greatest,
        greatest(|state| state.lag.bytes),
    );
    for (name, state) in &consumers {
        let mut parts: Vec<Part> = vec![("name", First, name)];
        // The cursor of a whole server has commas, which separate the parts here.
        if !cx.client.is_on_server_port {
            parts.push(("cursor", First, &state.cursor));
        }
        let label = state.label();
        parts.push(("lag_records", Sum, &state.lag.records));
        parts.push(("lag_bytes", Sum, &state.lag.bytes));
        parts.push(("state", Worst, &label));
        lines.with_parts("cdc_consumer", name, &parts);
    }
    for (name, age) in &backup_ages(cx.shard) {
        let parts: [Part; 2] = [("name", First, name), ("age_seconds", Greatest, age)];
        lines.with_parts("backup", name, &parts);
    }
}

fn cluster(lines: &mut Fields, _: &Status, cx: &Control) {
    let is_enabled = cx.shard.config().is_cluster();
    lines.add("cluster_enabled", u8::from(is_enabled));
}

fn keyspace(lines: &mut Fields, Status { stats, .. }: &Status, cx: &Control) {
    let keyspace = cx.shard.keyspace();
    let databases = keyspace
        .databases()
        .map(|(db, _)| (db, keyspace.key_counts(db)));
    let databases = Vec::from_iter(databases.filter(|(_, counts)| counts.keys > 0));
    let sum = |figure: fn(&KeyCounts) -> usize| {
        databases
            .iter()
            .map(|(_, counts)| figure(counts))
            .sum::<usize>()
    };
    lines.sum("keys", sum(|counts| counts.keys));
    lines.sum("expires", sum(|counts| counts.deadlines));
    lines.sum(
        "expired_keys",
        stats.expired_on_access + stats.expired_by_sweep,
    );
    lines.sum("expired_keys_passive", stats.expired_on_access);
    lines.sum("expired_keys_active", stats.expired_by_sweep);
    lines.sum("evicted_keys", stats.evicted_keys);
    for (db, counts) in databases {
        let keys = counts.keys;
        let expires = counts.deadlines;
        let now_ms = cx.shard.context.clock().now_ms();
        let ttl = counts.mean_deadline().unwrap_or(0).saturating_sub(now_ms);
        lines.with_parts(
            &format!("db{db}"),
            "",
            &[
                ("keys", Sum, &keys),
                ("expires", Sum, &expires),
                ("avg_ttl", Greatest, &ttl),
            ],
        );
    }
}
