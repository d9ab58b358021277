//! Each shard's thread serves its listeners, and then stops in step with the other shards.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::replication::MemberAgent;
use crate::runtime::{EventLoop, TICK_MS};
use crate::server::connection::{self, PortSource};
use crate::shard::Shard;

/// How long the primary of a managed group goes on serving, until another member has taken over.
const SWITCHOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a clean stop waits for replies to be sent.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a clean stop then waits for replicas to confirm the last writes.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The state with which the shards stop together. Each shard keeps running forwarded requests until
/// no shard has a busy connection.
#[derive(Default)]
pub struct Shutdown {
    is_requested: AtomicBool,
    busy_shards: AtomicUsize,
}

impl Shutdown {
    pub fn request(&self) {
        if !self.is_requested.swap(true, SeqCst) {
            tracing::info!("stopping");
            crate::process::notify_systemd(sd_notify::NotifyState::Stopping);
        }
    }
}

/// Serves until any shard is told to stop.
pub fn serve(
    event_loop: &mut EventLoop,
    listeners: Vec<PortSource>,
    shutdown: &Shutdown,
) -> io::Result<()> {
    let handle = &event_loop.handle.clone();
    let main = async {
        let mut accepting = JoinSet::new();
        for incoming in listeners {
            accepting.spawn_local(connection::accept(handle.clone(), incoming)?);
        }
        shutdown.busy_shards.fetch_add(1, SeqCst);
        while !shutdown.is_requested.load(SeqCst) && !handle.shard.borrow().sessions.is_stopping() {
            sleep(Duration::from_millis(TICK_MS)).await;
        }
        shutdown.request();
        let agent = handle.with(|shard| MemberAgent::of(shard));
        let has_handed_over = || {
            handle.with(|shard| {
                shard.sessions.is_stopping() || !agent.awaits_switchover(shard.context.elapsed_ms())
            })
        };
        wait_until(Instant::now() + SWITCHOVER_TIMEOUT, has_handed_over).await;
        accepting.abort_all();
        handle.shard.borrow_mut().shut_down();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        wait_until(deadline, || handle.busy_connections.get() == 0).await;
        shutdown.busy_shards.fetch_sub(1, SeqCst);
        wait_until(deadline, || shutdown.busy_shards.load(SeqCst) == 0).await;
        let has_no_lag = |shard: &mut Shard| {
            let last = shard.log().last_sequence();
            shard.role.replicas().holding(last) == shard.role.replicas().count()
        };
        wait_until(Instant::now() + REPLICA_TIMEOUT, || handle.with(has_no_lag)).await;
        Ok(())
    };
    event_loop.run(main)
}

async fn wait_until(deadline: Instant, condition: impl Fn() -> bool) {
    while !condition() && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
    }
}
