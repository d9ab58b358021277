//! These are the settings that take one of a few words, each with its table of spellings.

use std::fmt;

use tracing::Level;

use super::kind::{OneOf, ValueKind};

/// The durability profile says when the log is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Memory,
    Snapshot,
    Everysec,
    Always,
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&DURABILITIES.show(self))
    }
}

pub const DURABILITIES: OneOf<Durability> = OneOf(&[
    ("memory", Durability::Memory),
    ("snapshot", Durability::Snapshot),
    ("everysec", Durability::Everysec),
    ("always", Durability::Always),
]);

/// The eviction policy says which keys are deleted to stay within the memory budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Never,
    AllKeysLru,
    AllKeysLfu,
    VolatileLru,
    VolatileTtl,
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&EVICTIONS.show(self))
    }
}

pub const EVICTIONS: OneOf<Eviction> = OneOf(&[
    ("noeviction", Eviction::Never),
    ("allkeys-lru", Eviction::AllKeysLru),
    ("allkeys-lfu", Eviction::AllKeysLfu),
    ("volatile-lru", Eviction::VolatileLru),
    ("volatile-ttl", Eviction::VolatileTtl),
]);

/// The log format says how the server's own messages are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub const LOG_FORMATS: OneOf<LogFormat> =
    OneOf(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);

pub const LOG_LEVELS: OneOf<Level> = OneOf(&[
    ("error", Level::ERROR),
    ("warn", Level::WARN),
    ("info", Level::INFO),
    ("debug", Level::DEBUG),
    ("trace", Level::TRACE),
]);

/// This is the role with which a server starts, until a command gives it another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicationRole {
    Off,
    Primary,
    Replica,
    /// The server serves nothing until coordinators assign it a role.
    Managed,
}

pub const REPLICATION_ROLES: OneOf<ReplicationRole> = OneOf(&[
    ("off", ReplicationRole::Off),
    ("primary", ReplicationRole::Primary),
    ("replica", ReplicationRole::Replica),
    ("managed", ReplicationRole::Managed),
]);
