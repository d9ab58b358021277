//! openraft's log and state machine. Decisions are few and small, so all is one file, which each
//! change replaces.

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

use super::Types;
use super::cluster::Cluster;
use super::groups::Groups;
use crate::log::metadata::{MetadataBlock, write_whole};
use crate::log::{self, Disk, IoContext, LockedDir, RealDisk, StorageError};

const FILE: &str = "COORDINATOR";
const NEXT_FILE: &str = "COORDINATOR.tmp";

type Result<T = ()> = std::result::Result<T, openraft::StorageError<u64>>;
type Membership = StoredMembership<u64, BasicNode>;

#[derive(Default, Serialize, Deserialize)]
struct State {
    vote: Option<Vote<u64>>,
    purged: Option<LogId<u64>>,
    log: BTreeMap<u64, Entry<Types>>,
    /// It is stored too: a coordinator that has stopped renewing a lease must not forget that.
    machine: Machine,
    snapshot: Option<Machine>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Machine {
    applied: Option<LogId<u64>>,
    membership: Membership,
    groups: Groups,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Cluster>,
}

/// Without a cluster, a coordinator of any release can read it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SnapshotBody {
    Groups(Groups),
    WithCluster(Groups, Box<Cluster>),
}

/// The state is JSON, so that the file does not depend on the order of openraft's fields.
#[derive(Serialize, Deserialize)]
struct Stored {
    id: u64,
    state: String,
}

impl MetadataBlock for Stored {
    const MAGIC: &[u8; 8] = b"RUVIOCRD";
    const NAME: &str = "coordinator's state";
}

#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    id: u64,
    root: PathBuf,
    lock: Box<dyn LockedDir>,
    state: Mutex<State>,
    groups: watch::Sender<Arc<Groups>>,
    cluster: watch::Sender<Option<Arc<Cluster>>>,
}

impl Store {
    pub fn open(root: &Path, id: u64) -> log::Result<Self> {
        let root = std::path::absolute(root).trying_to("find", root)?;
        log::create_last_dir(&RealDisk, &root)?;
        let lock = log::lock(&RealDisk, &root, "Stop it, or choose another data_dir")?;
        let path = root.join(FILE);
        let mut state = State::default();
        if let Some(stored) = Stored::read_if_there(&RealDisk, &root, FILE)? {
            if stored.id != id {
                let reason = format!("is that of coordinator {}, and not of {id}", stored.id);
                return Err(StorageError::unusable(&path, reason));
            }
            let read = serde_json::from_str(&stored.state);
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

    pub fn groups(&self) -> watch::Receiver<Arc<Groups>> {
        self.0.groups.subscribe()
    }

    pub fn cluster(&self) -> watch::Receiver<Option<Arc<Cluster>>> {
        self.0.cluster.subscribe()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no holder panics")
    }

    /// A failure stops openraft, and with it the process.
    #[expect(clippy::result_large_err, reason = "it is openraft's")]
    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> Result<T> {
        let (mut state, Inner { id, root, lock, .. }) = (self.state(), &*self.0);
        let outcome = edit(&mut state);
        let stored = Stored {
            id: *id,
            state: to_json(&*state),
        };
        let (next, path) = (root.join(NEXT_FILE), root.join(FILE));
        write_whole(&RealDisk, &next, &stored.encode_block())
            .and_then(|()| RealDisk.rename(&next, &path).trying_to("replace", &path))
            .and_then(|()| lock.sync().trying_to("sync", root))
            .map_err(|error| StorageIOError::write(&error))?;
        if **self.0.groups.borrow() != state.machine.groups {
            (self.0.groups).send_replace(Arc::new(state.machine.groups.clone()));
        }
        if self.0.cluster.borrow().as_deref() != state.machine.cluster.as_ref() {
            (self.0.cluster).send_replace(state.machine.cluster.clone().map(Arc::new));
        }
        Ok(outcome)
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its maps have text or numbers for keys")
}

impl Machine {
    fn snapshot(&self) -> Snapshot<Types> {
        let meta = SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
            snapshot_id: format!("{:?}", self.applied),
        };
        let body = match (self.groups.clone(), self.cluster.clone()) {
            (groups, None) => SnapshotBody::Groups(groups),
            (groups, Some(cluster)) => SnapshotBody::WithCluster(groups, cluster.into()),
        };
        let snapshot = Box::new(Cursor::new(to_json(&body).into()));
        Snapshot { meta, snapshot }
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Result<Vec<Entry<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok((self.state().log.range(range).map(|(_, it)| it.clone())).collect())
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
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

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> Result
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        let entries = entries.into_iter().map(|it| (it.log_id.index, it));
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

impl RaftSnapshotBuilder<Types> for Store {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>> {
        self.change(|state| state.snapshot.insert(state.machine.clone()).snapshot())
    }
}

impl RaftStateMachine<Types> for Store {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId<u64>>, Membership)> {
        let machine = &self.state().machine;
        Ok((machine.applied, machine.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<bool>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        self.change(|State { machine, .. }| {
            let apply = |Entry { log_id, payload }| {
                machine.applied = Some(log_id);
                match payload {
                    EntryPayload::<Types>::Normal(it) => {
                        return it.apply(&mut machine.groups, &mut machine.cluster);
                    }
                    EntryPayload::Membership(it) => {
                        machine.membership = Membership::new(Some(log_id), it);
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
        let body = serde_json::from_slice(snapshot.get_ref());
        let (groups, cluster) = match body.map_err(|it| StorageIOError::read_snapshot(None, &it))? {
            SnapshotBody::Groups(groups) => (groups, None),
            SnapshotBody::WithCluster(groups, cluster) => (groups, Some(*cluster)),
        };
        let machine = Machine {
            applied: meta.last_log_id,
            membership: meta.last_membership.clone(),
            groups,
            cluster,
        };
        self.change(|state| (state.snapshot, state.machine) = (Some(machine.clone()), machine))
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>> {
        Ok(self.state().snapshot.as_ref().map(Machine::snapshot))
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct Builder;

    impl StoreBuilder<Types, Store, Store, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Store, Store)> {
            let dir = TempDir::new().unwrap();
            let store = Store::open(dir.path(), 1).unwrap();
            Ok((dir, store.clone(), store))
        }
    }

    #[test]
    fn a_version_1_directory_opens_whole() {
        let (dir, bytes) = (
            TempDir::new().unwrap(),
            include_bytes!("../../tests/golden/v1-coordinator/COORDINATOR"),
        );
        std::fs::write(dir.path().join(FILE), bytes).unwrap();
        let refusal = Store::open(dir.path(), 2).err().unwrap().to_string();
        assert!(refusal.contains("is that of coordinator 1"), "{refusal}");
        let store = Store::open(dir.path(), 1).unwrap();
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
        let bytes = include_bytes!("../../tests/golden/v1-cluster/coordinator/COORDINATOR");
        std::fs::write(dir.path().join(FILE), bytes).unwrap();
        let store = Store::open(dir.path(), 1).unwrap();
        let cluster = store.cluster().borrow().clone().unwrap();
        assert_eq!(
            cluster.running().unwrap().route.slots.to_string(),
            "7000-7999"
        );
        assert_eq!(
            [3300, 7000].map(|slot| &cluster.map.owner(slot).0.name),
            ["b", "a"]
        );
    }

    #[test]
    fn it_passes_the_tests_that_openraft_has_for_a_store() {
        Suite::test_all(Builder).unwrap();
    }
}
