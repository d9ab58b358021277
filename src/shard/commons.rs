//! What the shards of one server share. A command on keys only reads it, and takes a lock only to
//! notify listeners.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use super::roster::Roster;
use crate::cluster::{MigrationRoute, MigrationStatus, PrimaryLease};
use crate::commands::{Denials, SharedBroker, SharedUsers, SlowLog, Users};
use crate::record::LocalMigration;
use crate::resp::BufferBudget;
use crate::routing::{SlotRange, SlotTable};
use crate::script::{KillSwitch, SharedScripts};
use crate::store::SlotOwnership;

pub struct Commons {
    /// As clients are told it.
    pub first_port: u16,
    pub broker: SharedBroker,
    pub users: SharedUsers,
    pub denials: Denials,
    pub slow_log: SlowLog,
    pub script_texts: Arc<SharedScripts>,
    pub session_count: Apart<AtomicUsize>,
    /// The size of the published messages that are on their way between shards.
    pub relayed_bytes: Apart<AtomicUsize>,
    pub buffer_budget: Arc<BufferBudget>,
    pub lease: Apart<PrimaryLease>,
    pub seats: Vec<Apart<Seat>>,
    board: Mutex<Board>,
    /// The board's, to be read without its lock.
    epoch: Apart<AtomicU64>,
    is_turn_taken: AtomicBool,
}

/// Keeps a value off the cache lines that other threads write.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// What the others can see of one shard, and tell it.
#[derive(Default)]
pub struct Seat {
    pub last_sequence: AtomicU64,
    pub synced_sequence: AtomicU64,
    pub has_failed_log: AtomicBool,
    /// A part of a primary's record has been applied, and the rest did not fit.
    pub is_memory_in_doubt: AtomicBool,
    pub kill_switch: Arc<KillSwitch>,
    /// That of its map, if coordinators have made it.
    pub agreed_version: AtomicU64,
    pub last_transfer: AtomicU64,
    pub(super) roster: Roster,
    has_order: AtomicBool,
}

struct Board {
    ledger: SlotOwnership,
    latest_move: Option<MigrationStatus>,
    /// A shard keeps, in its log, keys that it has handed over. So nothing may move.
    is_in_doubt: bool,
    is_replicating: bool,
}

impl Board {
    fn check_idle(&self) -> Result<(), String> {
        if self.is_in_doubt {
            return Err("the last hand-over may not be on disk. Mend the disk, and restart".into());
        }
        match (self.latest_move.as_ref()).filter(|it| it.ended_ms.is_none()) {
            Some(running) => Err(format!("a move of slots {} is running", running.slots)),
            None => Ok(()),
        }
    }
}

/// The right to act on all shards as one, or to hand slots over. Dropping it passes it on.
pub struct Turn(Arc<Commons>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.is_turn_taken.store(false, Release);
    }
}

impl Commons {
    pub(super) fn new(shards: usize, users: Users, first_port: u16, ledger: SlotOwnership) -> Self {
        Self {
            first_port,
            broker: Default::default(),
            users: SharedUsers::new(users),
            denials: Default::default(),
            slow_log: Default::default(),
            script_texts: Default::default(),
            session_count: Default::default(),
            relayed_bytes: Default::default(),
            buffer_budget: Default::default(),
            lease: Default::default(),
            seats: (0..shards).map(|_| Apart::default()).collect(),
            epoch: Apart(ledger.epoch().into()),
            board: Mutex::new(Board {
                ledger,
                latest_move: None,
                is_in_doubt: false,
                is_replicating: false,
            }),
            is_turn_taken: false.into(),
        }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().expect("no holder panics")
    }

    /// The shard to whose port a client is connected.
    pub(super) fn home_of(&self, client_id: u64) -> usize {
        (client_id % self.seats.len() as u64) as usize
    }

    /// The one that lists a client.
    pub(super) fn roster_of(&self, client_id: u64) -> &Roster {
        &self.seats[self.home_of(client_id)].roster
    }

