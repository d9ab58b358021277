//! The tasks of one shard's thread share a `ShardHandle`, which also ends each iteration of that
//! thread's event loop.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;

use tokio::sync::{Notify, mpsc, oneshot};

use super::outbox::{Outbox, send_now};
use super::progress::Progress;
use super::sync_scheduler::{SyncResult, SyncScheduler};
use super::workers::{WorkerResult, Workers};
use crate::net::tls::Tls;
use crate::shard::{Job, RelayMessage, ReplyState, Session, Shard};

/// A message to a shard's thread. Every producer bounds how many it has in flight, so the channels
/// need no limit.
pub enum ShardMessage {
    /// A message from another shard, for the shard itself to handle.
    Shard(RelayMessage),
    /// Work of the layers above the shard, such as forwarded requests or a change of role.
    Task(Box<dyn ShardTask>),
}

/// The sending end of the channel to one shard's thread.
pub type ShardSender = mpsc::UnboundedSender<Vec<ShardMessage>>;
/// The receiving end of the channel to one shard's thread.
pub type ShardReceiver = mpsc::UnboundedReceiver<Vec<ShardMessage>>;

/// Work that is sent to a shard's thread, and runs there in the order in which it was sent. It must
/// not block: work that has to wait spawns a local task.
pub trait ShardTask: Send {
    fn run(self: Box<Self>, handle: &Rc<ShardHandle>);
}

impl<F: FnOnce(&Rc<ShardHandle>) + Send> ShardTask for F {
    fn run(self: Box<Self>, handle: &Rc<ShardHandle>) {
        self(handle);
    }
}

impl ShardMessage {
    /// Makes a message that runs `task` on the receiving shard's thread.
    pub fn task(task: impl FnOnce(&Rc<ShardHandle>) + Send + 'static) -> Self {
        Self::Task(Box::new(task))
    }
}

/// The part of slot migration that the event loop drives. Migration is a layer above this one.
pub trait MigrationHook: Any {
    /// Does a bounded amount of work, before the shard writes the iteration's records.
    fn step(&self, handle: &ShardHandle, shard: &mut Shard);

    /// Whether a migration has work under way on this shard.
    fn is_busy(&self) -> bool;

    /// Whether some slots are paused until this shard has synced its log.
    fn has_paused_slots(&self) -> bool;
}

/// A shard and the means to drive it, shared by all tasks of the shard's thread.
///
/// A task borrows the shard only between two awaits. After changing the shard it calls
/// `request_end_of_iteration`, so that the records of all ready tasks are written as one batch.
pub struct ShardHandle {
    pub shard: RefCell<Shard>,
    pub migration: Box<dyn MigrationHook>,
    pub(super) workers: Workers,
    pub(super) sync_scheduler: SyncScheduler,
    pub outbox: Outbox<ShardMessage>,
    pub tls: Tls,
    /// Wakes the task that calls `end_iteration`.
    pub(super) end_of_iteration: Notify,
    /// Wakes held replies and waiting commands, so that they check their condition again.
    pub progress: Progress,
    /// Wakes the links to replicas when records have been appended, before those are synced.
    pub appended: Notify,
    /// How many connections have a command that waits, or replies that are not sent yet.
    pub busy_connections: Cell<usize>,
}

