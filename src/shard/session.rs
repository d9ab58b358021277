//! A connection, as the shard sees it.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Outcome;
use super::buffers::BufferWait;
use super::confirmation::Unconfirmed;
use super::transaction::Queue;
use super::waiters::Peer;
use super::watch::Watched;
use crate::commands::{Client, DEFAULT_USER, Replies};
use crate::resp::{BufferAccount, Protocol, Reply};

pub struct Session {
    pub client: Client,
    /// It must not be sent before the shard has released `depends_on`.
    pub reply: Reply,
    /// The last record that anything in `reply` could reflect.
    pub depends_on: u64,
    /// Set between `MULTI` and `EXEC`.
    pub(super) queue: Option<Queue>,
    pub(super) watched: Vec<Watched>,
    pub peer: Option<Arc<dyn Peer>>,
    pub(super) unconfirmed: Vec<Unconfirmed>,
    /// The shard's when its command began. A blocked one can be served long before it is answered.
    pub(super) demotions: u32,
    /// What its buffers are charged to, on every shard.
    pub account: Arc<BufferAccount>,
    /// Set from when it first finds no room for a reply or for input until it has had some.
    pub buffer_wait: Option<BufferWait>,
    /// The size that eviction must bring the data down to before its request runs again.
    pub(super) eviction_target: Option<usize>,
}

/// What of a session goes with its requests to another shard, and comes back.
pub struct Luggage {
    pub client: Client,
    account: Arc<BufferAccount>,
    protocol: Protocol,
    queue: Option<Queue>,
    watched: Vec<Watched>,
}

impl Luggage {
    pub fn into_session(self) -> Session {
        let mut session = Session::of(self.client, self.account);
        (session.queue, session.watched) = (self.queue, self.watched);
        session.reply.protocol = self.protocol;
        session
    }
}

impl Session {
    /// For requests that leave the session as it is. `last_write` is the one on the shard in question.
    pub fn pack_copy(&self, last_write: u64) -> Luggage {
        Luggage {
            client: Client {
                is_guest: true,
                // Its mail stays at home, where it has been admitted.
                is_listening: false,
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

    /// The same with its transaction. It can run nothing until `unpack`.
    pub fn pack(&mut self, last_write: u64) -> Luggage {
        Luggage {
            queue: self.queue.take(),
            watched: std::mem::take(&mut self.watched),
            ..self.pack_copy(last_write)
        }
    }

    pub fn unpack(&mut self, luggage: Luggage) {
        self.client = Client {
            is_guest: false,
            is_listening: self.client.is_listening,
            authenticated: self.client.authenticated || luggage.client.user != self.client.user,
            last_write: self.client.last_write,
            ..luggage.client
        };
        (self.queue, self.watched) = (luggage.queue, luggage.watched);
        self.reply.protocol = luggage.protocol;
    }

    #[inline]
    pub fn awaits_replicas(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Ends a guest's stay.
    pub fn into_luggage(self) -> (Luggage, Reply) {
        let luggage = Luggage {
            client: self.client,
            account: self.account,
            protocol: self.reply.protocol,
            queue: self.queue,
            watched: self.watched,
        };
        (luggage, self.reply)
    }

    pub(super) fn new(
        id: u64,
        address: SocketAddr,
        local_address: SocketAddr,
        now_ms: u64,
        authenticated: bool,
        account: Arc<BufferAccount>,
    ) -> Self {
        let client = Client {
            id,
            address,
            local_address,
            connected_at_ms: now_ms,
            authenticated,
            user: DEFAULT_USER,
            db: 0,
            labels: Arc::default(),
            last_command: "NULL",
            closing: false,
            is_guest: false,
            last_write: 0,
            waiting: None,
            displaced: None,
            is_listening: false,
            replies: Replies::On,
            subscribing: Default::default(),
            confirmation: None,
            has_lost_writes: false,
            receipt: None,
            is_on_replica_port: false,
            becomes: None,
        };
        Self::of(client, account)
    }

    /// One in which a waiting command can be run for this one.
    pub(super) fn stand_in(&self) -> Self {
        let mut stand_in = Self::of(self.client.clone(), self.account.clone());
        stand_in.reply.protocol = self.reply.protocol;
        stand_in.reply.begin_reply(self.reply.bytes_max());
        stand_in
    }

    pub(super) fn take_over(&mut self, mut stand_in: Self) {
        self.reply.append(&mut stand_in.reply);
        self.depends_on = self.depends_on.max(stand_in.depends_on);
        self.client.last_write = stand_in.client.last_write;
    }

    /// Runs a request under `CLIENT REPLY OFF` or `SKIP`.
    #[cold]
    pub(super) fn muted(
        &mut self,
        is_heard: bool,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let (reply_start, replies) = (self.reply.len(), self.client.replies);
        if replies == Replies::SkipNext {
            self.client.replies = Replies::On;
        }
        let outcome = run(self);
        if outcome != Outcome::Done {
            self.client.replies = replies;
        }
        if !is_heard {
            self.reply.truncate(reply_start);
        }
        outcome
    }

    fn of(client: Client, account: Arc<BufferAccount>) -> Self {
        Self {
            client,
            reply: Reply::charged_to(account.clone()),
            depends_on: 0,
            queue: None,
            watched: Vec::new(),
            peer: None,
            unconfirmed: Vec::new(),
            demotions: 0,
            account,
            buffer_wait: None,
            eviction_target: None,
        }
    }
}
