//! The Raft store keeps openraft's log and state machine on disk. Decisions are few and small, so
//! everything is in one file, `COORDINATOR`, which each change replaces atomically.
//!
//! The file holds JSON, so the names that serde uses must not change.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::Cursor;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{LogFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{
    BasicNode, Entry, EntryPayload, LogId, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot,
    SnapshotMeta, StorageIOError, StoredMembership, Vote,
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::types::RaftTypes;
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::decision::to_json;
use crate::coordinator::group::Groups;
use crate::log::metadata::{MetadataBlock, write_whole};
use crate::log::{self, Disk, IoContext, LockedDir, RealDisk, StorageError};

const FILE: &str = "COORDINATOR";
const NEXT_FILE: &str = "COORDINATOR.tmp";

type Result<T = ()> = std::result::Result<T, openraft::StorageError<u64>>;
type Membership = StoredMembership<u64, BasicNode>;

/// This is everything that a coordinator stores.
#[derive(Default, Serialize, Deserialize)]
struct StoredState {
    vote: Option<Vote<u64>>,
    purged: Option<LogId<u64>>,
    log: BTreeMap<u64, Entry<RaftTypes>>,
    /// The state machine is stored too, and not rebuilt from the log. A coordinator that has
    /// stopped renewing a lease must not resume after a restart.
    machine: StateMachine,
    snapshot: Option<StateMachine>,
}

/// The state machine is the result of all decisions up to `applied`.
#[derive(Clone, Default, Serialize, Deserialize)]
struct StateMachine {
    applied: Option<LogId<u64>>,
    membership: Membership,
    groups: Groups,
    cluster: Option<ClusterState>,
}

/// A leader sends this, as JSON, to a coordinator that is too far behind for the log.
type SnapshotBody = (Groups, Option<ClusterState>);

/// This is the content of the file. The state is JSON, so that the file does not depend on the
/// order of openraft's fields.
#[derive(Serialize, Deserialize)]
struct CoordinatorFile {
    id: u64,
    state: String,
}

impl MetadataBlock for CoordinatorFile {
    const MAGIC: &[u8; 8] = b"RUVIOCRD";
    const NAME: &str = "coordinator's state";
}

/// The Raft store is a shared handle to the coordinator's directory and the state in it.
#[derive(Clone)]
pub struct RaftStore(Arc<Inner>);

struct Inner {
    id: u64,
    root: PathBuf,
    lock: Box<dyn LockedDir>,
    state: Mutex<StoredState>,
    groups: watch::Sender<Arc<Groups>>,
    cluster: watch::Sender<Option<Arc<ClusterState>>>,
}

impl RaftStore {
    /// Locks the directory and reads its state. The directory is created if it is missing.
    pub fn open(root: &Path, id: u64) -> log::Result<Self> {
        let root = std::path::absolute(root).trying_to("find", root)?;
        log::create_last_dir(&RealDisk, &root)?;
        let lock = log::lock(&RealDisk, &root, "Stop it, or choose another data_dir")?;
        let path = root.join(FILE);
        let mut state = StoredState::default();
        if let Some(file) = CoordinatorFile::read_if_there(&RealDisk, &root, FILE)? {
            if file.id != id {
                let reason = format!("is that of coordinator {}, and not of {id}", file.id);
                return Err(StorageError::unusable(&path, reason));
            }
            let read = serde_json::from_str(&file.state);
            state = read.map_err(|error| StorageError::damaged(&path, 0, error))?;
            tracing::info!("opening the existing state in {}", root.display());
        } else if let Some(parent) = root.parent() {
            RealDisk.sync_dir(parent).trying_to("sync", parent)?;
            tracing::info!("starting with a new, empty state in {}", root.display());
        }
        Ok(Self(Arc::new(Inner {
            groups: watch::Sender::new(Arc::new(state.machine.groups.clone())),
            cluster: watch::Sender::new(state.machine.cluster.clone().map(Arc::new)),
            state: Mutex::new(state),
            id,
            root,
            lock,
        })))
    }

