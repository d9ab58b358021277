//! Start-up recovers every shard's `Db` from the data directory, and makes shards that serve them.

use std::sync::Arc;

use super::context::ShardContext;
use super::db::{Db, Storage};
use super::exec::follow_functions;
use super::flush_progress::FlushProgress;
use super::process::Process;
use super::server_state::ServerState;
use super::state::{Commands, Shard};
use crate::acl::{StoredUsers, Users};
use crate::clock::Clock;
use crate::cluster::{ClusterMap, RoleState};
use crate::config::{Config, Durability};
use crate::log::{Access, DataDir, Disk, Result, StorageError};
use crate::snapshot::recover_all;
use crate::store::{Keyspace, SlotOwnership};

/// Everything that the shards take from outside, so that a test can supply and replay it.
pub struct ShardSetup<'s> {
    pub config: &'s Config,
    pub commands: &'static Commands,
    pub disk: Arc<dyn Disk>,
    pub clock: &'s dyn Clock,
    pub users: Users,
    /// The server port that the process listens on.
    pub port: u16,
    /// The seed of the files' salts. Clients must not be able to work it out from the random
    /// choices of commands, so it is separate from their seed.
    pub storage_seed: u64,
    pub recovery_threads: usize,
}

/// A recovered shard, on its way to the thread that will serve it.
pub struct RecoveredShard {
    pub index: usize,
    pub config: Config,
    pub db: Db,
    /// Whether every shard's log has been reopened, and so has all its records on disk.
    pub is_all_synced: bool,
    commands: &'static Commands,
    server: Arc<ServerState>,
}

impl ShardSetup<'_> {
    /// Recovers all shards, or under `memory` makes empty ones.
    pub fn open(&self) -> Result<Vec<RecoveredShard>> {
        let config = self.config;
        let dbs: Vec<_> = if config.durability == Durability::Memory {
            let empty = |_| Db::new(Keyspace::default(), None, self.clock.now_micros());
            (0..config.shards).map(empty).collect()
        } else {
            let dir = Arc::new(DataDir::open(
                self.disk.clone(),
                &config.data_dir,
                config.shards,
                self.storage_seed,
                self.clock.now_ms(),
            )?);
            recover(&dir, config, self.clock, self.recovery_threads, Access::Map)?
        };
        let port = match config.advertised_port {
            0 => self.port,
            port => port,
        };
        let ownership = merged_ownership(&dbs);
        // The shards start side by side, and none may serve before the stored users are in force.
        let definitions = dbs[0].keyspace().definitions();
        let mut users = self.users.clone();
        if config.aclfile.is_none() {
            StoredUsers::new(&mut users, config).replace_all(definitions);
        }
        let flushes = FlushProgress::new(dbs.iter().map(|db| db.keyspace().flush_id()));
        let server = ServerState::new(config.shards, users, port, ownership, flushes);
        server
            .definitions
            .edit(|shared| shared.replace(definitions));
        let server = Arc::new(server);
        let is_all_synced = !dbs.iter().any(|db| db.log().is_stopped());
        let recovered = |(index, db)| RecoveredShard {
            index,
            config: config.clone(),
            db,
            is_all_synced,
            commands: self.commands,
            server: server.clone(),
        };
        Ok(dbs.into_iter().enumerate().map(recovered).collect())
    }
}

/// Recovers a running server's directory again, after its logs were closed and its files changed.
/// Returns the directory, the slot ownership that its logs give, and each shard's `Db`.
pub fn reload(
    old: &DataDir,
    config: &Config,
    clock: &dyn Clock,
) -> Result<(Arc<DataDir>, SlotOwnership, Vec<Db>)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let dir = Arc::new(old.successor()?);
    let dbs = recover(&dir, config, clock, threads, Access::Read)?;
    Ok((dir, merged_ownership(&dbs), dbs))
}

fn merged_ownership(dbs: &[Db]) -> SlotOwnership {
    SlotOwnership::merge(dbs.iter().map(|db| db.keyspace().slot_ownership()))
}

/// Recovers all shards. It changes no file before it has found every shard whole.
fn recover(
    dir: &Arc<DataDir>,
    config: &Config,
    clock: &dyn Clock,
    threads: usize,
    access: Access,
) -> Result<Vec<Db>> {
    let mut shards = Vec::new();
    for (shard, recovered) in recover_all(dir, threads, access).enumerate() {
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
    let resume = |(shard, recovered)| {
        let (keyspace, storage) =
            Storage::resume(dir, shard, recovered, config, clock.elapsed_ms())?;
        Ok(Db::new(keyspace, Some(storage), clock.now_micros()))
    };
    shards.into_iter().enumerate().map(resume).collect()
}

impl RecoveredShard {
    /// Makes the shard. Before it serves, `migration::recover` must settle any migration that the
    /// last stop interrupted.
    ///
    /// All shards' clocks must show the same elapsed time. `seed` is for commands that pick at random.
    pub fn start(
        self,
        clock: Box<dyn Clock>,
        process: Box<dyn Process>,
        seed: u64,
        role: RoleState,
        map: Option<Arc<ClusterMap>>,
    ) -> Shard {
        let mut rng = fastrand::Rng::with_seed(seed);
        let run_id = std::iter::repeat_with(|| rng.digit(16)).take(40).collect();
        self.server.run_id.get_or_init(|| run_id);
        let context = ShardContext::new(self.index, self.server, self.config, clock, process);
        let mut shard = Shard::new(context, self.db, role, self.commands, rng);
        if let Some(map) = map {
            // Of the coordinators' maps, only the copy in the log names no holder.
            let is_from_log = map.identity.is_some() && map.holder.is_none();
            let is_unconfirmed = is_from_log && shard.role.is_managed();
            shard.routes.set_map(&shard.context, map, is_unconfirmed);
        }
        shard
            .routes
            .rebuild(&mut shard.context, shard.db.keyspace());
        follow_functions(&mut shard);
        shard.set_role_state(shard.role.state().clone());
        shard
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Durability;
    use crate::record::{KeyEdit, Op, OpBuffer};
    use crate::shard::Origin;
    use crate::tests::rig::{Rig, config};

    #[test]
    fn a_record_that_does_not_fit_the_data_is_named_although_ops_are_applied_in_batches() {
        for later_records in [0, 100] {
            let mut rig = Rig::new(config(Durability::Always));
            rig.ask("SET key value");
            let mut ops = OpBuffer::default();
            ops.push(&Op::of_shard(b"missing", KeyEdit::SetDeadline(None)));
            // The ops of a transaction count as applied, so these are only logged.
            assert!(rig.shard.commit(Origin::Transaction, ops.bytes()).is_ok());
            for key in 0..later_records {
                rig.ask(&format!("SET {key} value"));
            }
            rig.settle();
            let restarted = rig.start_on(rig.disk.after_kill());
            let error = restarted.err().unwrap().to_string();
            let expected = "record 2 has an op that does not fit the data";
            assert!(
                error.contains(".wal is damaged") && error.contains(expected),
                "{error}"
            );
        }
    }
}
