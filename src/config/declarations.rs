//! Every setting is declared here, once. Its flag, its variable, its key in the file, its help text
//! and its behaviour under `CONFIG` all derive from the declaration.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use tracing::Level;

use super::choices::{
    DURABILITIES, Durability, EVICTIONS, Eviction, LOG_FORMATS, LOG_LEVELS, LogFormat,
    REPLICATION_ROLES, ReplicationRole,
};
use super::client_budget::{SizeOrAuto, automatic_budget_bytes};
use super::endpoint::{Endpoint, HostAndPort};
use super::events::{EventClasses, EventLetters};
use super::kind::{
    ByteSize, Directory, FileName, GroupName, HostName, Integer, IpAndPort, Optional,
    OptionalThreshold, Password, UserName, ValueKind, YesOrNo,
};
use super::setting::{self, SettingOf, settings};
use super::units::{GIB, KIB, MIB, PIB};
use crate::routing::SHARDS_MAX;

/// The longest interval. It is small enough that adding it to a time cannot overflow.
const INTERVAL_MS_MAX: u64 = u32::MAX as u64;

pub const DEFAULT_KEEPALIVE_SECONDS: u64 = 300;
/// Linux refuses a longer keepalive time.
const KEEPALIVE_SECONDS_MAX: u64 = 32_767;

/// A setting of the server describes one field of [`Config`].
pub type Setting = SettingOf<Config>;