    /// Returns a receiver that sees the groups change, each time after the change is on disk.
    pub fn groups(&self) -> watch::Receiver<Arc<Groups>> {
        self.0.groups.subscribe()
    }

    /// Returns a receiver that sees the cluster change, each time after the change is on disk.
    pub fn cluster(&self) -> watch::Receiver<Option<Arc<ClusterState>>> {
        self.0.cluster.subscribe()
    }

    fn state(&self) -> MutexGuard<'_, StoredState> {
        self.0.state.lock().expect("no holder panics")
    }

    /// Edits the state, writes it to disk, and then publishes it. A failure stops openraft, and
    /// with that the process.
    #[expect(clippy::result_large_err, reason = "the error type is openraft's")]
    fn change<T>(&self, edit: impl FnOnce(&mut StoredState) -> T) -> Result<T> {
        let Inner {
            id,
            root,
            lock,
            groups,
            cluster,
            ..
        } = &*self.0;
        let mut state = self.state();
        let outcome = edit(&mut state);
        let file = CoordinatorFile {
            id: *id,
            state: to_json(&*state),
        };
        let next = root.join(NEXT_FILE);
        let path = root.join(FILE);
        write_whole(&RealDisk, &next, &file.encode_block())
            .and_then(|()| RealDisk.rename(&next, &path).trying_to("replace", &path))
            .and_then(|()| lock.sync().trying_to("sync", root))
            .map_err(|error| StorageIOError::write(&error))?;
        if **groups.borrow() != state.machine.groups {
            groups.send_replace(Arc::new(state.machine.groups.clone()));
        }
        if cluster.borrow().as_deref() != state.machine.cluster.as_ref() {
            cluster.send_replace(state.machine.cluster.clone().map(Arc::new));
        }
        Ok(outcome)
    }
}

impl StateMachine {
    fn snapshot(&self) -> Snapshot<RaftTypes> {
        let meta = SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
            snapshot_id: format!("{:?}", self.applied),
        };
        let body: SnapshotBody = (self.groups.clone(), self.cluster.clone());
        let snapshot = Box::new(Cursor::new(to_json(&body).into()));
        Snapshot { meta, snapshot }
    }
}

impl RaftLogReader<RaftTypes> for RaftStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Result<Vec<Entry<RaftTypes>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let state = self.state();
        Ok(state
            .log
            .range(range)
            .map(|(_, entry)| entry.clone())
            .collect())
    }
}

