//! What a command gets that acts on its connection or on the server.

use std::net::SocketAddr;
use std::sync::Arc;

use super::status::Status;
use super::{
    CommandError, Confirmation, Draft, Grant, History, MoveStatus, NO_MAP, Notes, Order, Receipt,
    ReplicationStatus, Report, Role, SharedBroker, Subscribing, Topology,
};
use crate::config::{ClusterMap, Config, Route};
use crate::record::{ConsumerEdit, Op};
use crate::resp::{OwnedRequest, Reply};
use crate::routing::SlotRange;
use crate::store::Keyspace;

pub struct Control<'c> {
    pub client: &'c mut Client,
    pub reply: &'c mut Reply,
    pub host: &'c mut dyn Host,
    pub keyspace: &'c Keyspace,
    /// False inside a transaction.
    pub may_wait: bool,
    pub draft: &'c mut Draft,
}

impl Control<'_> {
    /// Emits an op, as a data command would. The command must have the flag `WRITE`.
    pub fn edit_consumer(&mut self, name: &[u8], edit: ConsumerEdit) {
        self.draft.has_bookkeeping = true;
        self.draft.ops.push(&Op::of_shard(name, edit));
    }
}

/// Why a command has not replied yet. It is run again, from the start, whenever the shard has made
/// progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// For a snapshot that holds this record.
    Snapshot(u64),
    /// For a write to one of its keys, until this elapsed time at the latest.
    Key { until_ms: Option<u64> },
    /// The same, but its slot has moved, and `Client::displaced` is to be run in its place.
    Displaced { until_ms: Option<u64> },
    /// For the sync of this record.
    Sync(u64),
    /// For `Client::receipt`.
    Order,
    /// For news of a move between groups, until this elapsed time at the latest.
    Transfer { until_ms: u64 },
    /// For acknowledgements, until this elapsed time at the latest.
    Acknowledgement { until_ms: u64, wants_replicas: bool },
}

/// The state of a connection that commands can see and change. The protocol version is the reply
/// buffer's.
#[derive(Clone)]
pub struct Client {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub connected_at_ms: u64,
    pub authenticated: bool,
    pub db: u8,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    /// Closes the connection once its replies are sent.
    pub closing: bool,
    /// Whether its connection is to another shard's port, or its command is running on all shards.
    pub is_guest: bool,
    /// The record of its last write on this shard.
    pub last_write: u64,
    /// Set by a command instead of replying, and still set when that command is run again.
    pub waiting: Option<Wait>,
    pub displaced: Option<Box<OwnedRequest>>,
    pub subscribing: Subscribing,
    /// Whether it has a channel or a pattern.
    pub is_listening: bool,
    pub replies: Replies,
    pub confirmation: Option<Confirmation>,
    /// Whether the server's data has been replaced since a write of its own.
    pub has_lost_writes: bool,
    pub receipt: Option<Receipt>,
    pub is_on_replica_port: bool,
    /// What the connection goes on as, once it is `closing`.
    pub becomes: Option<LinkKind>,
}

#[derive(Clone, Copy)]
pub enum LinkKind {
    Replication,
    /// For the move with this id.
    Import(u64),
}

/// What `CLIENT REPLY` has chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    SkipNext,
}

/// The shard and the server, as commands see them.
pub trait Host {
    fn now_micros(&self) -> u64;

    fn config(&self) -> &Config;

    /// Puts changed settings into effect.
    fn set_config(&mut self, config: Config);

    /// Saves the settings to the file that the server was started with.
    fn rewrite_config(&mut self) -> Result<(), String>;

    /// Zeroes the counters that `INFO` shows.
    fn reset_stats(&mut self);

    /// Milliseconds on a clock that never jumps.
    fn elapsed_ms(&self) -> u64;

    fn status(&self) -> Status;

    /// Says whether record `sequence` is on disk, and if not, brings its sync forward.
    fn sync(&mut self, sequence: u64) -> Result<bool, CommandError>;

    /// Asks for a snapshot that holds all records so far, and gives the last one's number.
    fn request_snapshot(&mut self) -> Result<u64, CommandError>;

    /// Says whether the snapshot that was asked for is published.
    fn has_snapshot(&self, sequence: u64) -> Result<bool, CommandError>;

    /// `None` if there is no log.
    fn history(&self) -> Option<&dyn History>;

    /// Whether there is a file descriptor to spare for one more reader of the log.
    fn has_room_for_a_follower(&self) -> bool;

    fn notes(&mut self) -> &mut Notes;

    fn broker(&self) -> &SharedBroker;

    fn topology(&self) -> Topology;

    fn shard(&self) -> usize;

    fn map(&self) -> Option<&ClusterMap>;

    /// It must have passed all checks.
    fn take_map(&mut self, map: Arc<ClusterMap>);

    /// Gives the redirection for a slot that is another group's.
    fn check_group_has(&self, slot: u16) -> Result<(), CommandError> {
        let Some(own) = &self.config().cluster_group else {
            return Ok(());
        };
        match self.map().ok_or(NO_MAP)?.owner(slot) {
            (group, _) if group.name == *own => Ok(()),
            (group, shard) => Err(CommandError::moved(slot, &group.address.plus(shard))),
        }
    }

    /// Has this shard start on the move that its map has. `move_status` shows whether it has.
    fn order_transfer(&mut self, id: u64, route: &Route);

    /// Has the owner of `slots` start to move them, or says why not.
    fn order_move(&mut self, slots: SlotRange, to: usize) -> Result<(), String>;

    /// Of the running or latest move.
    fn move_status(&self) -> Option<MoveStatus>;

    /// No slot has come or gone after this record.
    fn last_handover(&self) -> u64;

    fn role(&self) -> &Role;

    fn replication(&self) -> ReplicationStatus;

    /// How many have this record on disk.
    fn replicas_holding(&self, sequence: u64) -> usize;

    fn order_role(&mut self, order: Order) -> Result<Receipt, CommandError>;

    fn report(&self) -> Report;

    /// Says whether it was meant for this process in its present role.
    fn take_grant(&mut self, grant: &Grant) -> bool;

    /// Says whether any shard was running one.
    fn kill_scripts(&self) -> bool;

    /// Ends a client's wait for a key, with an error or as a timeout. Says whether it was waiting.
    fn unblock(&mut self, client_id: u64, error: Option<CommandError>) -> bool;

    /// Begins a clean stop.
    fn shut_down(&mut self);
}
