//! A `Session` holds one connection's client state, its unsent replies and its transaction.

use std::ops::Range;
use std::sync::Arc;

use super::hold::ReplyHold;
use super::transaction::{QueuedCommands, WatchedKey};
use crate::commands::{Command, Result};
use crate::resp::{BufferAccount, Protocol, Reply};
use crate::shard::clients::{Client, ConnectionHandle};

/// One connection, as the shard sees it.
pub struct Session {
    pub client: Client,
    /// The unsent replies. They must not be sent before `Shard::release_replies` allows it.
    pub reply: Reply,
    /// What the replies in `reply` reflect.
    pub hold: ReplyHold,
    pub connection: Option<Arc<dyn ConnectionHandle>>,
    /// The account that the session's buffers are charged to, on every shard.
    pub account: Arc<BufferAccount>,
    /// This is set from when a reply or input first finds no room until it has had some.
    pub buffer_wait: Option<BufferWait>,
    /// This is set between `MULTI` and `EXEC`.
    pub(in crate::shard) queue: Option<QueuedCommands>,
    pub(in crate::shard) watched: Vec<WatchedKey>,
    pub(in crate::shard) unconfirmed: Vec<UnconfirmedReply>,
    /// The shard's count of demotions when the session's command began. A blocked command can be
    /// served long before it is answered.
    pub(in crate::shard) demotions: u32,
    /// The size that eviction must bring the data down to before the request runs again.
    pub(in crate::shard) eviction_target: Option<usize>,
}

/// A client's wait for room within `maxmemory-clients`.
#[derive(Clone, Copy)]
pub struct BufferWait {
    /// How much the client needs to hold in all.
    pub(super) wanted_bytes: usize,
    pub(super) since_ms: u64,
}

/// The reply to a write that waits for replicas, under `CLIENT DURABILITY`.
pub struct UnconfirmedReply {
    /// The place of the reply in the session's buffer.
    pub bytes: Range<usize>,
    pub sequence: u64,
    pub replicas: usize,
    pub demotions: u32,
    pub until_ms: u64,
}

/// The part of a session that travels with its requests to another shard, and comes back.
pub struct SessionState {
    pub client: Client,
    account: Arc<BufferAccount>,
    protocol: Protocol,
    queue: Option<QueuedCommands>,
    watched: Vec<WatchedKey>,
}

impl SessionState {
    /// Makes the session in which the forwarded requests run.
    pub fn into_session(self) -> Session {
        let mut session = Session::new(self.client, self.account);
        session.queue = self.queue;
        session.watched = self.watched;
        session.reply.protocol = self.protocol;
        session
    }
}

impl Session {
    pub(super) fn new(client: Client, account: Arc<BufferAccount>) -> Self {
        Self {
            client,
            reply: Reply::charged_to(account.clone()),
            hold: ReplyHold::default(),
            connection: None,
            account,
            buffer_wait: None,
            queue: None,
            watched: Vec::new(),
            unconfirmed: Vec::new(),
            demotions: 0,
            eviction_target: None,
        }
    }

    /// Copies the state for forwarded requests that do not change the session. `last_write` is the
    /// client's last write on the shard that will run them.
    pub fn copy_state(&self, last_write: u64) -> SessionState {
        SessionState {
            client: Client {
                is_forwarded: true,
                // The origin shard has admitted the request, and keeps the client's messages.
                is_subscriber: false,
                authenticated: true,
                last_write,
                ..self.client.clone()
            },
            account: self.account.clone(),
            protocol: self.reply.protocol,
            queue: None,
            watched: Vec::new(),
        }
    }

    /// Takes the state, with the open transaction, for a forwarded request that may change it. The
    /// session can run nothing until `restore_state`.
    pub fn take_state(&mut self, last_write: u64) -> SessionState {
        SessionState {
            queue: self.queue.take(),
            watched: std::mem::take(&mut self.watched),
            ..self.copy_state(last_write)
        }
    }

    pub fn restore_state(&mut self, state: SessionState) {
        self.client = Client {
            is_forwarded: false,
            is_subscriber: self.client.is_subscriber,
            authenticated: self.client.authenticated || state.client.user != self.client.user,
            last_write: self.client.last_write,
            ..state.client
        };
        self.queue = state.queue;
        self.watched = state.watched;
        self.reply.protocol = state.protocol;
    }

    /// Ends a forwarded session, and returns what goes back to the origin shard.
    pub fn into_state(self) -> (SessionState, Reply) {
        let state = SessionState {
            client: self.client,
            account: self.account,
            protocol: self.reply.protocol,
            queue: self.queue,
            watched: self.watched,
        };
        (state, self.reply)
    }

    #[inline]
    pub fn awaits_replicas(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Whether the client is known to have closed its connection.
    pub(in crate::shard) fn is_gone(&self) -> bool {
        let connection = self.connection.as_ref();
        connection.is_some_and(|connection| connection.is_gone())
    }

    /// Makes a session with its own reply buffer, in which a blocked command or a script's
    /// commands run for this client.
    pub(in crate::shard) fn detached(&self) -> Self {
        let mut detached = Self::new(self.client.clone(), self.account.clone());
        detached.reply.protocol = self.reply.protocol;
        detached.reply.begin_reply(self.reply.bytes_max());
        detached
    }

    /// Takes the reply of a command that has run in a detached session.
    pub(in crate::shard) fn absorb(&mut self, mut detached: Self) {
        self.reply.append(&mut detached.reply);
        self.hold.merge(detached.hold);
        self.client.last_write = detached.client.last_write;
    }

    #[inline]
    pub(in crate::shard) fn watched_bytes(&self) -> usize {
        self.watched.last().map_or(0, |last| last.total_bytes)
    }

    pub(in crate::shard) fn transaction_slot(&self) -> Result<Option<u16>> {
        match &self.queue {
            Some(queue) => queue.slot(&self.watched),
            None => Ok(None),
        }
    }

    pub(in crate::shard) fn transaction_may_write(&self) -> bool {
        let queue = self.queue.as_ref();
        queue.is_some_and(|queue| queue.any(Command::may_write))
    }
}
