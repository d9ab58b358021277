//! The state of one connection.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Subscribing, UserId};
use crate::cluster::{ClientDurability, RoleChangeOutcome};
use crate::resp::OwnedRequest;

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
    pub user: UserId,
    pub db: u8,
    pub labels: Arc<Labels>,
    pub last_command: &'static str,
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
    pub confirmation: Option<ClientDurability>,
    /// Whether the server's data has been replaced since a write of its own.
    pub has_lost_writes: bool,
    pub receipt: Option<RoleChangeOutcome>,
    pub is_on_replica_port: bool,
    /// What the connection goes on as, once it is `closing`.
    pub becomes: Option<LinkKind>,
}

/// What a client says of itself.
#[derive(Clone, Default)]
pub struct Labels {
    pub name: String,
    pub library_name: String,
    pub library_version: String,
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
