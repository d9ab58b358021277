//! A `Client` is the part of a connection's state that commands can read and change.

use std::net::SocketAddr;
use std::sync::Arc;

use super::change_subscription::ChangeFeedState;
use crate::acl::{DEFAULT_USER, UserId};
use crate::cluster::{ClientDurability, RoleChangeOutcome};
use crate::resp::OwnedRequest;

/// The reason why a command has not replied yet. The command is run again, from its start,
/// whenever the shard has made progress. Every `until_ms` is on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The command waits for a snapshot that holds this record.
    Snapshot(u64),
    /// The command waits for a write to one of its keys.
    Key { until_ms: Option<u64> },
    /// The command was waiting for a key, and `Client::retried_request` must be run in its place.
    Retry { until_ms: Option<u64> },
    /// The command waits for the sync and the commit of this record.
    Sync(u64),
    /// The command waits for the outcome in `Client::role_change`.
    RoleChange,
    /// The command waits until all earlier changes to definitions have been published.
    Definitions,
    /// The command waits for progress of a migration between groups.
    Migration { until_ms: u64 },
    /// The command waits until the client's writes are on the local disk or on replicas.
    Acknowledgement { until_ms: u64, wants_replicas: bool },
}

/// The state of a connection that commands can see and change. The protocol version is kept in
/// the reply buffer.
#[derive(Clone)]
pub struct Client {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub connected_at_ms: u64,
    pub authenticated: bool,
    pub user: UserId,
    pub db: u8,
    pub labels: Arc<ClientLabels>,
    pub last_command: &'static str,
    /// Whether the connection closes once its replies are sent.
    pub closing: bool,
    /// Whether the request was forwarded from the client's origin shard, or runs on all shards.
    pub is_forwarded: bool,
    /// The record of the client's last write on this shard.
    pub last_write: u64,
    /// A command sets this instead of replying, and finds it set when it is run again.
    pub waiting: Option<Wait>,
    /// A blocked request that must start again, because its slot has moved or its reply found no memory.
    pub retried_request: Option<Box<OwnedRequest>>,
    pub change_feed: ChangeFeedState,
    /// Whether the client is subscribed to a channel or a pattern, or runs `MONITOR`.
    pub is_subscriber: bool,
    pub replies: Replies,
    pub confirmation: Option<ClientDurability>,
    /// Whether the client has sent `CLIENT DURABILITY REPLICAS 0`, so that its replies do not wait
    /// for the commit of a managed group.
    pub skips_replicas: bool,
    /// Whether the client may have been sent to this server as to the primary.
    pub expects_primary: bool,
    /// Whether the client has sent `READONLY`, and so accepts a replica's data.
    pub reads_from_replicas: bool,
    /// Whether the server's data has been replaced since one of the client's writes.
    pub has_lost_writes: bool,
    /// Whether the client has changed a definition, which its next request must find in force.
    pub has_changed_definitions: bool,
    pub role_change: Option<RoleChangeOutcome>,
    pub is_on_replica_port: bool,
    /// Whether the server has several shards, and the client's port stands for all of them.
    pub is_on_server_port: bool,
    /// The kind of link that the connection turns into, instead of closing.
    pub becomes: Option<LinkKind>,
}

/// The names that a client has given itself with `CLIENT SETNAME` and `CLIENT SETINFO`.
#[derive(Clone, Default)]
pub struct ClientLabels {
    pub name: String,
    pub library_name: String,
    pub library_version: String,
}

/// The purpose of a connection from another server or a tool.
#[derive(Clone, Copy)]
pub enum LinkKind {
    Replication,
    /// The link carries a coordinator's pings.
    Coordinator,
    /// The link carries the keys of the migration with this id.
    Import(u64),
    /// The link carries published messages.
    Messages,
    /// The link carries the files of the log to `wal-tools`.
    Backup,
}

/// The mode that `CLIENT REPLY` has chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    SkipNext,
}

impl Client {
    pub fn new(id: u64, address: SocketAddr, local_address: SocketAddr, now_ms: u64) -> Self {
        Self {
            id,
            address,
            local_address,
            connected_at_ms: now_ms,
            authenticated: false,
            user: DEFAULT_USER,
            db: 0,
            labels: Arc::default(),
            last_command: "NULL",
            closing: false,
            is_forwarded: false,
            last_write: 0,
            waiting: None,
            retried_request: None,
            change_feed: ChangeFeedState::Off,
            is_subscriber: false,
            replies: Replies::On,
            confirmation: None,
            skips_replicas: false,
            expects_primary: false,
            reads_from_replicas: false,
            has_lost_writes: false,
            has_changed_definitions: false,
            role_change: None,
            is_on_replica_port: false,
            is_on_server_port: false,
            becomes: None,
        }
    }

    #[inline]
    pub fn follows_changes(&self) -> bool {
        !matches!(self.change_feed, ChangeFeedState::Off)
    }
}
