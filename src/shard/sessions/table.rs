//! A shard counts its sessions, and keeps the conditions that hold for all of them.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use super::session::Session;
use crate::resp::BufferAccount;
use crate::shard::clients::{Client, ClientInfo};
use crate::shard::context::ShardContext;

/// The sessions of one shard's port.
#[derive(Default)]
pub struct Sessions {
    count: usize,
    opened: u64,
    pause: Option<Pause>,
    is_stopping: bool,
}

/// A `CLIENT PAUSE` that is in force.
#[derive(Clone, Copy)]
pub struct Pause {
    /// When the pause ends, on the monotonic clock.
    pub until_ms: u64,
    pub holds_reads: bool,
}

impl Sessions {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns how many sessions have been opened since start-up.
    pub fn opened(&self) -> u64 {
        self.opened
    }

    /// Opens a session, unless the server has too many. Each of the log's `followers` may hold a
    /// file open besides its socket.
    pub(in crate::shard) fn open(
        &mut self,
        context: &mut ShardContext,
        followers: usize,
        address: SocketAddr,
        local_address: SocketAddr,
    ) -> Option<Session> {
        let others = context.server().session_count.fetch_add(1, Relaxed);
        if others >= context.config().max_connections
            || others + followers >= context.process().connections_max()
        {
            context.server().session_count.fetch_sub(1, Relaxed);
            context.stats.rejected_connections += 1;
            return None;
        }
        self.count += 1;
        self.opened += 1;
        context.stats.connections += 1;
        // `ServerState::origin_shard` reads the shard's index back from the id.
        let id = self.opened * context.config().shards as u64 + context.index() as u64;
        let mut client = Client::new(id, address, local_address, context.clock().now_ms());
        client.authenticated = context.users().is_open();
        let account = BufferAccount::open(&context.server().buffer_budget);
        Some(Session::new(client, account))
    }

    /// Lists a new session in the shard's registry. Its connection handle must be set by now.
    pub(in crate::shard) fn register(&self, context: &ShardContext, session: &Session) {
        context.status().clients.register(
            ClientInfo::of(&session.client),
            session.connection.clone(),
            session.account.clone(),
        );
    }

    /// Renews a session's summary in the registry. Returns whether its buffers have grown.
    #[inline]
    pub(in crate::shard) fn update_info(
        &self,
        context: &ShardContext,
        session: &Session,
        input_bytes: usize,
        is_blocked: bool,
    ) -> bool {
        let client = &session.client;
        let subscribed_bytes = if client.is_subscriber {
            context.server().broker.read().bytes_of(client.id)
        } else {
            0
        };
        let labels = &client.labels;
        let label_bytes =
            labels.name.len() + labels.library_name.len() + labels.library_version.len();
        context.status().clients.update(client.id, |info| {
            info.update(client, session.reply.is_resp3(), context.now_ms());
            info.queued = session.queue.as_ref().map(|queue| queue.size());
            info.watched_keys = session.watched.len();
            info.is_blocked = is_blocked;
            info.input_bytes = input_bytes;
            info.other_bytes = session.watched_bytes() + label_bytes + subscribed_bytes;
        })
    }

    pub(in crate::shard) fn close(&mut self, context: &ShardContext, client_id: u64) {
        context.status().clients.remove(client_id);
        self.count -= 1;
        context.server().session_count.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn pause(&self) -> Option<Pause> {
        self.pause
    }

    /// Begins a pause. As in Redis, a second pause can only make the first longer and stricter.
    pub fn extend_pause(&mut self, mut pause: Pause) {
        if let Some(old) = self.pause {
            pause.until_ms = pause.until_ms.max(old.until_ms);
            pause.holds_reads |= old.holds_reads;
        }
        self.pause = Some(pause);
    }

    pub fn unpause(&mut self) {
        self.pause = None;
    }

    #[inline]
    pub(in crate::shard) fn expire_pause(&mut self, elapsed_ms: u64) {
        self.pause.take_if(|pause| pause.until_ms <= elapsed_ms);
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub(in crate::shard) fn stop(&mut self) {
        self.is_stopping = true;
    }
}
