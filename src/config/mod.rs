//! Settings, as plain data.

use std::net::SocketAddr;
use std::path::PathBuf;

/// When the log is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Memory,
    Snapshot,
    Everysec,
    Always,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub address: SocketAddr,
    pub shards: usize,
    pub strict_slots: bool,
    pub databases: usize,
    pub max_key_bytes: usize,
    pub max_value_bytes: usize,
    pub max_connections: usize,
    pub requirepass: Option<String>,
    pub durability: Durability,
    pub data_dir: PathBuf,
    pub wal_sync_interval_ms: u64,
    pub snapshot_interval_ms: u64,
    pub wal_segment_bytes: u64,
    pub cdc_retain_bytes: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: ([127, 0, 0, 1], 6379).into(),
            shards: 1,
            strict_slots: false,
            databases: 16,
            max_key_bytes: 1 << 20,
            max_value_bytes: 16 << 20,
            max_connections: 10_000,
            requirepass: None,
            durability: Durability::Memory,
            data_dir: "./data".into(),
            wal_sync_interval_ms: 1000,
            snapshot_interval_ms: 60_000,
            wal_segment_bytes: 64 << 20,
            cdc_retain_bytes: 256 << 20,
        }
    }
}
