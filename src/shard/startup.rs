//! From a data directory to shards that serve.

use std::sync::Arc;

use super::checkpoints::Checkpoints;
use super::contents::Contents;
use super::fencing::Fencing;
use super::host::Surroundings;
use super::journal::{Journal, Storage};
use super::marks::Marks;
use super::routes::Routes;
use super::{Commons, Process, Shard};
use crate::clock::Clock;
use crate::cluster::{ClusterMap, Role, RoleState};
use crate::commands::{Host, SyncHistograms, Users, check_keys};
use crate::config::{Config, Durability};
use crate::log::{Access, DataDir, Disk, Log, LogSettings, Result, StorageError};
use crate::record::{LocalMigration, SlotEdit};
use crate::snapshot::{Recovered, reclaim, recover_all};
use crate::store::{Keyspace, SlotOwnership};

/// What a server takes from outside, so that a test can supply and replay it.
pub struct Setup<'s> {
    pub config: &'s Config,
    pub disk: Arc<dyn Disk>,
    pub clock: &'s dyn Clock,
    pub users: Users,
    /// The one that shard 0 listens on.
    pub port: u16,
    /// For salts, which clients must not be able to work out from the picks of commands.
    pub storage_seed: u64,
    pub recovery_threads: usize,
}

/// A recovered shard, on its way to the thread that will serve it.
pub struct Unstarted {
    index: usize,
    config: Config,
    keyspace: Keyspace,
    journal: Journal,
    commons: Arc<Commons>,
    /// Whether every log has been reopened, and so has all its records on disk.
    is_all_synced: bool,
}

/// Recovers a running server's directory again, after its logs were closed and its files changed.
pub fn reload(
    old: &DataDir,
    config: &Config,
    clock: &dyn Clock,
) -> Result<(Arc<DataDir>, SlotOwnership, Vec<Contents>)> {
    let setup = Setup {
        config,
        disk: old.disk.clone(),
        clock,
        users: Users::new(config),
        port: 0,
        storage_seed: 0,
        recovery_threads: std::thread::available_parallelism().map_or(1, usize::from),
    };
    let dir = Arc::new(old.successor()?);
    let shards = setup.load(&dir, Access::Read)?;
    let ledger = SlotOwnership::merge(shards.iter().map(|(keyspace, _)| keyspace.slot_ownership()));
    let contents = |(keyspace, journal)| Contents { keyspace, journal };
    Ok((dir, ledger, shards.into_iter().map(contents).collect()))
}