settings! {
    /// Where to listen. With several shards, each also takes one of the next ports. Any address but loopback needs a password.
    address: SocketAddr = ([127, 0, 0, 1], 6379).into(), IpAndPort,
        flag "address", env "ADDR", key "address", live false;

    /// The host that cluster clients are told to connect to.
    advertised_host: String = "127.0.0.1".into(), HostName,
        flag "advertised-host", env "ADVERTISE_HOST", key "advertised_host", live false;

    /// The server port that clients and other servers are told. 0 means the port of `address`.
    advertised_port: u16 = 0, Integer(0..=u16::MAX as u64),
        flag "advertised-port", env "ADVERTISE_PORT", key "advertised_port", live false;

    /// How many shards share the keys. Each has a thread, a log and a port.
    shards: usize = 1, Integer(1..=SHARDS_MAX as u64),
        flag "shards", env "SHARDS", key "shards", live false;

    /// Refuses commands and transactions with keys in different hash slots, as several shards always do.
    strict_slots: bool = false, YesOrNo,
        flag "strict-slots", env "STRICT_SLOTS", key "strict_slots", live false;

    /// The server's group in a cluster of several. It then serves only that group's slots.
    cluster_group: Option<String> = None, Optional(GroupName),
        flag "cluster-group", env "CLUSTER_GROUP", key "cluster_group", live false;

    /// The file with the cluster's map. Without it, the server waits for one from the coordinators.
    cluster_topology: Option<PathBuf> = None, Optional(FileName),
        flag "cluster-topology", env "CLUSTER_TOPOLOGY", key "cluster_topology", live false;

    /// The least severe messages that are printed.
    log_level: Level = Level::INFO, LOG_LEVELS,
        flag "log-level", env "LOG_LEVEL", key "log_level", live false;

    /// Whether messages are lines of text, or JSON objects.
    log_format: LogFormat = LogFormat::Text, LOG_FORMATS,
        flag "log-format", env "LOG_FORMAT", key "log_format", live false;

    /// Where /metrics, /healthz and /readyz are served, over plain HTTP and without a password.
    metrics_address: Option<SocketAddr> = None, Optional(IpAndPort),
        flag "metrics-address", env "METRICS_ADDRESS", key "metrics_address", live false;

    /// Which keyspace notifications are published, in Redis's letters.
    notify_keyspace_events: EventClasses = EventClasses::empty(), EventLetters,
        flag "notify-keyspace-events", env "NOTIFY_KEYSPACE_EVENTS",
        key "notify_keyspace_events", live true;

    /// From how many microseconds on a command is slow. 0 takes all commands, and -1 none.
    slowlog_log_slower_than: Option<u64> = Some(10_000), OptionalThreshold,
        flag "slowlog-log-slower-than", env "SLOWLOG_LOG_SLOWER_THAN", key "slowlog_log_slower_than", live true;

    /// How many slow commands SLOWLOG keeps.
    slowlog_max_len: usize = 128, Integer(0..=1_000_000),
        flag "slowlog-max-len", env "SLOWLOG_MAX_LEN", key "slowlog_max_len", live true;

    /// How many databases SELECT can choose from.
    databases: usize = 16, Integer(1..=256),
        flag "databases", env "DATABASES", key "protocol.databases", live false;

    /// The longest key.
    max_key_bytes: usize = 1 << 20, ByteSize(KIB..=512 * MIB),
        flag "max-key-bytes", env "MAX_KEY_BYTES", key "protocol.max_key_bytes", live false;

    /// The longest string, element or other argument.
    max_value_bytes: usize = 16 << 20, ByteSize(KIB..=512 * MIB),
        flag "max-value-bytes", env "MAX_VALUE_BYTES", key "protocol.max_value_bytes", live false;

    /// The largest request, and the most that a transaction can queue.
    max_request_bytes: usize = GIB as usize, ByteSize(MIB..=GIB),
        flag "max-request-bytes", env "MAX_REQUEST_BYTES", key "protocol.max_request_bytes", live true;

    /// The largest reply to one command or transaction.
    max_reply_bytes: usize = GIB as usize, ByteSize(MIB..=GIB),
        flag "max-reply-bytes", env "MAX_REPLY_BYTES", key "protocol.max_reply_bytes", live true;

    /// How many clients can be connected at once.
    max_connections: usize = 10_000, Integer(1..=u32::MAX as u64),
        flag "max-connections", env "MAX_CONNECTIONS", key "connections.max_global", live true;

    /// After how many seconds without traffic a client is disconnected, unless it is blocked, a subscriber, a monitor, a change feed or a replica. 0 is never.
    timeout: u64 = 0, Integer(0..=i32::MAX as u64),
        flag "timeout", env "TIMEOUT", key "connections.timeout", live true;

    /// After how many seconds of silence TCP probes the peer of a new connection, which is dropped after as long again without an answer. 0 is never.
    tcp_keepalive: u64 = DEFAULT_KEEPALIVE_SECONDS, Integer(0..=KEEPALIVE_SECONDS_MAX),
        flag "tcp-keepalive", env "TCP_KEEPALIVE", key "connections.tcp_keepalive", live true;

    /// How much of published messages can wait for one client before it is disconnected.
    pubsub_buffer_bytes: usize = 32 * MIB as usize, ByteSize(KIB..=512 * MIB),
        flag "pubsub-buffer-bytes", env "PUBSUB_BUFFER_BYTES",
        key "connections.pubsub_buffer_bytes", live true;

    /// The memory for all clients' buffers, on all shards. Large replies wait for room in it, and clients that hold it up are disconnected. 0 is no limit, and auto is a quarter of the machine's or the cgroup's memory, up to 2 GiB.
    maxmemory_clients: Option<usize> = None, SizeOrAuto,
        flag "maxmemory-clients", env "MAXMEMORY_CLIENTS", key "connections.max_buffer_bytes", live true,
        in force Config::client_budget_bytes;

    /// The password that clients must give. An empty one is none.
    requirepass: Option<String> = None, Password,
        flag "requirepass", env "REQUIREPASS", key "security.requirepass", live true;

    /// The file of users, with a line of ACL rules for each.
    aclfile: Option<PathBuf> = None, Optional(FileName),
        flag "aclfile", env "ACLFILE", key "security.aclfile", live false;

    /// Starts with an unrestricted default user, whatever the log says of it. Use it after a lock-out.
    ignore_stored_default_user: bool = false, YesOrNo,
        flag "ignore-stored-default-user", env "IGNORE_STORED_DEFAULT_USER",
        key "security.ignore_stored_default_user", live false;

    /// The certificate and its chain, in PEM. With it, all ports and links use TLS.
    tls_cert: Option<PathBuf> = None, Optional(FileName),
        flag "tls-cert", env "TLS_CERT", key "security.tls_cert", live false;

    /// The certificate's private key, in PEM and unencrypted.
    tls_key: Option<PathBuf> = None, Optional(FileName),
        flag "tls-key", env "TLS_KEY", key "security.tls_key", live false;

    /// The certificate authorities for other servers and for clients, in PEM. Without it, servers are checked against the system's authorities.
    tls_ca: Option<PathBuf> = None, Optional(FileName),
        flag "tls-ca", env "TLS_CA", key "security.tls_ca", live false;

    /// Admits only clients with a certificate from the authorities in tls-ca.
    tls_auth_clients: bool = false, YesOrNo,
        flag "tls-auth-clients", env "TLS_AUTH_CLIENTS", key "security.tls_auth_clients", live false;

    /// When the log is synced: never (nothing is stored), at each snapshot, on a timer, or before
    /// each reply.
    durability: Durability = Durability::Always, DURABILITIES,
        flag "durability", env "DURABILITY", key "persistence.profile", live false;

    /// Where the log and the snapshots are kept. Only the last directory of the path is created.
    data_dir: PathBuf = "./data".into(), Directory,
        flag "data-dir", env "DATA_DIR", key "persistence.data_dir", live false;

    /// How long a write can stay unsynced under everysec, and so what a power cut can lose.
    wal_sync_interval_ms: u64 = 1000, Integer(1..=INTERVAL_MS_MAX),
        flag "wal-sync-interval-ms", env "WAL_SYNC_INTERVAL_MS",
        key "persistence.sync_interval_ms", live false;

    /// The time between snapshots under the snapshot profile. With 0 they are taken only on demand.
    snapshot_interval_ms: u64 = 60_000, Integer(0..=INTERVAL_MS_MAX),
        flag "snapshot-interval-ms", env "SNAPSHOT_INTERVAL_MS",
        key "persistence.snapshot_interval_ms", live false;

    /// The size of one log file. A larger record still fits.
    wal_segment_bytes: u64 = 64 * MIB, ByteSize(4 * KIB..=GIB),
        flag "wal-segment-bytes", env "WAL_SEGMENT_BYTES",
        key "persistence.wal_segment_bytes", live false;

    /// How much of the log is kept although a snapshot covers it.
    cdc_retain_bytes: u64 = 256 * MIB, ByteSize(0..=PIB),
        flag "cdc-retain-bytes", env "CDC_RETAIN_BYTES",
        key "persistence.cdc_retain_bytes", live false;

    /// The most log that a consumer of changes can hold back.
    cdc_max_pinned_bytes: u64 = 4 * GIB, ByteSize(0..=PIB),
        flag "cdc-max-pinned-bytes", env "CDC_MAX_PINNED_BYTES",
        key "persistence.cdc_max_pinned_bytes", live false;

    /// The memory budget for one shard's data. 0 is none.
    max_shard_bytes: usize = 0, ByteSize(0..=PIB),
        flag "max-shard-bytes", env "MAX_SHARD_BYTES", key "memory.max_shard_bytes", live true;

    /// The memory budget for all data, which the shards share evenly. 0 is none.
    maxmemory: usize = 0, ByteSize(0..=PIB),
        flag "maxmemory", env "MAXMEMORY", key "memory.max_process_bytes", live true;

    /// Which keys are deleted to stay within the budget.
    maxmemory_policy: Eviction = Eviction::Never, EVICTIONS,
        flag "maxmemory-policy", env "MAXMEMORY_POLICY", key "memory.maxmemory_policy", live true;

    /// How long a script can run before it is stopped and undone.
    script_max_time_ms: u64 = 5000, Integer(1..=INTERVAL_MS_MAX),
        flag "script-max-time-ms", alias "lua-time-limit",
        env "SCRIPT_MAX_TIME_MS", key "scripts.max_time_ms", live true;

    /// The memory for Lua: the running script, its garbage, cached scripts and functions.
    script_max_memory_bytes: usize = 256 << 20, ByteSize(MIB..=PIB),
        flag "script-max-memory-bytes", env "SCRIPT_MAX_MEMORY_BYTES",
        key "scripts.max_memory_bytes", live true;

    /// Lets a script use keys that are not in its KEYS, as Redis does and many job queues need.
    script_undeclared_keys: bool = true, YesOrNo,
        flag "script-undeclared-keys", env "SCRIPT_UNDECLARED_KEYS",
        key "scripts.undeclared_keys", live true;

    /// The server's part in replication, until REPLICAOF gives it another.
    /// Coordinators assign the role of a managed server.
    replication_role: ReplicationRole = ReplicationRole::Off, REPLICATION_ROLES,
        flag "replication-role", env "REPLICATION_ROLE", key "replication.role", live false;

    /// The server that a replica follows.
    replication_primary: Option<Endpoint> = None, Optional(HostAndPort),
        flag "replication-primary", env "REPLICATION_PRIMARY", key "replication.primary", live false;

    /// The user as which the server logs in to its primary, and to the target of a slot migration.
    replication_user: String = "default".into(), UserName,
        flag "replication-user", env "REPLICATION_USER", key "replication.user", live true;

    /// The password that a replica gives its primary, if that is not its own.
    replication_password: Option<String> = None, Password,
        flag "replication-password", env "REPLICATION_PASSWORD",
        key "replication.password", live true;

    /// Additional ports that serve only replicas: one port, or N + 1 consecutive ports with N shards.
    replication_listen: Option<SocketAddr> = None, Optional(IpAndPort),
        flag "replication-listen", env "REPLICATION_LISTEN", key "replication.listen", live false;

    /// With fewer replicas than this, writes are refused.
    min_replicas_to_write: usize = 0, Integer(0..=1000),
        flag "min-replicas-to-write", env "MIN_REPLICAS_TO_WRITE",
        key "replication.min_replicas_to_write", live true;

    /// For how many seconds of silence a replica still counts toward min-replicas-to-write.
    min_replicas_max_lag: u64 = 10, Integer(1..=INTERVAL_MS_MAX),
        flag "min-replicas-max-lag", env "MIN_REPLICAS_MAX_LAG",
        key "replication.min_replicas_max_lag", live true;

    /// Lets the primary of a managed group serve only under its lease. Without it, reads can be stale.
    primary_lease: bool = true, YesOrNo,
        flag "primary-lease", env "PRIMARY_LEASE", key "replication.primary_lease", live true;
}

