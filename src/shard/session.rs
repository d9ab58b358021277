//! A connection, as the shard sees it.

use std::net::SocketAddr;

use super::transaction::Queue;
use super::watch::Watched;
use crate::commands::Client;
use crate::resp::Reply;

pub struct Session {
    pub client: Client,
    /// It must not be sent before the shard has released `depends_on`.
    pub reply: Reply,
    /// The last record that anything in `reply` could reflect.
    pub depends_on: u64,
    /// Set between `MULTI` and `EXEC`.
    pub(super) queue: Option<Queue>,
    pub(super) watched: Vec<Watched>,
}

impl Session {
    pub(super) fn new(
        id: u64,
        address: SocketAddr,
        local_address: SocketAddr,
        now_ms: u64,
        authenticated: bool,
    ) -> Self {
        let client = Client {
            id,
            address,
            local_address,
            connected_at_ms: now_ms,
            authenticated,
            db: 0,
            name: String::new(),
            library_name: String::new(),
            library_version: String::new(),
            closing: false,
            last_write: 0,
            waiting: None,
            subscribing: Default::default(),
        };
        Self {
            client,
            reply: Reply::default(),
            depends_on: 0,
            queue: None,
            watched: Vec::new(),
        }
    }
}