impl Setup<'_> {
    pub fn open(&self) -> Result<Vec<Unstarted>> {
        let config = self.config;
        let shards = match config.durability {
            Durability::Memory => (0..config.shards).map(|_| Default::default()).collect(),
            _ => self.open_storage()?,
        };
        let ledger =
            SlotOwnership::merge(shards.iter().map(|(keyspace, _)| keyspace.slot_ownership()));
        let first_port = Some(config.advertised_port).filter(|port| *port != 0);
        let commons = Commons::new(
            config.shards,
            self.users.clone(),
            first_port.unwrap_or(self.port),
            ledger,
        );
        let commons = Arc::new(commons);
        let is_all_synced = shards
            .iter()
            .flat_map(|(_, journal)| &journal.storage)
            .all(|storage| storage.log.unwritable_cause().is_none());
        let unstarted = |(index, (keyspace, journal))| Unstarted {
            index,
            config: config.clone(),
            keyspace,
            journal,
            commons: commons.clone(),
            is_all_synced,
        };
        Ok(shards.into_iter().enumerate().map(unstarted).collect())
    }

    fn open_storage(&self) -> Result<Vec<(Keyspace, Journal)>> {
        let config = self.config;
        let dir = Arc::new(DataDir::open(
            self.disk.clone(),
            &config.data_dir,
            config.shards,
            self.storage_seed,
            self.clock.now_ms(),
        )?);
        self.load(&dir, Access::Map)
    }

    /// Changes no file before it has found all shards whole.
    fn load(&self, dir: &Arc<DataDir>, access: Access) -> Result<Vec<(Keyspace, Journal)>> {
        let (config, mut shards) = (self.config, Vec::new());
        for (shard, recovered) in recover_all(dir, self.recovery_threads, access).enumerate() {
            let recovered = recovered?;
            let keyspace = &recovered.keyspace;
            keyspace
                .slot_ownership()
                .check(config.shards)
                .map_err(|cause| StorageError::unusable(&dir.shard_dir(shard), cause))?;
            let highest_db = keyspace.databases().last().map(|(db, _)| usize::from(db));
            if let Some(db) = highest_db.filter(|db| *db >= config.databases) {
                let reason = format!(
                    "has keys in database {db}. Start with --databases {}",
                    db + 1
                );
                return Err(StorageError::unusable(&config.data_dir, reason));
            }
            shards.push(recovered);
        }
        let resume = |(shard, recovered)| self.resume(dir, shard, recovered);
        shards.into_iter().enumerate().map(resume).collect()
    }

    fn resume(
        &self,
        dir: &Arc<DataDir>,
        shard: usize,
        recovered: Recovered,
    ) -> Result<(Keyspace, Journal)> {
        let config = self.config;
        let settings = LogSettings {
            segment_bytes: config.wal_segment_bytes,
            syncs_each_write: config.durability == Durability::Always,
            loss_window_ms: (config.durability == Durability::Everysec)
                .then_some(config.wal_sync_interval_ms),
            reclaim,
        };
        let checkpoints = Checkpoints::new(config, &recovered, self.clock.elapsed_ms());
        let (keyspace, last) = (recovered.keyspace, recovered.last);
        let recovered_records = last.point.sequence - checkpoints.snapshot_sequence();
        let keys: usize = keyspace.databases().map(|(_, db)| db.len()).sum();
        let whose = Some(format!("shard {shard} ")).filter(|_| config.has_several_shards());
        tracing::info!(
            "{}recovered {keys} keys up to record {}, replaying {recovered_records}",
            whose.unwrap_or_default(),
            last.point.sequence
        );
        let data_bytes = keyspace.memory_bytes(config.databases) as u64;
        let snapshot_bytes = checkpoints.snapshot_bytes_max(0, data_bytes);
        let storage = Storage {
            log: Log::resume(
                dir.clone(),
                shard,
                settings,
                recovered.resume,
                last,
                snapshot_bytes,
            )?,
            checkpoints,
            marks: settings.syncs_each_write.then(Marks::new),
            recovered_records,
            bookkeeping: Default::default(),
        };
        storage.pin_consumers(&keyspace);
        let journal = Journal {
            last_sequence: last.point.sequence,
            storage: Some(storage),
            ..Journal::default()
        };
        Ok((keyspace, journal))
    }
}

impl Unstarted {
    pub fn data_dir(&self) -> Option<&Arc<DataDir>> {
        Some(self.journal.storage.as_ref()?.log.dir())
    }

    /// Says why a server that takes writes cannot begin with this map, if so.
    pub fn check_first_map(&self, map: &ClusterMap) -> std::result::Result<(), String> {
        check_keys(&self.keyspace, &self.config, self.index, map)
    }

    /// All shards' clocks must show the same elapsed time. `seed` is for commands that pick at random.
    pub fn start(
        self,
        clock: Box<dyn Clock>,
        process: Box<dyn Process>,
        seed: u64,
        standing: RoleState,
        map: Option<Arc<ClusterMap>>,
    ) -> Shard {
        let mut rng = fastrand::Rng::with_seed(seed);
        let has_moved_slots = self.keyspace.has_migrated_slots();
        let mut shard = Shard {
            fencing: Fencing::new(&self.keyspace, clock.now_micros()),
            fills: Default::default(),
            keyspace: self.keyspace,
            now_micros: clock.now_micros(),
            command_start_micros: clock.elapsed_micros(),
            routes: Routes::new(self.commons.table()),
            host: Surroundings {
                index: self.index,
                users: self.commons.users.latest(),
                commons: self.commons,
                run_id: std::iter::repeat_with(|| rng.digit(16)).take(40).collect(),
                started_at: clock.now_ms() / 1000,
                config: self.config,
                clock,
                process,
                last_handover: u64::from(has_moved_slots) * self.journal.last_sequence,
                journal: self.journal,
                stats: Default::default(),
                syncs: SyncHistograms::new(self.index),
                notes: Default::default(),
                waiters: Default::default(),
                session_count: 0,
                sessions_opened: 0,
                standing,
                map: None,
                has_new_map: false,
                replicas: Default::default(),
                upstream_heard_ms: None,
                pause: None,
                is_stopping: false,
            },
            draft: Default::default(),
            removals: Default::default(),
            emptied_hashes: Default::default(),
            watches: Default::default(),
            mailboxes: Default::default(),
            relay: Default::default(),
            tap: None,
            has_freed_commands: false,
            is_evicting_for_request: false,
            awaited_buffer_bytes: 0,
            engine: None,
            victims: Default::default(),
            sweep: Default::default(),
            commands_since_sweep: 0,
            demotions: 0,
            reloads: 0,
            rng,
        };
        if let Some(map) = map {
            shard.host.take_map(map);
        }
        shard.host.share_buffer_limit();
        shard.chart_routes();
        if shard.standing().role != Role::Off {
            // It fails only if another shard's start has left a hand-over in doubt, which does the same.
            _ = shard.commons().forbid_moves();
        }
        if shard.standing().role.takes_writes() {
            shard.finish_moves(self.is_all_synced);
        }
        shard.update_write_ban();
        shard.show_progress();
        shard
    }
}

