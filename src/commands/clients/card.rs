//! What the other connections can see of one.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::commands::{Client, Host, Labels, LinkKind, Subscribing, UserId};

#[derive(Clone)]
pub struct Card {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub connected_at_ms: u64,
    pub active_at_ms: u64,
    pub labels: Arc<Labels>,
    pub user: UserId,
    pub db: u8,
    pub is_resp3: bool,
    pub last_command: &'static str,
    pub is_blocked: bool,
    pub link: Option<LinkKind>,
    pub follows_changes: bool,
    /// The commands of its transaction, and their bytes.
    pub queued: Option<(usize, usize)>,
    pub watched_keys: usize,
    /// Of its watched keys, its subscriptions and its labels.
    pub other_bytes: usize,
    pub input_bytes: usize,
    pub output_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientType {
    Normal,
    Replica,
    /// A replica's link to its primary is no client here, so none has this type.
    Master,
    PubSub,
}

/// The memory for a key that is watched, or a channel: each is in two tables.
pub fn listed_bytes(name: &[u8]) -> usize {
    2 * name.len() + 128
}

impl Card {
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
        (self.active_at_ms, self.is_resp3, self.user) = (now_ms, is_resp3, client.user);
        (self.db, self.last_command, self.link) = (client.db, client.last_command, client.becomes);
        self.follows_changes = !matches!(client.subscribing, Subscribing::No);
    }

    #[inline]
    pub fn buffer_bytes(&self) -> usize {
        self.input_bytes
            + self.output_bytes
            + self.other_bytes
            + self.queued.map_or(0, |(_, bytes)| bytes)
    }

    pub fn client_type(&self, host: &dyn Host) -> ClientType {
        match self.link {
            Some(LinkKind::Replication) => ClientType::Replica,
            _ if host.broker().read().counts_of(self.id)[..3] != [0; 3] => ClientType::PubSub,
            _ => ClientType::Normal,
        }
    }

    /// As `CLIENT LIST` has it, without the line break.
    pub fn line(&self, host: &dyn Host) -> String {
        let seconds_since = |ms: u64| (host.now_micros() / 1000).saturating_sub(ms) / 1000;
        let [channels, patterns, shard_channels, monitors] =
            host.broker().read().counts_of(self.id);
        let client_type = self.client_type(host);
        let flags = [
            ('S', client_type == ClientType::Replica),
            ('P', client_type == ClientType::PubSub),
            ('O', monitors > 0),
            ('x', self.queued.is_some()),
            ('b', self.is_blocked),
            ('F', self.follows_changes),
        ];
        let flags = String::from_iter(flags.iter().filter(|(_, is_so)| *is_so).map(|it| it.0));
        let queued = self
            .queued
            .map_or((-1, 0), |(len, bytes)| (len as i64, bytes));
        let fields: [(&str, &dyn std::fmt::Display); _] = [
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
            ("multi", &queued.0),
            ("watch", &self.watched_keys),
            ("qbuf", &self.input_bytes),
            ("multi-mem", &queued.1),
            ("omem", &self.output_bytes),
            ("tot-mem", &self.buffer_bytes()),
            ("cmd", &self.last_command),
            (
                "user",
                &host.users().get(self.user).map_or("", |user| &user.name),
            ),
            ("resp", &(2 + u8::from(self.is_resp3))),
            ("lib-name", &self.labels.library_name),
            ("lib-ver", &self.labels.library_version),
        ];
        fields
            .map(|(name, value)| format!("{name}={value:.4096}"))
            .join(" ")
    }
}
