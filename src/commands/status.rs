//! The figures that `INFO` shows.

/// The counters that `CONFIG RESETSTAT` zeroes.
#[derive(Clone, Copy, Default)]
pub struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    pub get_commands: u64,
    pub set_commands: u64,
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub expired_on_access: u64,
    pub expired_by_sweep: u64,
    pub evicted_keys: u64,
    /// Disconnected for the size of their buffers.
    pub evicted_clients: u64,
}

#[derive(Clone, Default)]
pub struct ProcessStatus {
    pub id: u32,
    pub resident_bytes: u64,
    /// Resident memory that no file backs.
    pub private_bytes: u64,
    pub config_file: String,
}

#[derive(Default)]
pub struct LogStatus {
    pub recovered_records: u64,
    pub synced_sequence: u64,
    pub unsynced_bytes: u64,
    pub sync_count: u64,
    /// Why writes are refused, or soon will be.
    pub trouble: Option<String>,
    pub is_saving: bool,
    pub last_save_failed: bool,
    pub snapshot_sequence: u64,
    pub followers: usize,
}

pub struct Status {
    pub shard: usize,
    pub run_id: String,
    pub uptime_ms: u64,
    pub connected_clients: usize,
    pub blocked_clients: usize,
    /// It has all its data, and is not stopping.
    pub is_ready: bool,
    pub last_sequence: u64,
    /// Unix seconds. Until there is a snapshot, the time of start-up.
    pub last_save: u64,
    pub stats: Stats,
    /// All zeros under `memory`.
    pub log: LogStatus,
}
