//! The Raft store is openraft's log and state machine. It changes them in memory, and a thread of
//! its own writes them, so that a slow disk does not keep the coordinator from answering.
//!
//! The state machine is stored, and not rebuilt from the log, because a coordinator must not go
//! back on a decision that it has acted on. The file therefore needs no applied entries and no
//! snapshot. Those are kept in memory only, for coordinators that lag.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{Error, Result};
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{
    EntryPayload, LogIdOptionExt, LogState, RaftLogReader, RaftSnapshotBuilder, StoredMembership,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use super::file::StateFile;
use super::stored::{FORMAT, StoredState};
use super::types::{
    Addresses, Agreed, Entry, LogId, RaftTypes, Snapshot, SnapshotMeta, Vote, voter_addresses,
};
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::group::Groups;
use crate::log::{self, IoContext, StorageError};

/// This many changes can wait for the disk. One write serves them all.
const PENDING_CHANGES_MAX: usize = 64;

/// The writer calls this with the outcome of the first write that includes a change.
type OnWritten = Box<dyn FnOnce(Result<()>) + Send>;

/// The Raft store is a shared handle to the coordinator's state, and to the thread that writes it.
#[derive(Clone)]
pub struct RaftStore {
    shared: Arc<Shared>,
    writer: mpsc::Sender<OnWritten>,
}

struct Shared {
    state: Mutex<State>,
    groups: watch::Sender<Arc<Groups>>,
    cluster: watch::Sender<Option<Arc<ClusterState>>>,
}

struct State {
    has_caught_up: bool,
    vote: Option<Vote>,
    purged: Option<LogId>,
    log: BTreeMap<u64, Entry>,
    /// The state machine, which is the result of all applied entries.
    machine: Snapshot,
    snapshot: Option<Snapshot>,
}

/// A log summary says how far a coordinator has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogSummary {
    pub vote: Option<Vote>,
    pub last: Option<LogId>,
    pub applied: Option<LogId>,
    /// The voters of the newest membership, which need not be committed.
    pub voters: Addresses,
    /// Whether the directory holds all that a lost one before it can have held.
    pub has_caught_up: bool,
}

impl RaftStore {
    /// Locks the directory, reads its state and starts the writer, which ends with the last handle.
    pub fn open(root: &Path, id: u64) -> log::Result<Self> {
        let file = StateFile::lock(root, id)?;
        let state = State::from_stored(file.read()?)
            .map_err(|error| StorageError::damaged(&file.path(), 0, error))?;
        let Agreed { groups, cluster } = state.machine.snapshot.clone();
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            groups: watch::Sender::new(Arc::new(groups)),
            cluster: watch::Sender::new(cluster.map(Arc::new)),
        });
        let (writer, requests) = mpsc::channel(PENDING_CHANGES_MAX);
        let writing = shared.clone();
        let thread = std::thread::Builder::new().name("state-writer".into());
        thread
            .spawn(move || writing.write_changes(&file, requests))
            .trying_to("start the writer of", root)?;
        Ok(Self { shared, writer })
    }

    /// Returns a receiver that sees the groups change, each time after the change is on disk.
    pub fn groups(&self) -> watch::Receiver<Arc<Groups>> {
        self.shared.groups.subscribe()
    }

    /// Returns a receiver that sees the cluster change, each time after the change is on disk.
    pub fn cluster(&self) -> watch::Receiver<Option<Arc<ClusterState>>> {
        self.shared.cluster.subscribe()
    }

    pub fn summary(&self) -> LogSummary {
        let state = self.state();
        let meta = &state.machine.meta;
        let pending = state
            .pending()
            .rev()
            .find_map(|entry| match &entry.payload {
                EntryPayload::Membership(membership) => Some(membership),
                _ => None,
            });
        LogSummary {
            vote: state.vote,
            last: state.last_log_id().max(meta.last_log_id),
            applied: meta.last_log_id,
            voters: voter_addresses(pending.unwrap_or(meta.last_membership.membership())),
            has_caught_up: state.has_caught_up,
        }
    }

    pub fn has_caught_up(&self) -> bool {
        self.state().has_caught_up
    }

    /// Stores that the directory now holds all that a lost one before it can have held.
    pub async fn mark_caught_up(&self) -> Result<()> {
        self.state().has_caught_up = true;
        self.flush().await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    async fn request_write(&self, on_written: OnWritten) -> Result<()> {
        let sent = self.writer.send(on_written).await;
        sent.map_err(|_| earlier_failure())
    }

    /// Waits until every change so far is on disk, and published.
    async fn flush(&self) -> Result<()> {
        let (sender, written) = oneshot::channel();
        // The receiver is gone only if the coordinator is stopping.
        self.request_write(Box::new(|outcome| drop(sender.send(outcome))))
            .await?;
        written.await.map_err(|_| earlier_failure())?
    }
}

