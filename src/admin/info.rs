//! `INFO` describes one shard in sections of text, as Redis does.

use std::fmt::{Display, Write};

use super::login::server_mode;
use super::metrics::{Samples, exposition};
use super::status::Status;
use crate::changes::ConsumerState;
use crate::cluster::Role;
use crate::commands::{Allowed, Args, Result};
use crate::config::{Durability, Endpoint};
use crate::resp::REDIS_VERSION;
use crate::shard::{ConsumerLag, Control, ControlCommand};
use crate::store::KeyCounts;

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("info", -1, info)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
    .acl_categories(&["dangerous"])
    .about("Describes the server and the shard's state, in all sections or in the named ones.")];

const MS_PER_DAY: u64 = 86_400_000;

/// A function that writes the fields of one section.
type Section = fn(&mut Lines, &Status, &Control);

const SECTIONS: &[(&str, Section)] = &[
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

/// The text of one section, with a `name:value` line for each field.
struct Lines(String);

impl Lines {
    fn add(&mut self, name: impl Display, value: impl Display) {
        let value = value.to_string().replace(char::is_control, " ");
        write!(self.0, "{name}:{value}\r\n").expect("a string takes every write");
    }
}

/// Unlike a read, `INFO` does not wait for the log, because it is needed most when the disk hangs.
fn info(cx: &mut Control, args: Args) -> Result {
    let normalize = |name: &[u8]| -> Vec<u8> {
        name.iter()
            .filter(|byte| **byte != b' ')
            .map(u8::to_ascii_lowercase)
            .collect()
    };
    let wanted: Vec<_> = args.map(normalize).collect();
    let is_wanted = |name: &str| wanted.contains(&normalize(name.as_bytes()));
    if wanted == [b"prometheus"] {
        let samples = Samples::take(cx.shard);
        cx.reply.text(&exposition([samples]));
        return Ok(());
    }
    let wants_all =
        wanted.is_empty() || ["all", "default", "everything"].into_iter().any(is_wanted);
    let status = Status::of(cx.shard);
    let sections = SECTIONS
        .iter()
        .filter(|(name, _)| wants_all || is_wanted(name));
    let texts = sections.map(|(name, write)| {
        let mut lines = Lines(format!("# {name}\r\n"));
        write(&mut lines, &status, cx);
        lines.0
    });
    let text = texts.collect::<Vec<_>>().join("\r\n");
    cx.reply.text(&text);
    Ok(())
}

fn ok_unless(has_failed: bool, word: &'static str) -> &'static str {
    if has_failed { word } else { "ok" }
}

fn server(lines: &mut Lines, status: &Status, cx: &Control) {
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
    lines.add("ruvio_readiness", readiness);
    lines.add("ruvio_durability", config.durability);
    lines.add(
        "ruvio_persistence_state",
        ok_unless(log.last_error.is_some(), "error"),
    );
    if let Some(error) = &log.last_error {
        lines.add("ruvio_persistence_error", error);
    }
    lines.add("recovered_wal_records", log.recovered_records);
    lines.add("wal_last_sequence", status.last_sequence);
    lines.add("wal_unsynced_bytes", log.unsynced_bytes);
    lines.add("ruvio_shard_id", status.shard);
    lines.add("ruvio_shard_count", config.shards);
    if let Some(group) = &config.cluster_group {
        lines.add("ruvio_cluster_group", group);
    }
}

fn clients(lines: &mut Lines, status: &Status, cx: &Control) {
    lines.add("connected_clients", status.connected_clients);
    lines.add("blocked_clients", status.blocked_clients);
    lines.add("maxclients", cx.shard.config().max_connections);
}

fn memory(lines: &mut Lines, _: &Status, cx: &Control) {
    let config = cx.shard.config();
    let process = cx.shard.context.process().status();
    lines.add("used_memory", process.private_bytes);
    lines.add("used_memory_rss", process.resident_bytes);
    let charged_bytes = cx.shard.charged_bytes();
    lines.add("used_memory_dataset", charged_bytes);
    lines.add("charged_memory_bytes", charged_bytes);
    lines.add("maxmemory", config.memory_budget().unwrap_or(0));
    lines.add("maxmemory_policy", config.maxmemory_policy);
}

fn persistence(lines: &mut Lines, status: &Status, cx: &Control) {
    let log = &status.log;
    let is_loading = cx.shard.role.state().loading_since_ms.is_some();
    lines.add("loading", u8::from(is_loading));
    lines.add(
        "rdb_changes_since_last_save",
        status.last_sequence - log.snapshot_sequence,
    );
    lines.add("rdb_bgsave_in_progress", u8::from(log.is_saving));
    lines.add("rdb_last_save_time", status.last_save);
    lines.add(
        "rdb_last_bgsave_status",
        ok_unless(log.last_save_failed, "err"),
    );
    lines.add(
        "aof_enabled",
        u8::from(cx.shard.config().durability != Durability::Memory),
    );
    lines.add(
        "aof_last_write_status",
        ok_unless(log.last_error.is_some(), "err"),
    );
    lines.add("wal_syncs", log.sync_count);
}

fn stats(lines: &mut Lines, status: &Status, _: &Control) {
    let stats = &status.stats;
    lines.add("connected_clients", status.connected_clients);
    lines.add("total_connections_received", stats.connections);
    lines.add("rejected_connections", stats.rejected_connections);
    lines.add("total_commands_processed", stats.commands);
    lines.add(
        "expired_keys",
        stats.expired_on_access + stats.expired_by_sweep,
    );
    lines.add("evicted_keys", stats.evicted_keys);
    lines.add("evicted_clients", stats.evicted_clients);
    lines.add("keyspace_hits", stats.keyspace_hits);
    lines.add("keyspace_misses", stats.keyspace_misses);
}

fn command_counters(lines: &mut Lines, status: &Status, _: &Control) {
    lines.add("total_commands_processed", status.stats.commands);
    lines.add("get_commands", status.stats.get_commands);
    lines.add("set_commands", status.stats.set_commands);
}

fn replication(lines: &mut Lines, status: &Status, cx: &Control) {
    let replication = cx.shard.role.status(&cx.shard.context);
    let role_state = &replication.role_state;
    let replicas = &replication.replicas;
    lines.add("role", role_state.role.redis_name());
    if role_state.role.is_replica() {
        if let Some(primary) = role_state.primary() {
            let primary = primary.for_shard(status.shard);
            lines.add("master_host", primary.host);
            lines.add("master_port", primary.port);
        }
        let silent_seconds = replication.silent_ms.map_or(-1, |ms| ms as i64 / 1000);
        lines.add(
            "master_link_status",
            if role_state.is_link_up { "up" } else { "down" },
        );
        lines.add("master_last_io_seconds_ago", silent_seconds);
        lines.add(
            "master_sync_in_progress",
            u8::from(role_state.loading_since_ms.is_some()),
        );
        lines.add("slave_repl_offset", status.last_sequence);
    }
    lines.add("connected_slaves", replicas.len());
    for (index, replica) in replicas.iter().enumerate() {
        let Endpoint { host, port } = &replica.address;
        let offset = replica.confirmed;
        let lag = replica.silent_ms / 1000;
        lines.add(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state=online,offset={offset},lag={lag}"),
        );
    }
    let role = match role_state.role {
        Role::Off => "off",
        Role::Primary | Role::Replaced(_) => "primary",
        Role::Replica(_) => "replica",
    };
    lines.add("replication_role", role);
    lines.add("wal_durable_sequence", status.log.synced_sequence);
    let history = cx.shard.log().history();
    let generation = history.and_then(|log| log.cursor(0).generation);
    lines.add("replication_epoch", generation.unwrap_or(0));
    lines.add("replication_committed_sequence", replication.committed);
    lines.add("replication_replicas", replicas.len());
    let lags = replicas
        .iter()
        .map(|replica| status.last_sequence.saturating_sub(replica.sent));
    lines.add("replication_send_lag", lags.max().unwrap_or(0));
    let is_fenced = matches!(role_state.role, Role::Replaced(_) | Role::Replica(None));
    lines.add("replication_fenced", u8::from(is_fenced));
    let has_lease = cx.shard.config().primary_lease;
    lines.add("primary_lease", if has_lease { "on" } else { "off" });
    lines.add("primary_lease_remaining_ms", replication.lease_remaining_ms);
    if let Some(error) = &role_state.last_error {
        lines.add("replication_error", error);
    }
}

fn changes(lines: &mut Lines, status: &Status, cx: &Control) {
    let consumers = ConsumerState::all(cx.shard);
    let not_lost = || {
        consumers
            .iter()
            .map(|(_, state)| state)
            .filter(|state| !state.is_lost)
    };
    lines.add("cdc_subscribers", status.log.subscribers);
    lines.add("cdc_consumers", consumers.len());
    lines.add("cdc_lost_consumers", consumers.len() - not_lost().count());
    let greatest = |figure: fn(&ConsumerState) -> u64| not_lost().map(figure).max().unwrap_or(0);
    lines.add("cdc_max_lag_records", greatest(|state| state.lag.records));
    lines.add("cdc_max_lag_bytes", greatest(|state| state.lag.bytes));
    for (index, (name, state)) in consumers.iter().enumerate() {
        let cursor = state.cursor;
        let ConsumerLag { records, bytes, .. } = state.lag;
        let fields = format!("cursor={cursor},lag_records={records},lag_bytes={bytes}");
        let value = format!("name={name},{fields},state={}", state.label());
        lines.add(format_args!("cdc_consumer{index}"), value);
    }
}

fn cluster(lines: &mut Lines, _: &Status, cx: &Control) {
    let is_enabled = cx.shard.config().is_cluster();
    lines.add("cluster_enabled", u8::from(is_enabled));
}

fn keyspace(lines: &mut Lines, Status { stats, .. }: &Status, cx: &Control) {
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
    lines.add("keys", sum(|counts| counts.keys));
    lines.add("expires", sum(|counts| counts.deadlines));
    lines.add(
        "expired_keys",
        stats.expired_on_access + stats.expired_by_sweep,
    );
    lines.add("expired_keys_passive", stats.expired_on_access);
    lines.add("expired_keys_active", stats.expired_by_sweep);
    lines.add("evicted_keys", stats.evicted_keys);
    for (db, counts) in databases {
        let keys = counts.keys;
        let expires = counts.deadlines;
        let now_ms = cx.shard.context.clock().now_ms();
        let ttl = counts.mean_deadline().unwrap_or(0).saturating_sub(now_ms);
        lines.add(
            format_args!("db{db}"),
            format_args!("keys={keys},expires={expires},avg_ttl={ttl}"),
        );
    }
}
