//! A server runs one slot migration at a time, which any shard can request and look at.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard};

use super::map::MigrationRoute;
use super::migration::MigrationStatus;
use super::ownership::SharedOwnership;
use crate::routing::SlotRange;

/// The running or latest migration of a server, and the reasons why no other may start. Errors are
/// sentences for the operator.
pub struct MigrationRegistry {
    state: Mutex<RegistryState>,
    /// For each shard, whether it is the source of a migration that it has not begun yet.
    has_request: Vec<AtomicBool>,
}

#[derive(Default)]
struct RegistryState {
    latest: Option<MigrationStatus>,
    /// Whether a shard's log still has keys that the shard has given away. No migration may start
    /// then.
    is_in_doubt: bool,
    is_replicating: bool,
}

impl RegistryState {
    fn check_idle(&self) -> Result<(), String> {
        if self.is_in_doubt {
            let text = "the last migration may not be on disk. Repair the disk, and restart";
            return Err(text.into());
        }
        match &self.latest {
            Some(running) if running.ended_ms.is_none() => {
                Err(format!("a migration of slots {} is running", running.slots))
            }
            _ => Ok(()),
        }
    }
}

impl MigrationRegistry {
    pub fn new(shards: usize) -> Self {
        Self {
            state: Mutex::default(),
            has_request: (0..shards).map(|_| AtomicBool::new(false)).collect(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, RegistryState> {
        self.state.lock().expect("no holder panics")
    }

    /// Forbids local migrations for as long as the process lives, since they do not wait for
    /// replicas. Fails if one is running.
    pub fn forbid_local(&self) -> Result<(), String> {
        let mut state = self.lock();
        // A coordinated migration does wait for replicas, and must not hold up a failover.
        let latest = state.latest.as_ref();
        if latest.is_none_or(|latest| latest.coordinated.is_none()) {
            state.check_idle()?;
        }
        state.is_replicating = true;
        Ok(())
    }

    /// Forbids all migrations until a restart, because the last commit may not be on disk.
    pub fn note_doubt(&self) {
        self.lock().is_in_doubt = true;
    }

    /// Has the owner of `slots` begin to migrate them to shard `target`.
    pub fn request_local(
        &self,
        ownership: &SharedOwnership,
        slots: SlotRange,
        target: usize,
        now_ms: u64,
    ) -> Result<(), String> {
        let mut state = self.lock();
        state.check_idle()?;
        if state.is_replicating {
            return Err("slots cannot be moved while replication is on".into());
        }
        let (table, _) = ownership.table();
        let run = table.runs().find(|(run, _)| run.contains(slots.first));
        let (run, source) = run.expect("the runs cover all slots");
        if slots.last > run.last {
            return Err(format!(
                "slots {slots} span several shards: those of shard {source} end at {}",
                run.last
            ));
        }
        if source == target {
            return Err(format!("slots {slots} are already on that shard"));
        }
        state.latest = Some(MigrationStatus::new(slots, source, target, now_ms));
        self.has_request[source].store(true, Release);
        Ok(())
    }

    /// Has the source begin a migration that coordinators have started. This does nothing while
    /// another shard is still ending the previous migration.
    pub fn request_coordinated(&self, id: u64, route: &MigrationRoute, now_ms: u64) {
        let mut state = self.lock();
        if state.check_idle().is_ok() {
            let source = route.source.shard;
            state.latest = Some(MigrationStatus {
                coordinated: Some((id, route.clone())),
                ..MigrationStatus::new(route.slots, source, route.target.shard, now_ms)
            });
            self.has_request[source].store(true, Release);
        }
    }

    /// Returns a migration out of `shard` that has been requested and not begun.
    #[inline]
    pub fn take_request(&self, shard: usize) -> Option<MigrationStatus> {
        let has_request = &self.has_request[shard];
        if has_request.load(Relaxed) && has_request.swap(false, Acquire) {
            self.status()
        } else {
            None
        }
    }

    /// Returns the status of the running or latest migration.
    pub fn status(&self) -> Option<MigrationStatus> {
        self.lock().latest.clone()
    }

    pub fn update_status(&self, edit: impl FnOnce(&mut MigrationStatus)) {
        let mut state = self.lock();
        edit(state.latest.as_mut().expect("a migration was requested"));
    }
}