impl Config {
    #[inline]
    pub fn has_several_shards(&self) -> bool {
        self.shards > 1
    }

    /// Returns whether clients see a cluster, in which not every shard has every slot.
    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.has_several_shards() || self.cluster_group.is_some()
    }

    /// Returns whether all keys of a command, transaction or script must lie in one slot.
    #[inline]
    pub fn has_one_slot_rule(&self) -> bool {
        self.strict_slots || self.is_cluster()
    }

    /// Returns the memory budget for one shard's data: the smaller of `max-shard-bytes` and the
    /// shard's share of `maxmemory`.
    #[inline]
    pub fn memory_budget(&self) -> Option<usize> {
        match (self.max_shard_bytes, self.maxmemory) {
            (0, 0) => None,
            (own, 0) => Some(own),
            (0, shared) => Some(shared.div_ceil(self.shards)),
            (own, shared) => Some(own.min(shared.div_ceil(self.shards))),
        }
    }

    /// Returns the memory for the buffers of all clients of all shards. 0 means no limit.
    pub fn client_budget_bytes(&self) -> usize {
        self.maxmemory_clients
            .unwrap_or_else(|| automatic_budget_bytes(self.max_value_bytes))
    }

    /// Refuses a server that anyone on the network could use.
    pub fn check_protected(&self, has_password: bool) -> Result<(), String> {
        let mut addresses = [self.address].into_iter().chain(self.replication_listen);
        let is_open = |address: &SocketAddr| !address.ip().to_canonical().is_loopback();
        match addresses
            .find(is_open)
            .filter(|_| !has_password && !self.tls_auth_clients)
        {
            None => Ok(()),
            Some(address) => Err(format!(
                "{address} is not a loopback address, so it needs a password (requirepass)"
            )),
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        for setting in SETTINGS {
            fields.field(setting.name, &setting.show(self));
        }
        fields.finish()
    }
}