fn earlier_failure() -> Error {
    Error::other("an earlier write of the coordinator's state has failed")
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Writes the state whenever that is requested. A failed write is never retried. It stops
    /// openraft, and with that the process.
    fn write_changes(&self, file: &StateFile, mut requests: mpsc::Receiver<OnWritten>) {
        let mut waiting = Vec::new();
        while requests.blocking_recv_many(&mut waiting, PENDING_CHANGES_MAX) > 0 {
            let stored = self.state().to_stored();
            if let Err(error) = file.write(&stored) {
                for on_written in waiting {
                    on_written(Err(Error::other(error.to_string())));
                }
                return;
            }
            if **self.groups.borrow() != stored.groups {
                self.groups.send_replace(Arc::new(stored.groups));
            }
            if self.cluster.borrow().as_deref() != stored.cluster.as_ref() {
                self.cluster.send_replace(stored.cluster.map(Arc::new));
            }
            for on_written in waiting.drain(..) {
                on_written(Ok(()));
            }
        }
    }
}

impl State {
    fn from_stored(stored: StoredState) -> Result<Self> {
        let meta = stored.snapshot_meta()?;
        let log = stored
            .log
            .into_iter()
            .map(|entry| Ok((entry.id.index, entry.into_entry()?)));
        Ok(Self {
            has_caught_up: stored.has_caught_up,
            vote: stored.vote.map(Vote::from),
            purged: meta.last_log_id,
            log: log.collect::<Result<_>>()?,
            machine: Snapshot {
                meta,
                snapshot: Agreed {
                    groups: stored.groups,
                    cluster: stored.cluster,
                },
            },
            snapshot: None,
        })
    }

    fn to_stored(&self) -> StoredState {
        let Snapshot { meta, snapshot } = &self.machine;
        StoredState {
            format: FORMAT,
            has_caught_up: self.has_caught_up,
            vote: self.vote.map(Into::into),
            applied: meta.last_log_id.map(Into::into),
            membership_log_id: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
            groups: snapshot.groups.clone(),
            cluster: snapshot.cluster.clone(),
            log: self.pending().map(Into::into).collect(),
        }
    }

    /// Returns the entries that are not applied yet.
    fn pending(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let first = self.machine.meta.last_log_id.next_index();
        self.log.range(first..).map(|(_, entry)| entry)
    }

    fn last_log_id(&self) -> Option<LogId> {
        let last = self.log.values().next_back();
        last.map(|entry| entry.log_id).or(self.purged)
    }

    /// Returns whether the entry has taken effect.
    fn apply(&mut self, Entry { log_id, payload }: Entry) -> bool {
        let Snapshot { meta, snapshot } = &mut self.machine;
        meta.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Normal(decision) => {
                decision.apply(&mut snapshot.groups, &mut snapshot.cluster)
            }
            EntryPayload::Membership(membership) => {
                meta.last_membership = StoredMembership::new(Some(log_id), membership);
                true
            }
            EntryPayload::Blank => true,
        }
    }
}

impl RaftLogReader<RaftTypes> for RaftStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let state = self.state();
        let entries = state.log.iter().filter(|(index, _)| range.contains(index));
        Ok(entries.map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> Result<Option<Vote>> {
        Ok(self.state().vote)
    }
}

impl RaftLogStorage<RaftTypes> for RaftStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<RaftTypes>> {
        let state = self.state();
        Ok(LogState {
            last_purged_log_id: state.purged,
            last_log_id: state.last_log_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> Result<()> {
        self.state().vote = Some(*vote);
        self.flush().await
    }

    /// This does not wait for the disk, so a leader syncs at the same time as its followers.
    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<RaftTypes>) -> Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = entries.into_iter().map(|entry| (entry.log_id.index, entry));
        self.state().log.extend(entries);
        self.request_write(Box::new(|outcome| flushed.io_completed(outcome)))
            .await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> Result<()> {
        self.state()
            .log
            .retain(|index, _| *index < last.next_index());
        self.flush().await
    }

    /// This writes nothing, because the file holds no applied entries.
    async fn purge(&mut self, last: LogId) -> Result<()> {
        let mut state = self.state();
        state.purged = Some(last);
        state.log.retain(|index, _| *index > last.index);
        Ok(())
    }
}

impl RaftSnapshotBuilder<RaftTypes> for RaftStore {
    type SnapshotData = Agreed;

