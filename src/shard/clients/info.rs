//! A `ClientInfo` is the summary of a connection that other connections and shards can see.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use super::client::{Client, ClientLabels, LinkKind};
use crate::acl::{UserId, Users};
use crate::pubsub::SharedBroker;

/// A connection as `CLIENT LIST` shows it. The connection renews it after each read.
#[derive(Clone)]
pub struct ClientInfo {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub connected_at_ms: u64,
    pub active_at_ms: u64,
    pub labels: Arc<ClientLabels>,
    pub user: UserId,
    pub db: u8,
    pub is_resp3: bool,
    pub last_command: &'static str,
    pub is_blocked: bool,
    /// Whether the connection is about to close by itself, after one more reply.
    pub is_closing: bool,
    pub link: Option<LinkKind>,
    pub follows_changes: bool,
    /// The number of commands in the client's open transaction, and their bytes.
    pub queued: Option<(usize, usize)>,
    pub watched_keys: usize,
    /// The memory for the client's watched keys, subscriptions and labels.
    pub other_bytes: usize,
    pub input_bytes: usize,
    pub output_bytes: usize,
}

/// The types that `CLIENT LIST` and `CLIENT KILL` can filter by.
#[derive(Clone, Copy, PartialEq)]
pub enum ClientType {
    Normal,
    Replica,
    /// No connection has this type, since a replica's link to its primary is not a client.
    Master,
    PubSub,
}

impl ClientInfo {
    pub fn of(client: &Client) -> Self {
        Self {
            id: client.id,
            address: client.address,
            local_address: client.local_address,
            connected_at_ms: client.connected_at_ms,
            active_at_ms: client.connected_at_ms,
            labels: client.labels.clone(),
            user: client.user,
            db: client.db,
            is_resp3: false,
            last_command: client.last_command,
            is_blocked: false,
            is_closing: false,
            link: None,
            follows_changes: false,
            queued: None,
            watched_keys: 0,
            other_bytes: 0,
            input_bytes: 0,
            output_bytes: 0,
        }
    }

    #[inline]
    pub fn update(&mut self, client: &Client, is_resp3: bool, now_ms: u64) {
        if !Arc::ptr_eq(&self.labels, &client.labels) {
            self.labels = client.labels.clone();
        }
        self.active_at_ms = now_ms;
        self.is_resp3 = is_resp3;
        self.user = client.user;
        self.db = client.db;
        self.last_command = client.last_command;
        self.link = client.becomes;
        self.follows_changes = client.follows_changes();
    }

    #[inline]
    pub fn buffer_bytes(&self) -> usize {
        self.input_bytes
            + self.output_bytes
            + self.other_bytes
            + self.queued.map_or(0, |(_, bytes)| bytes)
    }

    pub fn client_type(&self, broker: &SharedBroker) -> ClientType {
        let [channels, patterns, shard_channels, _] = broker.read().counts_of(self.id);
        match self.link {
            Some(LinkKind::Replication) => ClientType::Replica,
            _ if channels + patterns + shard_channels > 0 => ClientType::PubSub,
            _ => ClientType::Normal,
        }
    }

    /// Returns the client's line in `CLIENT LIST`, without the line break.
    pub fn line(&self, broker: &SharedBroker, users: &Users, now_ms: u64) -> String {
        let seconds_since = |ms: u64| now_ms.saturating_sub(ms) / 1000;
        let [channels, patterns, shard_channels, monitors] = broker.read().counts_of(self.id);
        let client_type = self.client_type(broker);
        let flags = [
            ('S', client_type == ClientType::Replica),
            ('P', client_type == ClientType::PubSub),
            ('O', monitors > 0),
            ('x', self.queued.is_some()),
            ('b', self.is_blocked),
            ('F', self.follows_changes),
        ];
        let flags: String = flags
            .into_iter()
            .filter_map(|(letter, is_set)| is_set.then_some(letter))
            .collect();
        let (queued_commands, queued_bytes) = self
            .queued
            .map_or((-1, 0), |(len, bytes)| (len as i64, bytes));
        let user_name = users.get(self.user).map_or("", |user| &user.name);
        let fields: [(&str, &dyn Display); _] = [
            ("id", &self.id),
            ("addr", &self.address),
            ("laddr", &self.local_address),
            ("name", &self.labels.name),
            ("age", &seconds_since(self.connected_at_ms)),
            ("idle", &seconds_since(self.active_at_ms)),
            ("flags", if flags.is_empty() { &"N" } else { &flags }),
            ("db", &self.db),
            ("sub", &channels),
            ("psub", &patterns),
            ("ssub", &shard_channels),
            ("multi", &queued_commands),
            ("watch", &self.watched_keys),
            ("qbuf", &self.input_bytes),
            ("multi-mem", &queued_bytes),
            ("omem", &self.output_bytes),
            ("tot-mem", &self.buffer_bytes()),
            ("cmd", &self.last_command),
            ("user", &user_name),
            ("resp", &(2 + u8::from(self.is_resp3))),
            ("lib-name", &self.labels.library_name),
            ("lib-ver", &self.labels.library_version),
        ];
        fields
            .map(|(name, value)| format!("{name}={value:.4096}"))
            .join(" ")
    }
}
