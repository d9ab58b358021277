//! The life of one shard's thread.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::connection;
use crate::runtime::{EventLoop, TICK_MS};
use crate::shard::Shard;

/// How long a clean stop waits for replies to be sent.
const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// And then for replicas to confirm the last writes.
const REPLICA_PATIENCE: Duration = Duration::from_secs(2);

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
            crate::process::notify_systemd(sd_notify::NotifyState::Stopping);
        }
    }
}

/// Serves until any shard is told to stop. A second listener is for replicas only.
pub fn serve(
    event_loop: &mut EventLoop,
    listeners: Vec<std::net::TcpListener>,
    stop: &Stop,
) -> io::Result<()> {
    let handle = &event_loop.handle.clone();
    let life = async {
        let mut accepting = JoinSet::new();
        for (index, listener) in listeners.into_iter().enumerate() {
            let listener = TcpListener::from_std(listener)?;
            accepting.spawn_local(connection::accept(handle.clone(), listener, index > 0));
        }
        stop.busy_shards.fetch_add(1, SeqCst);
        while !stop.is_ordered.load(SeqCst) && !handle.shard.borrow().is_stopping() {
            sleep(Duration::from_millis(TICK_MS)).await;
        }
        stop.order();
        accepting.abort_all();
        handle.shard.borrow_mut().shut_down();
        let deadline = Instant::now() + STOP_PATIENCE;
        wait_until(deadline, || handle.busy_connections.get() == 0).await;
        stop.busy_shards.fetch_sub(1, SeqCst);
        wait_until(deadline, || stop.busy_shards.load(SeqCst) == 0).await;
        let has_no_lag = |shard: &mut Shard| {
            let last = shard.last_sequence();
            shard.replicas().holding(last) == shard.replicas().count()
        };
        wait_until(Instant::now() + REPLICA_PATIENCE, || {
            handle.with(has_no_lag)
        })
        .await;
        Ok(())
    };
    event_loop.run(life)
}

async fn wait_until(deadline: Instant, is_so: impl Fn() -> bool) {
    while !is_so() && Instant::now() < deadline {
        sleep(Duration::from_millis(1)).await;
    }
}