    async fn build_snapshot(&mut self) -> Result<Snapshot> {
        let mut state = self.state();
        state.snapshot = Some(state.machine.clone());
        Ok(state.machine.clone())
    }
}

impl RaftStateMachine<RaftTypes> for RaftStore {
    type SnapshotData = Agreed;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId>, StoredMembershipOf<RaftTypes>)> {
        let meta = &self.state().machine.meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> Result<()>
    where
        S: Stream<Item = Result<EntryResponder<RaftTypes>>> + Unpin + Send,
    {
        let mut responses = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let has_effect = self.state().apply(entry);
            responses.extend(responder.map(|responder| (responder, has_effect)));
        }
        self.flush().await?;
        for (responder, has_effect) in responses {
            responder.send(has_effect);
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: Agreed) -> Result<()> {
        self.state().machine = Snapshot {
            meta: meta.clone(),
            snapshot,
        };
        self.build_snapshot().await?;
        self.flush().await
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot>> {
        Ok(self.state().snapshot.clone())
    }
}

#[cfg(test)]
mod tests {
    use openraft::storage::RaftLogStorageExt;
    use openraft::testing::log::{StoreBuilder, Suite};
    use serde_json::{Value, json};
    use tempfile::TempDir;

    use super::super::file::{CoordinatorBlock, FILE};
    use super::super::stored::{StoredLogId, StoredVote};
    use super::*;
    use crate::coordinator::decision::Decision;
    use crate::log::metadata::MetadataBlock;

    /// These states are made up so that every field and variant occurs.
    const VERSION_1_STATE: &str = include_str!("../../../tests/fixtures/coordinator-state-v1.json");
    const VERSION_2_STATE: &str = include_str!("../../../tests/fixtures/coordinator-state-v2.json");

    struct Builder;

    impl StoreBuilder<RaftTypes, RaftStore, RaftStore, TempDir> for Builder {
        async fn build(
            &self,
        ) -> std::result::Result<(TempDir, RaftStore, RaftStore), openraft::StorageError<RaftTypes>>
        {
            let dir = TempDir::new().unwrap();
            let store = RaftStore::open(dir.path(), 1).unwrap();
            Ok((dir, store.clone(), store))
        }
    }

    fn open_bytes(bytes: &[u8], id: u64) -> log::Result<(TempDir, RaftStore)> {
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join(FILE), bytes).unwrap();
        RaftStore::open(dir.path(), id).map(|store| (dir, store))
    }

    fn open_json(state: &Value) -> log::Result<(TempDir, RaftStore)> {
        open_bytes(
            &CoordinatorBlock {
                id: 1,
                state: state.to_string(),
            }
            .encode_block(),
            1,
        )
    }

    fn parse(json: &str) -> Value {
        serde_json::from_str(json).unwrap()
    }

    /// Returns the state that is on disk.
    fn written(dir: &TempDir) -> Value {
        let block = CoordinatorBlock::read_file(&log::RealDisk, &dir.path().join(FILE));
        parse(&block.unwrap().state)
    }

    /// Checks that `found` has all that `expected` has. Its objects may have further fields.
    #[track_caller]
    fn assert_includes(found: &Value, expected: &Value) {
        match (found, expected) {
            (Value::Object(found), Value::Object(expected)) => {
                for (name, value) in expected {
                    assert_includes(found.get(name).expect(name), value);
                }
            }
            (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
                for (found, expected) in found.iter().zip(expected) {
                    assert_includes(found, expected);
                }
            }
            _ => assert_eq!(found, expected),
        }
    }

    fn log_id(term: u64, leader: u64, index: u64) -> LogId {
        StoredLogId {
            term,
            leader,
            index,
        }
        .into()
    }

    fn vote(term: u64, candidate: u64, is_committed: bool) -> Vote {
        StoredVote {
            term,
            candidate,
            is_committed,
        }
        .into()
    }

    #[test]
    fn a_version_1_directory_opens_whole() {
        let bytes = include_bytes!("../../../tests/golden/v1-coordinator/COORDINATOR");
        let refusal = open_bytes(bytes, 2).err().unwrap().to_string();
        assert!(refusal.contains("is that of coordinator 1"), "{refusal}");
        let (_dir, store) = open_bytes(bytes, 1).unwrap();
        let group = store.groups().borrow()["main"].clone();
        assert_eq!(
            (group.epoch, group.failovers, group.members.len()),
            (3, 1, 3)
        );
        assert_eq!(group.primary().unwrap().port, 24101);
        assert_eq!(group.lineage().unwrap().generation(), 1_798_319_626_223);
        let summary = store.summary();
        assert_eq!(summary.vote, Some(vote(2, 2, true)));
        assert_eq!([summary.last, summary.applied], [Some(log_id(2, 2, 6)); 2]);
        assert_eq!(
            (summary.voters.len(), &*summary.voters[&3]),
            (3, "127.0.0.1:24105")
        );
        assert!(store.has_caught_up());
    }

    #[test]
    fn a_version_1_directory_with_a_cluster_opens_whole() {
        let bytes = include_bytes!("../../../tests/golden/v1-cluster/coordinator/COORDINATOR");
        let (_dir, store) = open_bytes(bytes, 1).unwrap();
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

    #[tokio::test]
    async fn a_version_1_state_becomes_the_version_2_state_and_that_stays_as_it_is() {
        let mut version_1 = parse(VERSION_1_STATE);
        // This leaves every entry unapplied, so that each must be carried over.
        version_1["machine"]["applied"]["index"] = json!(0);
        let version_2 = parse(VERSION_2_STATE);
        for state in [&version_1, &version_2] {
            let (dir, store) = open_json(state).unwrap();
            store.flush().await.unwrap();
            assert_includes(&written(&dir), &version_2);
        }
        for name in ["groups", "cluster"] {
            assert_eq!(version_2[name], version_1["machine"][name]);
        }
    }

    #[test]
    fn two_leaders_of_one_term_keep_the_order_of_version_1() {
        assert!(log_id(2, 1, 9) < log_id(2, 3, 5) && log_id(2, 3, 5) < log_id(3, 1, 5));
        assert!(vote(2, 1, true) < vote(2, 3, false) && vote(2, 3, false) < vote(2, 3, true));
    }

    #[test]
    fn a_later_format_is_refused() {
        let refusal = open_json(&json!({"format": 3})).err().unwrap().to_string();
        assert!(refusal.contains("format 3. Use the release"), "{refusal}");
    }

    #[tokio::test]
    async fn the_file_keeps_only_the_entries_that_are_not_applied() {
        let (dir, mut store, _) = Builder.build().await.unwrap();
        let entries = [0, 1].map(|index| Entry {
            log_id: log_id(1, 1, index),
            payload: EntryPayload::Normal(Decision::Group(index.to_string(), Box::default())),
        });
        store.blocking_append(entries.clone()).await.unwrap();
        assert_eq!(written(&dir)["log"].as_array().unwrap().len(), 2);
        let first = futures_util::stream::iter([Ok((entries[0].clone(), None))]);
        store.apply(first).await.unwrap();
        assert_eq!(written(&dir)["log"].as_array().unwrap().len(), 1);

        let (_dir, mut reopened) = open_json(&written(&dir)).unwrap();
        let log = reopened.get_log_state().await.unwrap();
        assert_eq!(log.last_purged_log_id, Some(entries[0].log_id));
        assert_eq!(log.last_log_id, Some(entries[1].log_id));
        assert_eq!(Vec::from_iter(reopened.groups().borrow().keys()), ["0"]);
        assert!(!reopened.has_caught_up());
    }

    #[tokio::test]
    async fn a_failed_write_is_not_retried() {
        let (dir, mut store, _) = Builder.build().await.unwrap();
        std::fs::create_dir(dir.path().join(FILE)).unwrap();
        let failure = store.save_vote(&vote(1, 1, false)).await.unwrap_err();
        assert!(failure.to_string().contains(FILE), "{failure}");
        std::fs::remove_dir(dir.path().join(FILE)).unwrap();
        assert!(store.flush().await.is_err());
    }

    #[tokio::test]
    async fn the_store_passes_openrafts_test_suite() {
        Suite::test_all(Builder).await.unwrap();
    }
}
