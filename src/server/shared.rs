//! What the tasks of one shard's thread share, and the end of each of their turns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use tokio::sync::{Notify, mpsc};
use tokio::task::{spawn_blocking, spawn_local};

use super::post::{self, Letter, Post};
use super::syncer::{Synced, Syncer};
use super::tls::Tls;
use super::transfer::{self, Outbox};
use super::workers::{Report, Workers};
use crate::handover::{LinkId, Mover};
use crate::shard::{Job, ReplyState, Session, Shard};

pub struct Shared {
    pub shard: RefCell<Shard>,
    pub mover: RefCell<Mover>,
    /// Those that the mover has to other servers.
    pub links: RefCell<BTreeMap<LinkId, Outbox>>,
    pub workers: Workers,
    pub syncer: Syncer,
    pub post: Post,
    pub tls: Tls,
    /// Asks for `end_turn`, which then runs after every connection that is ready has had its go.
    pub turn_is_over: Notify,
    /// Tells held replies and waiting commands to look again.
    pub progress: Notify,
    /// How many connections have a command that waits, or replies that are not sent yet.
    pub busy_connections: Cell<usize>,
}

impl Shared {
    pub fn new(shard: Shard, workers: Workers, post: Post, tls: Tls) -> Self {
        Self {
            shard: RefCell::new(shard),
            mover: RefCell::default(),
            links: RefCell::default(),
            workers,
            syncer: Syncer::default(),
            post,
            tls,
            turn_is_over: Notify::new(),
            progress: Notify::new(),
            busy_connections: Cell::new(0),
        }
    }

    pub fn into_parts(self) -> (Shard, Workers, Syncer) {
        (self.shard.into_inner(), self.workers, self.syncer)
    }

    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Shard) -> T) -> T {
        action(&mut self.shard.borrow_mut())
    }

    pub fn post(&self, to: usize, letter: Letter) {
        self.post.add(to, letter);
        self.turn_is_over.notify_one();
    }

    /// Says whether the fate of a held reply or a waiting command may have been decided.
    pub fn end_turn(&self) -> bool {
        let shard = &mut *self.shard.borrow_mut();
        self.step_mover(shard);
        // The other shards can work while this one writes.
        self.post.dispatch();
        let (mut in_place, is_urgent) = (None, self.mover.borrow().is_handing_over());
        let mut has_moved = shard.end_turn(|job| match job {
            Job::Sync(job) if self.syncer.starts_in_place(&job, is_urgent) => in_place = Some(job),
            job => self.workers.start(job, self.mover.borrow().is_busy()),
        });
        if let Some(job) = in_place {
            shard.complete(Report::Synced(Synced::run(job, None)).into_done(&self.syncer));
            has_moved = true;
            if self.mover.borrow().is_busy() {
                self.step_mover(shard);
                self.turn_is_over.notify_one();
            }
        }
        shard.send_letters(|to, letter| self.post.add(to, Letter::Shard(letter)));
        self.post.dispatch();
        has_moved
    }

    fn step_mover(&self, shard: &mut Shard) {
        let agenda = self.mover.borrow_mut().step(shard);
        for (to, letter) in agenda.letters {
            self.post.add(to, Letter::Move(letter));
        }
        let mut links = self.links.borrow_mut();
        if let Some(call) = agenda.dial {
            let (outbox, outgoing) = mpsc::unbounded_channel();
            links.insert(call.0, outbox);
            let dial = |shared| drop(spawn_local(transfer::dial(shared, call, outgoing)));
            self.post.add(shard.index(), Letter::Task(Box::new(dial)));
        }
        for (link, letter) in agenda.over_links {
            // If the link has ended, the mover is told so.
            if let Some(outbox) = links.get(&link) {
                _ = outbox.send(letter);
            }
        }
        if !links.is_empty() {
            links.retain(|link, _| self.mover.borrow().uses(*link));
        }
        for job in agenda.jobs {
            let address = self.post.addresses[shard.index()].clone();
            spawn_blocking(move || post::send(&address, vec![Letter::MoveJobDone(job.run())]));
        }
        if agenda.has_more {
            self.turn_is_over.notify_one();
        }
    }

    /// Waits for the replicas that a session's replies need. `offsets` lie in those replies.
    pub async fn await_replicas(&self, session: &mut Session, offsets: &mut [&mut usize]) {
        loop {
            let offsets = offsets.iter_mut().map(|offset| &mut **offset);
            if self.shard.borrow().settle_confirmations(session, offsets) {
                return;
            }
            self.progress.notified().await;
        }
    }

    /// Waits until a client may hold `bytes` of buffers in all. Fails if it is disconnected instead.
    pub async fn await_buffer_room(&self, session: &mut Session, bytes: usize) -> io::Result<()> {
        self.shard.borrow().want_buffer_room(session, bytes);
        while !self.with(|shard| shard.has_buffer_room(session)) {
            session.account.note_progress();
            self.progress.notified().await;
            if self.with(|shard| shard.host().card(session.client.id).is_none()) {
                return Err(io::Error::other("its buffers have found no room"));
            }
        }
        session.buffer_wait = None;
        Ok(())
    }

    /// Waits until a session's reply may be shown.
    pub async fn await_release(&self, session: &Session) -> io::Result<()> {
        let state = || self.shard.borrow().reply_state(session);
        if state() == ReplyState::Released && session.client.confirmation.is_none() {
            self.syncer.note_reader();
        }
        loop {
            match state() {
                ReplyState::Released => return Ok(()),
                ReplyState::Held => self.progress.notified().await,
                ReplyState::Lost => return Err(io::Error::other("the log failed under its reply")),
            }
        }
    }
}