impl Shard {
    /// Takes back a move that had not committed, and logs what only another shard's log says of
    /// this one's slots.
    pub(super) fn finish_moves(&mut self, is_all_synced: bool) {
        // The copy is whole if a repair has cut only the record that would have acquired it.
        let is_whole = |handover: LocalMigration| {
            (handover.target, handover.target_sequence) == (self.index(), self.last_sequence() + 1)
                && Some(handover.slots) == self.keyspace.importing_slots()
        };
        let (open, is_in_group) = (
            self.keyspace.group_migrations().undecided(),
            self.config().cluster_group.is_some(),
        );
        // What is frozen or sealed waits for a map, unless the server has left its cluster.
        if !(self.host.commons.ledger().migrations().any(is_whole)
            || (is_in_group && open.is_some()))
        {
            self.abandon_import();
            open.into_iter().for_each(|transfer| self.thaw(transfer));
        }
        let (index, own) = (self.index(), self.keyspace.slot_ownership());
        let own = own.table(self.config().shards);
        for handover in self.host.commons.ledger().migrations() {
            let is_ours = handover.target == index;
            let differing = own.runs().filter(|(_, owner)| (*owner == index) != is_ours);
            for slots in differing.filter_map(|(run, _)| run.overlap(handover.slots)) {
                let handover = LocalMigration { slots, ..handover };
                match (is_ours, is_all_synced) {
                    (true, _) => {
                        tracing::warn!(
                            "shard {index} has lost the records in which slots {slots} came to it"
                        );
                        self.edit_slots(SlotEdit::Acquire(handover));
                    }
                    (false, true) => self.edit_slots(SlotEdit::Drop(handover)),
                    (false, false) => self.edit_slots_unlogged(SlotEdit::Drop(handover)),
                }
            }
        }
        crate::store::finish_deferred(&mut self.keyspace);
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Durability;
    use crate::record::{KeyEdit, Op, OpBuffer};
    use crate::tests::rig::{Rig, config};

    #[test]
    fn a_record_that_does_not_fit_the_data_is_named_although_ops_are_applied_in_batches() {
        for later_records in [0, 100] {
            let (mut rig, mut ops) = (Rig::new(config(Durability::Always)), OpBuffer::default());
            rig.ask("SET key value");
            ops.push(&Op::of_shard(b"missing", KeyEdit::SetDeadline(None)));
            assert!(
                rig.shard
                    .host
                    .journal
                    .reserve(ops.len(), || crate::record::RecordKind::Addition)
                    .is_ok()
            );
            rig.shard.host.journal.append(ops.bytes(), 0);
            (0..later_records).for_each(|key| _ = rig.ask(&format!("SET {key} value")));
            rig.settle();
            let error = rig
                .start_on(rig.disk.after_kill())
                .err()
                .unwrap()
                .to_string();
            let expected = "record 2 has an op that does not fit the data";
            assert!(
                error.contains(".wal is damaged") && error.contains(expected),
                "{error}"
            );
        }
    }
}
