//! The shards of one server share a little state. A command on keys only reads it, and takes a
//! lock only to notify subscribers.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use super::clients::{ClientInfo, ClientRegistry, SlowLog};
use super::flush_progress::{FlushProgress, FlushState};
use super::shared_definitions::SharedDefinitions;
use crate::acl::{Denials, SharedUsers, Users};
use crate::cluster::{MigrationRegistry, RoleChangeQueue, SharedMemberState, SharedOwnership};
use crate::pubsub::{Router, SharedBroker};
use crate::resp::BufferBudget;
use crate::script::{KillSwitch, SharedScripts};
use crate::store::SlotOwnership;

/// The state that all shards of a server share. Each field does its own locking.
pub struct ServerState {
    /// The server port, as clients are told it.
    pub port: u16,
    /// The random id of this run of the process.
    pub(super) run_id: OnceLock<String>,
    /// How often a shard has gained or lost slots.
    pub(super) ownership_changes: AtomicU64,
    pub broker: SharedBroker,
    pub router: CachePadded<Router>,
    pub users: SharedUsers,
    pub definitions: CachePadded<SharedDefinitions>,
    pub denials: Denials,
    pub slow_log: SlowLog,
    pub script_texts: Arc<SharedScripts>,
    pub session_count: CachePadded<AtomicUsize>,
    /// The size of the published messages that are on their way between shards.
    pub relayed_bytes: CachePadded<AtomicUsize>,
    pub buffer_budget: Arc<BufferBudget>,
    pub member: CachePadded<SharedMemberState>,
    pub role_changes: RoleChangeQueue,
    pub ownership: CachePadded<SharedOwnership>,
    pub migrations: CachePadded<MigrationRegistry>,
    pub flushes: FlushProgress,
    /// The status of each shard, by its index.
    pub shards: Vec<CachePadded<ShardStatus>>,
    is_locked: AtomicBool,
}

/// A value that is kept off the cache lines which other threads write.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(T);

impl<T> std::ops::Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The state that one shard publishes to the other shards.
#[derive(Default)]
pub struct ShardStatus {
    pub last_sequence: AtomicU64,
    pub synced_sequence: AtomicU64,
    pub has_failed_log: AtomicBool,
    pub takes_writes: AtomicBool,
    /// Whether a part of a primary's record was applied, and the rest did not fit the data.
    pub needs_reload: AtomicBool,
    pub kill_switch: Arc<KillSwitch>,
    /// The version of the shard's map if coordinators made that map, and otherwise 0.
    pub agreed_version: AtomicU64,
    /// The highest id of a migration between groups in the shard's log.
    pub last_migration_id: AtomicU64,
    /// Whether such a migration has frozen or imported its slots, and awaits the coordinators.
    pub has_undecided_migration: AtomicBool,
    /// Why the shard refuses some of the slots that the map gives it, if it does.
    pub missing_slots: Mutex<Option<String>>,
    /// The identity and the version of the shard's map, if it has one.
    pub map_version: Mutex<Option<(Option<u64>, u64)>>,
    /// The kernel's id of the shard's thread.
    pub thread_id: OnceLock<i32>,
    pub clients: ClientRegistry,
}

/// The right to change all shards as one, or to commit a migration. Dropping it releases it.
pub struct AllShardsLock(Arc<ServerState>);

impl Drop for AllShardsLock {
    fn drop(&mut self) {
        self.0.is_locked.store(false, Release);
    }
}

impl ServerState {
    pub(super) fn new(
        shards: usize,
        users: Users,
        port: u16,
        ownership: SlotOwnership,
        flushes: FlushProgress,
    ) -> Self {
        Self {
            port,
            run_id: OnceLock::new(),
            ownership_changes: AtomicU64::new(0),
            broker: Default::default(),
            router: Default::default(),
            users: SharedUsers::new(users),
            definitions: Default::default(),
            denials: Default::default(),
            slow_log: Default::default(),
            script_texts: Default::default(),
            session_count: Default::default(),
            relayed_bytes: Default::default(),
            buffer_budget: Default::default(),
            member: CachePadded(SharedMemberState::new(shards)),
            role_changes: RoleChangeQueue::default(),
            ownership: CachePadded(SharedOwnership::new(shards, ownership)),
            migrations: CachePadded(MigrationRegistry::new(shards)),
            flushes,
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            is_locked: false.into(),
        }
    }

    pub fn run_id(&self) -> &str {
        self.run_id
            .get()
            .expect("the first shard to start has set it")
    }

    /// Returns the shard to whose port a client is connected, which its id encodes.
    pub fn origin_shard(&self, client_id: u64) -> usize {
        (client_id % self.shards.len() as u64) as usize
    }

    /// Returns the registry that lists a client.
    pub fn registry_of(&self, client_id: u64) -> &ClientRegistry {
        &self.shards[self.origin_shard(client_id)].clients
    }

    /// Returns the clients of all shards, in order of id.
    pub fn all_clients(&self) -> Vec<ClientInfo> {
        let shards = self.shards.iter();
        let mut clients: Vec<_> = shards.flat_map(|shard| shard.clients.all()).collect();
        clients.sort_by_key(|client| client.id);
        clients
    }

    pub fn try_lock_all_shards(self: &Arc<Self>) -> Option<AllShardsLock> {
        let was_locked = self.is_locked.swap(true, Acquire);
        (!was_locked).then(|| AllShardsLock(self.clone()))
    }

    /// Returns a value that changes whenever keys go from one shard to another, or a flush begins.
    pub fn key_placement_version(&self) -> (u64, u64) {
        (
            self.ownership_changes.load(SeqCst),
            self.flushes.latest_id(),
        )
    }

    /// Returns whether some shard has logged a flush that not all shards have on disk.
    pub fn is_flushing(&self) -> bool {
        self.flushes.state() != FlushState::Complete
    }

    /// Returns the version of the newest map of the coordinators that all shards have, or 0.
    pub fn agreed_version(&self) -> u64 {
        let version = |shard: &CachePadded<ShardStatus>| shard.agreed_version.load(SeqCst);
        self.shards.iter().map(version).min().unwrap_or(0)
    }
}
