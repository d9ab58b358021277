//! `INFO` describes one shard in sections of text, as Redis does.

use std::fmt::{Display, Write};

use super::connection::mode;
use super::metrics::{Samples, exposition};
use super::status::Status;
use crate::changes::ConsumerState;
use crate::cluster::Role;
use crate::commands::{Allowed, Args, Result};
use crate::config::{Durability, Endpoint};
use crate::resp::REDIS_VERSION;
use crate::shard::{Control, ControlCommand};
use crate::store::KeyCounts;

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("info", -1, info)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
    .acl_categories(&["dangerous"])
    .about("Describes the server and its state.")];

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

struct Lines(String);

impl Lines {
    fn add(&mut self, name: impl Display, value: impl Display) {
        let value = value.to_string().replace(char::is_control, " ");
        write!(self.0, "{name}:{value}\r\n").expect("a string takes every write");
    }
}

/// It does not wait for the log, as reads do: it is needed most when the disk hangs.
fn info(cx: &mut Control, args: Args) -> Result {
    let plain = |name: &[u8]| -> Vec<u8> {
        name.iter()
            .filter(|byte| **byte != b' ')
            .map(u8::to_ascii_lowercase)
            .collect()
    };
    let wanted: Vec<_> = args.map(plain).collect();
    let is_wanted = |name: &str| wanted.contains(&plain(name.as_bytes()));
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
    let (config, log, process) = (
        cx.shard.config(),
        &status.log,
        cx.shard.context.process().status(),
    );
    lines.add("redis_version", REDIS_VERSION);
    lines.add("redis_mode", mode(config));
    lines.add("ruvio_version", env!("CARGO_PKG_VERSION"));
    lines.add("arch_bits", usize::BITS);
    lines.add("process_id", process.id);
    lines.add("run_id", &status.run_id);
    lines.add("tcp_port", cx.client.local_address.port());
    lines.add("server_time_usec", cx.shard.context.clock().now_micros());
    lines.add("uptime_in_seconds", status.uptime_ms / 1000);
    lines.add("uptime_in_days", status.uptime_ms / 86_400_000);
    lines.add("config_file", &process.config_file);
    lines.add("ruvio_health", "ok");
    lines.add(
        "ruvio_readiness",
        if status.is_ready {
            "ready"
        } else {
            "not_ready"
        },
    );
    lines.add("ruvio_durability", config.durability);
    lines.add(
        "ruvio_persistence_state",
        ok_unless(log.last_error.is_some(), "error"),
    );
    if let Some(trouble) = &log.last_error {
        lines.add("ruvio_persistence_error", trouble);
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
    let (config, process) = (cx.shard.config(), cx.shard.context.process().status());
    lines.add("used_memory", process.private_bytes);
    lines.add("used_memory_rss", process.resident_bytes);
    let charged_bytes = cx.shard.keyspace().memory_bytes(config.databases);
    lines.add("used_memory_dataset", charged_bytes);
    lines.add("charged_memory_bytes", charged_bytes);
    lines.add("maxmemory", config.memory_budget().unwrap_or(0));
    lines.add("maxmemory_policy", config.maxmemory_policy);
}

fn persistence(lines: &mut Lines, status: &Status, cx: &Control) {
    let log = &status.log;
    let is_loading = cx
        .shard
        .role
        .status(&cx.shard.context)
        .role_state
        .loading_since_ms
        .is_some();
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
    let (standing, replicas) = (&replication.role_state, &replication.replicas);
    lines.add("role", standing.role.redis_name());
    if standing.role.is_replica() {
        if let Some(primary) = standing.primary().map(|it| it.for_shard(status.shard)) {
            lines.add("master_host", primary.host);
            lines.add("master_port", primary.port);
        }
        let silent_seconds = replication.silent_ms.map_or(-1, |ms| ms as i64 / 1000);
        lines.add(
            "master_link_status",
            if standing.is_link_up { "up" } else { "down" },
        );
        lines.add("master_last_io_seconds_ago", silent_seconds);
        lines.add(
            "master_sync_in_progress",
            u8::from(standing.loading_since_ms.is_some()),
        );
        lines.add("slave_repl_offset", status.last_sequence);
    }
    lines.add("connected_slaves", replicas.len());
    for (index, replica) in replicas.iter().enumerate() {
        let (Endpoint { host, port }, offset) = (&replica.address, replica.confirmed);
        let lag = replica.silent_ms / 1000;
        lines.add(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state=online,offset={offset},lag={lag}"),
        );
    }
    let role = match standing.role {
        Role::Off => "off",
        Role::Primary | Role::Replaced(_) => "primary",
        Role::Replica(_) => "replica",
    };
    lines.add("replication_role", role);
    lines.add("wal_durable_sequence", status.log.synced_sequence);
    let generation = cx
        .shard
        .log()
        .history()
        .and_then(|log| log.cursor(0).generation);
    lines.add("replication_epoch", generation.unwrap_or(0));
    lines.add("replication_committed_sequence", replication.committed);
    lines.add("replication_replicas", replicas.len());
    let lags = (replicas.iter()).map(|it| status.last_sequence.saturating_sub(it.sent));
    lines.add("replication_send_lag", lags.max().unwrap_or(0));
    let is_fenced = matches!(standing.role, Role::Replaced(_) | Role::Replica(None));
    lines.add("replication_fenced", u8::from(is_fenced));
    lines.add(
        "primary_lease",
        if cx.shard.config().primary_lease {
            "on"
        } else {
            "off"
        },
    );
    lines.add("primary_lease_remaining_ms", replication.lease_remaining_ms);
    if let Some(trouble) = &standing.last_error {
        lines.add("replication_error", trouble);
    }
}

fn changes(lines: &mut Lines, status: &Status, cx: &Control) {
    let consumers = ConsumerState::all(cx.shard);
    let held = || {
        consumers
            .iter()
            .map(|(_, state)| state)
            .filter(|state| !state.is_lost)
    };
    lines.add("cdc_subscribers", status.log.subscribers);
    lines.add("cdc_consumers", consumers.len());
    lines.add("cdc_lost_consumers", consumers.len() - held().count());
    let most = |figure: fn(&ConsumerState) -> u64| held().map(figure).max().unwrap_or(0);
    lines.add("cdc_max_lag_records", most(|state| state.lag.records));
    lines.add("cdc_max_lag_bytes", most(|state| state.lag.bytes));
    for (index, (name, state)) in consumers.iter().enumerate() {
        let (cursor, records, bytes) = (state.cursor, state.lag.records, state.lag.bytes);
        let fields = format!("cursor={cursor},lag_records={records},lag_bytes={bytes}");
        let value = format!("name={name},{fields},state={}", state.word());
        lines.add(format_args!("cdc_consumer{index}"), value);
    }
}

fn cluster(lines: &mut Lines, _: &Status, cx: &Control) {
    let is_enabled = cx.shard.config().is_cluster();
    lines.add("cluster_enabled", u8::from(is_enabled));
}

fn keyspace(lines: &mut Lines, Status { stats, .. }: &Status, cx: &Control) {
    let tallies =
        (cx.shard.keyspace().databases()).map(|(db, _)| (db, cx.shard.keyspace().key_counts(db)));
    let tallies = Vec::from_iter(tallies.filter(|(_, tally)| tally.keys > 0));
    let sum = |figure: fn(&KeyCounts) -> usize| {
        tallies
            .iter()
            .map(|(_, tally)| figure(tally))
            .sum::<usize>()
    };
    lines.add("keys", sum(|tally| tally.keys));
    lines.add("expires", sum(|tally| tally.deadlines));
    lines.add(
        "expired_keys",
        stats.expired_on_access + stats.expired_by_sweep,
    );
    lines.add("expired_keys_passive", stats.expired_on_access);
    lines.add("expired_keys_active", stats.expired_by_sweep);
    lines.add("evicted_keys", stats.evicted_keys);
    for (db, tally) in tallies {
        let (keys, expires) = (tally.keys, tally.deadlines);
        let ttl = tally
            .mean_deadline()
            .unwrap_or(0)
            .saturating_sub(cx.shard.context.clock().now_micros() / 1000);
        lines.add(
            format_args!("db{db}"),
            format_args!("keys={keys},expires={expires},avg_ttl={ttl}"),
        );
    }
}