impl RaftLogStorage<RaftTypes> for RaftStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<RaftTypes>> {
        let state = self.state();
        let last = state.log.values().next_back().map(|entry| entry.log_id);
        Ok(LogState {
            last_purged_log_id: state.purged,
            last_log_id: last.or(state.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Result {
        self.change(|state| state.vote = Some(*vote))
    }

    async fn read_vote(&mut self) -> Result<Option<Vote<u64>>> {
        Ok(self.state().vote)
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<RaftTypes>) -> Result
    where
        I: IntoIterator<Item = Entry<RaftTypes>> + Send,
    {
        let entries = entries.into_iter().map(|entry| (entry.log_id.index, entry));
        self.change(|state| state.log.extend(entries))?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, first: LogId<u64>) -> Result {
        self.change(|state| state.log.retain(|index, _| *index < first.index))
    }

    async fn purge(&mut self, last: LogId<u64>) -> Result {
        self.change(|state| {
            state.purged = Some(last);
            state.log.retain(|index, _| *index > last.index);
        })
    }
}

impl RaftSnapshotBuilder<RaftTypes> for RaftStore {
    async fn build_snapshot(&mut self) -> Result<Snapshot<RaftTypes>> {
        self.change(|state| state.snapshot.insert(state.machine.clone()).snapshot())
    }
}

impl RaftStateMachine<RaftTypes> for RaftStore {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId<u64>>, Membership)> {
        let machine = &self.state().machine;
        Ok((machine.applied, machine.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<bool>>
    where
        I: IntoIterator<Item = Entry<RaftTypes>> + Send,
    {
        self.change(|StoredState { machine, .. }| {
            let apply = |Entry { log_id, payload }| {
                machine.applied = Some(log_id);
                match payload {
                    EntryPayload::<RaftTypes>::Normal(decision) => {
                        return decision.apply(&mut machine.groups, &mut machine.cluster);
                    }
                    EntryPayload::Membership(membership) => {
                        machine.membership = Membership::new(Some(log_id), membership);
                    }
                    EntryPayload::Blank => {}
                }
                true
            };
            entries.into_iter().map(apply).collect()
        })
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<u64, BasicNode>,
        snapshot: Box<Cursor<Vec<u8>>>,
    ) -> Result {
        let (groups, cluster): SnapshotBody = serde_json::from_slice(snapshot.get_ref())
            .map_err(|error| StorageIOError::read_snapshot(None, &error))?;
        let machine = StateMachine {
            applied: meta.last_log_id,
            membership: meta.last_membership.clone(),
            groups,
            cluster,
        };
        self.change(|state| {
            state.snapshot = Some(machine.clone());
            state.machine = machine;
        })
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<RaftTypes>>> {
        Ok(self.state().snapshot.as_ref().map(StateMachine::snapshot))
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct Builder;

    impl StoreBuilder<RaftTypes, RaftStore, RaftStore, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, RaftStore, RaftStore)> {
            let dir = TempDir::new().unwrap();
            let store = RaftStore::open(dir.path(), 1).unwrap();
            Ok((dir, store.clone(), store))
        }
    }

    #[test]
    fn a_version_1_directory_opens_whole() {
        let dir = TempDir::new().unwrap();
        let bytes = include_bytes!("../../../tests/golden/v1-coordinator/COORDINATOR");
        std::fs::write(dir.path().join(FILE), bytes).unwrap();
        let refusal = RaftStore::open(dir.path(), 2).err().unwrap().to_string();
        assert!(refusal.contains("is that of coordinator 1"), "{refusal}");
        let store = RaftStore::open(dir.path(), 1).unwrap();
        let state = store.state();
        let group = &state.machine.groups["main"];
        assert_eq!(
            (group.epoch, group.failovers, group.members.len()),
            (3, 1, 3)
        );
        assert_eq!(group.primary().unwrap().port, 24101);
        assert_eq!(group.lineage().unwrap().generation(), 1_798_319_626_223);
        assert_eq!(state.machine.membership.voter_ids().count(), 3);
        assert!(state.vote.is_some() && state.log.len() == 7);
    }

    #[test]
    fn a_version_1_directory_with_a_cluster_opens_whole() {
        let dir = TempDir::new().unwrap();
        let bytes = include_bytes!("../../../tests/golden/v1-cluster/coordinator/COORDINATOR");
        std::fs::write(dir.path().join(FILE), bytes).unwrap();
        let store = RaftStore::open(dir.path(), 1).unwrap();
        let cluster = store.cluster().borrow().clone().unwrap();
        assert_eq!(
            cluster.running_migration().unwrap().route.slots.to_string(),
            "7000-7999"
        );
        assert_eq!(
            [3300, 7000].map(|slot| &cluster.map.owner(slot).0.name),
            ["b", "a"]
        );
    }

    /// This is a state as version 1 wrote it, made up so that every field and variant occurs.
    const VERSION_1_STATE: &str = include_str!("../../../tests/fixtures/coordinator-state-v1.json");

    #[test]
    fn every_name_in_a_version_1_state_is_read_and_written_unchanged() {
        let dir = TempDir::new().unwrap();
        let file = CoordinatorFile {
            id: 1,
            state: VERSION_1_STATE.into(),
        };
        std::fs::write(dir.path().join(FILE), file.encode_block()).unwrap();
        let store = RaftStore::open(dir.path(), 1).unwrap();
        let parse = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
        assert_eq!(parse(&to_json(&*store.state())), parse(VERSION_1_STATE));
    }

    #[test]
    fn the_store_passes_openrafts_test_suite() {
        Suite::test_all(Builder).unwrap();
    }
}
