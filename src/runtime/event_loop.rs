//! Each shard's thread runs an event loop, with the background tasks that are defined here.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::LocalRuntime;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::handle::{MigrationHook, ShardHandle, ShardMessage, ShardReceiver, ShardSender};
use super::heap::WORKER_IDLE_TIME;
use super::outbox::Outbox;
use super::purge::purge_when_quiet;
use super::workers::{WorkerResult, Workers};
use crate::log;
use crate::net::tls::Tls;
use crate::shard::Shard;

/// The longest time between two runs of a shard's periodic work.
pub const TICK_MS: u64 = 25;
const TICKS_PER_SYNC_INTERVAL: u64 = 4;
/// The size of the blocking pool, which reads the log for all its followers in bounded steps.
const FOLLOWER_THREADS: usize = 8;

/// A single-threaded tokio runtime that drives one shard.
pub struct EventLoop {
    pub runtime: LocalRuntime,
    pub handle: Rc<ShardHandle>,
    /// The results of the jobs that the worker threads have finished.
    results: mpsc::UnboundedReceiver<WorkerResult>,
}

impl EventLoop {
    /// Starts the shard's worker threads and builds its event loop. `senders` reach every shard's
    /// thread, and `receiver` gets the messages for this thread.
    pub fn new(
        shard: Shard,
        migration: Box<dyn MigrationHook>,
        senders: Vec<ShardSender>,
        receiver: ShardReceiver,
        tls: Tls,
    ) -> io::Result<Self> {
        let this_thread = || rustix::thread::gettid().as_raw_nonzero().get();
        shard.context.status().thread_id.get_or_init(this_thread);
        let (result_sender, results) = mpsc::unbounded_channel();
        let workers = Workers::spawn(&result_sender)?;
        let handle = Rc::new(ShardHandle::new(
            shard,
            migration,
            workers,
            Outbox::new(senders),
            tls,
        ));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(FOLLOWER_THREADS)
            .thread_name("follow")
            // A thread that ends gives up its heap.
            .thread_keep_alive(WORKER_IDLE_TIME)
            .build_local(Default::default())?;
        runtime.spawn_local(end_iterations(handle.clone()));
        runtime.spawn_local(purge_when_quiet(handle.clone()));
        runtime.spawn_local(receive_messages(handle.clone(), receiver));
        Ok(Self {
            runtime,
            handle,
            results,
        })
    }

    /// Drives the shard and all spawned tasks until `main` ends.
    pub fn run(&mut self, main: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        self.runtime.block_on(async {
            tokio::select! {
                ended = main => ended,
                () = tick(&self.handle) => Ok(()),
                () = complete_jobs(&self.handle, &mut self.results) => Ok(()),
            }
        })
    }

    /// Ends all tasks, makes all records durable, and closes the log.
    pub fn close(mut self) -> log::Result {
        drop(self.runtime);
        let handle = Rc::into_inner(self.handle).expect("the tasks are gone");
        drop((handle.migration, handle.outbox));
        let mut shard = handle.shard.into_inner();
        handle.workers.finish_log_jobs();
        while let Ok(result) = self.results.try_recv() {
            shard.complete(result.into_job_result(&handle.sync_scheduler));
        }
        let closed = shard.close();
        // The kernel frees the keyspace faster than dropping it would.
        std::mem::forget(shard);
        closed
    }
}

async fn end_iterations(handle: Rc<ShardHandle>) {
    let mut announced = 0;
    loop {
        handle.end_of_iteration.notified().await;
        // A managed primary sends its records first, so that the replicas sync while it does.
        let last = handle.with(|shard| shard.log().last_sequence());
        if std::mem::replace(&mut announced, last) != last
            && handle.with(|shard| shard.role.is_managed() && shard.role.takes_writes())
        {
            handle.appended.notify_waiters();
            yield_now().await;
        }
        if handle.end_iteration() {
            handle.progress.notify_waiters();
        }
        // A migration requests one iteration after another, and the sockets must be polled
        // between them.
        if handle.migration.is_busy() {
            yield_now().await;
        }
    }
}

async fn receive_messages(handle: Rc<ShardHandle>, mut receiver: ShardReceiver) {
    while let Some(messages) = receiver.recv().await {
        for message in messages {
            match message {
                ShardMessage::Shard(message) => handle.shard.borrow_mut().receive(message),
                ShardMessage::Task(task) => task.run(&handle),
            }
        }
        handle.request_end_of_iteration();
    }
}

/// Hands the shard the result of each job that a worker thread finishes.
async fn complete_jobs(handle: &ShardHandle, results: &mut mpsc::UnboundedReceiver<WorkerResult>) {
    while let Some(result) = results.recv().await {
        let done = result.into_job_result(&handle.sync_scheduler);
        let before = handle.shard.borrow().release_state();
        handle.shard.borrow_mut().complete(done);
        handle.end_iteration();
        handle.progress.notify_since(before, &handle.shard.borrow());
    }
}

/// Runs the shard's periodic work: expiry, eviction, and the sync of `everysec`.
async fn tick(handle: &ShardHandle) {
    let sync_interval_ms = handle.shard.borrow().config().wal_sync_interval_ms;
    let period =
        Duration::from_millis((sync_interval_ms / TICKS_PER_SYNC_INTERVAL).clamp(1, TICK_MS));
    loop {
        let has_more = {
            let shard = &mut *handle.shard.borrow_mut();
            shard.buffer_limiter.evict_stalled(&mut shard.context);
            shard.sweep_expired() | shard.evict_excess()
        };
        handle.end_iteration();
        handle.progress.notify_waiters();
        if has_more {
            yield_now().await
        } else {
            sleep(period).await
        }
    }
}