impl ShardHandle {
    pub(super) fn new(
        shard: Shard,
        migration: Box<dyn MigrationHook>,
        workers: Workers,
        outbox: Outbox<ShardMessage>,
        tls: Tls,
    ) -> Self {
        Self {
            shard: RefCell::new(shard),
            migration,
            workers,
            sync_scheduler: SyncScheduler::default(),
            outbox,
            tls,
            end_of_iteration: Notify::new(),
            progress: Progress::default(),
            appended: Notify::new(),
            busy_connections: Cell::new(0),
        }
    }

    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Shard) -> T) -> T {
        action(&mut self.shard.borrow_mut())
    }

    /// Sends a message to shard `to` at the end of this iteration.
    pub fn send(&self, to: usize, message: ShardMessage) {
        self.outbox.push(to, message);
        self.request_end_of_iteration();
    }

    /// Starts `work` on the thread of shard `index`. Dropping the result cancels it.
    pub fn run_on_shard<T, W>(&self, index: usize, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(&Self) -> T + Send + 'static,
    {
        let (mut sender, result) = oneshot::channel();
        let start = move |handle: &Rc<Self>| {
            let handle = handle.clone();
            tokio::task::spawn_local(async move {
                tokio::select! {
                    biased;
                    () = sender.closed() => {}
                    value = work(&handle) => drop(sender.send(value)),
                }
            });
        };
        send_now(&self.outbox.senders[index], vec![ShardMessage::task(start)]);
        async {
            match result.await {
                Ok(value) => value,
                // The server is stopping.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Calls `attempt` on shard `index`, and again whenever that makes progress, until it returns a
    /// value.
    pub fn poll_on_shard<T, A>(
        &self,
        index: usize,
        mut attempt: A,
    ) -> Pin<Box<dyn Future<Output = T>>>
    where
        T: Send + 'static,
        A: FnMut(&mut Shard) -> Option<T> + Send + 'static,
    {
        Box::pin(self.run_on_shard(index, async move |handle: &Self| {
            loop {
                let outcome = handle.with(&mut attempt);
                handle.request_end_of_iteration();
                match outcome {
                    Some(value) => {
                        handle.progress.notify_waiters();
                        return value;
                    }
                    None => handle.progress.notified().await,
                }
            }
        }))
    }

    /// Schedules `end_iteration`, which runs once all tasks that are ready have run.
    #[inline]
    pub fn request_end_of_iteration(&self) {
        self.end_of_iteration.notify_one();
    }

    /// Writes the iteration's records, starts the shard's jobs and sends its messages. Returns
    /// whether a held reply or a waiting command may be able to go on.
    pub(super) fn end_iteration(&self) -> bool {
        let shard = &mut *self.shard.borrow_mut();
        self.migration.step(self, shard);
        // The other shards can work while this one writes.
        self.outbox.flush();
        let is_urgent = self.migration.has_paused_slots();
        // While it syncs, the thread takes no acknowledgements, for which other clients wait.
        let expects_acks = self.busy_connections.get() > 1
            && shard.role.takes_writes()
            && shard.role.waits_for_replicas();
        let mut inline_sync = None;
        let mut has_progressed = shard.end_iteration(|job| match job {
            Job::Sync(job)
                if self
                    .sync_scheduler
                    .starts_inline(&job, is_urgent, expects_acks) =>
            {
                inline_sync = Some(job)
            }
            job => self.workers.start(job, self.migration.is_busy()),
        });
        if let Some(job) = inline_sync {
            let result = WorkerResult::Sync(SyncResult::run(job, None));
            shard.complete(result.into_job_result(&self.sync_scheduler));
            has_progressed = true;
            if self.migration.is_busy() {
                self.migration.step(self, shard);
                self.request_end_of_iteration();
            }
        }
        shard.flush_relay(|to, message| self.outbox.push(to, ShardMessage::Shard(message)));
        self.outbox.flush();
        has_progressed
    }

    /// Waits for the replicas that a session's replies need. `offsets` are positions in those
    /// replies, and are adjusted if a reply is replaced by an error.
    pub async fn await_replicas(&self, session: &mut Session, offsets: &mut [&mut usize]) {
        loop {
            let offsets = offsets.iter_mut().map(|offset| &mut **offset);
            if self.shard.borrow().settle_confirmations(session, offsets) {
                return;
            }
            self.progress.notified().await;
        }
    }

    /// Returns whether the session's client is no longer in the registry of connections.
    pub fn is_disconnected(&self, session: &Session) -> bool {
        let id = session.client.id;
        self.shard
            .borrow()
            .server()
            .registry_of(id)
            .get(id)
            .is_none()
    }

    /// Waits until a client may hold `bytes` of buffers in total. Fails if the client is
    /// disconnected meanwhile.
    pub async fn await_buffer_room(&self, session: &mut Session, bytes: usize) -> io::Result<()> {
        self.with(|shard| {
            let limiter = &shard.buffer_limiter;
            limiter.request_room(&shard.context, session, bytes);
        });
        while !self.with(|shard| shard.buffer_limiter.has_room(&mut shard.context, session)) {
            session.account.note_progress();
            self.progress.notified().await;
            if self.is_disconnected(session) {
                return Err(io::Error::other(
                    "there was no memory for the client's buffers",
                ));
            }
        }
        session.buffer_wait = None;
        Ok(())
    }

    /// Waits until a session's reply may be sent, because the log has released all that it
    /// reflects.
    pub async fn await_release(&self, session: &mut Session) -> io::Result<()> {
        let mut state = self.shard.borrow().release_replies(session);
        if state == ReplyState::Released && session.client.confirmation.is_none() {
            self.sync_scheduler.note_reader();
        }
        loop {
            match state {
                ReplyState::Released => return Ok(()),
                ReplyState::Held => self.progress.release_notified().await,
                ReplyState::Lost => {
                    return Err(io::Error::other(
                        "the reply reflects a write that the log or the group may not keep",
                    ));
                }
            }
            state = self.shard.borrow().release_replies(session);
        }
    }
}