    pub fn take_turn(self: &Arc<Self>) -> Option<Turn> {
        (!self.is_turn_taken.swap(true, Acquire)).then(|| Turn(self.clone()))
    }

    /// That of the last hand-over.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    pub fn ledger(&self) -> SlotOwnership {
        self.board().ledger.clone()
    }

    /// With its epoch.
    pub fn table(&self) -> (SlotTable, u64) {
        let ledger = &self.board().ledger;
        (ledger.table(self.seats.len()), ledger.epoch())
    }

    /// A replica's shards may come to their hand-overs in any order.
    pub fn publish(&self, handover: LocalMigration) {
        let mut single = SlotOwnership::default();
        single.record(handover);
        let ledger = &mut self.board().ledger;
        *ledger = SlotOwnership::merge([&*ledger, &single]);
        self.epoch.store(ledger.epoch(), Release);
    }

    pub fn replace_ledger(&self, ledger: SlotOwnership) {
        self.epoch.store(ledger.epoch(), Release);
        self.board().ledger = ledger;
    }

    /// For as long as the process lives, since a hand-over does not wait for replicas.
    pub fn forbid_moves(&self) -> Result<(), String> {
        let mut board = self.board();
        // One that coordinators commit does wait, and must not hold up a failover.
        if (board.latest_move.as_ref()).is_none_or(|it| it.coordinated.is_none()) {
            board.check_idle()?;
        }
        board.is_replicating = true;
        Ok(())
    }

    pub(super) fn note_doubt(&self) {
        self.board().is_in_doubt = true;
    }

    pub(super) fn order_move(
        &self,
        slots: SlotRange,
        to: usize,
        now_ms: u64,
    ) -> Result<(), String> {
        let mut board = self.board();
        board.check_idle()?;
        if board.is_replicating {
            return Err("slots cannot be moved while replication is on".into());
        }
        let table = board.ledger.table(self.seats.len());
        let run = table.runs().find(|(run, _)| run.contains(slots.first));
        let (run, from) = run.expect("the runs cover all slots");
        if slots.last > run.last {
            return Err(format!(
                "slots {slots} span several shards: those of shard {from} end at {}",
                run.last
            ));
        }
        if from == to {
            return Err(format!("slots {slots} are already on that shard"));
        }
        board.latest_move = Some(MigrationStatus::new(slots, from, to, now_ms));
        self.seats[from].has_order.store(true, Release);
        Ok(())
    }

    /// It does nothing while another shard is ending the move before.
    pub(super) fn order_transfer(&self, id: u64, route: &MigrationRoute, now_ms: u64) {
        let (
            mut board,
            MigrationRoute {
                slots,
                source: from,
                target: to,
            },
        ) = (self.board(), route);
        if board.check_idle().is_ok() {
            board.latest_move = Some(MigrationStatus {
                coordinated: Some((id, route.clone())),
                ..MigrationStatus::new(*slots, from.shard, to.shard, now_ms)
            });
            self.seats[from.shard].has_order.store(true, Release);
        }
    }

    /// The newest of the coordinators' maps that all shards have, or 0.
    pub(super) fn agreed_version(&self) -> u64 {
        let versions = self.seats.iter().map(|it| it.agreed_version.load(SeqCst));
        versions.min().unwrap_or(0)
    }

    /// A move out of `shard` that has been ordered and not begun.
    #[inline]
    pub fn take_order(&self, shard: usize) -> Option<MigrationStatus> {
        let has_order = &self.seats[shard].has_order;
        (has_order.load(Relaxed) && has_order.swap(false, Acquire)).then(|| self.move_status())?
    }

    pub fn move_status(&self) -> Option<MigrationStatus> {
        self.board().latest_move.clone()
    }

    pub fn report(&self, edit: impl FnOnce(&mut MigrationStatus)) {
        edit((self.board().latest_move.as_mut()).expect("a move has been ordered"));
    }
}
