//! The life of one shard's thread.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime::LocalRuntime;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep};

use super::post::{LetterBox, Post, take_letters};
use super::purge::{HELPER_IDLE_TIME, purge_when_quiet};
use super::tls::Tls;
use super::workers::{Report, Workers};
use super::{Shared, connection};
use crate::log;
use crate::shard::Shard;

const TICK_MS: u64 = 25;
/// How long a clean stop waits for replies to be sent.
const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// And then for replicas to confirm the last writes.
const REPLICA_PATIENCE: Duration = Duration::from_secs(2);
/// They read the log for all its followers, a bounded step at a time.
const FOLLOWER_THREADS: usize = 8;

/// How the shards stop together. Each serves the others' connections until all are quiet.
#[derive(Default)]
pub struct Stop {
    is_ordered: AtomicBool,
    busy_shards: AtomicUsize,
}

impl Stop {
    pub fn order(&self) {
        if !self.is_ordered.swap(true, SeqCst) {
            tracing::info!("stopping");
            super::tell_systemd(sd_notify::NotifyState::Stopping);
        }
    }
}

pub struct ShardThread {
    pub runtime: LocalRuntime,
    pub shared: Rc<Shared>,
    results: mpsc::UnboundedReceiver<Report>,
    stop: Arc<Stop>,
}

impl ShardThread {
    pub fn new(
        shard: Shard,
        post: Post,
        letter_box: LetterBox,
        stop: Arc<Stop>,
        tls: Tls,
    ) -> io::Result<Self> {
        let (sender, results) = mpsc::unbounded_channel();
        let shared = Rc::new(Shared::new(shard, Workers::spawn(&sender)?, post, tls));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(FOLLOWER_THREADS)
            .thread_name("follow")
            // A thread that ends gives up its heap.
            .thread_keep_alive(HELPER_IDLE_TIME)
            .build_local(Default::default())?;
        runtime.spawn_local(end_turns(shared.clone()));
        runtime.spawn_local(purge_when_quiet(shared.clone()));
        runtime.spawn_local(take_letters(shared.clone(), letter_box));
        Ok(Self {
            runtime,
            shared,
            results,
            stop,
        })
    }

    /// Serves until any shard is told to stop. A second listener is for replicas only.
    pub fn serve(&mut self, listeners: Vec<std::net::TcpListener>) -> io::Result<()> {
        let (shared, stop) = (&self.shared, &self.stop);
        let life = async {
            let mut accepting = JoinSet::new();
            for (index, listener) in listeners.into_iter().enumerate() {
                let listener = TcpListener::from_std(listener)?;
                accepting.spawn_local(connection::accept(shared.clone(), listener, index > 0));
            }
            stop.busy_shards.fetch_add(1, SeqCst);
            while !stop.is_ordered.load(SeqCst) && !shared.shard.borrow().is_stopping() {
                sleep(Duration::from_millis(TICK_MS)).await;
            }
            stop.order();
            accepting.abort_all();
            shared.shard.borrow_mut().shut_down();
            let deadline = Instant::now() + STOP_PATIENCE;
            wait_until(deadline, || shared.busy_connections.get() == 0).await;
            stop.busy_shards.fetch_sub(1, SeqCst);
            wait_until(deadline, || stop.busy_shards.load(SeqCst) == 0).await;
            let has_no_lag = |shard: &mut Shard| {
                let last = shard.last_sequence();
                shard.replicas().holding(last) == shard.replicas().count()
            };
            wait_until(Instant::now() + REPLICA_PATIENCE, || {
                shared.with(has_no_lag)
            })
            .await;
            Ok(())
        };
        self.runtime.block_on(async {
            tokio::select! {
                ended = life => ended,
                () = tick(shared) => Ok(()),
                () = take_results(shared, &mut self.results) => Ok(()),
            }
        })
    }

    /// Makes all records durable.
    pub fn close(mut self) -> log::Result {
        drop(self.runtime);
        let shared = Rc::into_inner(self.shared).expect("the tasks are gone");
        let (mut shard, workers, syncer) = shared.into_parts();
        workers.finish_log_jobs();
        while let Ok(report) = self.results.try_recv() {
            shard.complete(report.into_done(&syncer));
        }
        let closed = shard.close();
        // The kernel frees it faster.
        std::mem::forget(shard);
        closed
    }
}

async fn wait_until(deadline: Instant, is_so: impl Fn() -> bool) {
    while !is_so() && Instant::now() < deadline {
        sleep(Duration::from_millis(1)).await;
    }
}

async fn end_turns(shared: Rc<Shared>) {
    loop {
        shared.turn_is_over.notified().await;
        if shared.end_turn() {
            shared.progress.notify_waiters();
        }
        // A move asks for one turn after another, and the sockets must be looked at between them.
        if shared.mover.borrow().is_busy() {
            yield_now().await;
        }
    }
}

async fn take_results(shared: &Shared, results: &mut mpsc::UnboundedReceiver<Report>) {
    while let Some(report) = results.recv().await {
        let done = report.into_done(&shared.syncer);
        shared.shard.borrow_mut().complete(done);
        shared.end_turn();
        shared.progress.notify_waiters();
    }
}

async fn tick(shared: &Shared) {
    let sync_interval_ms = shared.shard.borrow().config().wal_sync_interval_ms;
    let period = Duration::from_millis((sync_interval_ms / 4).clamp(1, TICK_MS));
    loop {
        let has_more = {
            let mut shard = shared.shard.borrow_mut();
            shard.evict_stalled_clients();
            shard.reclaim_expired() | shard.evict_excess()
        };
        shared.end_turn();
        shared.progress.notify_waiters();
        if has_more {
            yield_now().await
        } else {
            sleep(period).await
        }
    }
}
