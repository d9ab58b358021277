//! The process around a shard: its port, its connections, its threads and its signals.

mod connection;
mod delivery;
mod inbox;
mod link;
mod process;
mod program;
mod syncer;
mod workers;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::{spawn_local, yield_now};
use tokio::time::{Instant, sleep};

pub use self::program::run;
use self::syncer::{Synced, Syncer};
use self::workers::{Report, Workers};
use crate::shard::{Job, Shard};

const TICK_MS: u64 = 25;
/// How long a clean stop waits for replies to be sent.
const STOP_PATIENCE: Duration = Duration::from_secs(30);
const LISTEN_BACKLOG: u32 = 4096;

/// What the tasks of one shard's thread share.
struct Shared {
    shard: RefCell<Shard>,
    workers: Workers,
    syncer: Syncer,
    /// Asks for `end_turn`, which then runs after every connection that is ready has had its go.
    turn_is_over: Notify,
    /// Tells held replies and waiting commands to look again.
    progress: Notify,
    /// How many connections have a command that waits, or replies that are not sent yet.
    busy_connections: Cell<usize>,
}

impl Shared {
    /// Says whether the fate of a held reply may have been decided.
    fn end_turn(&self) -> bool {
        let mut in_place = None;
        let has_moved = self.shard.borrow_mut().end_turn(|job| match job {
            Job::Sync(job) if self.syncer.starts_in_place(&job) => in_place = Some(job),
            job => self.workers.start(job),
        });
        let Some(job) = in_place else {
            return has_moved;
        };
        let done = Report::Synced(Synced::run(job, None)).into_done(&self.syncer);
        self.shard.borrow_mut().complete(done);
        true
    }
}

/// Serves until a signal or `SHUTDOWN`. What is left to do then is `Shard::close`.
async fn serve(
    shared: Rc<Shared>,
    socket: TcpSocket,
    results: &mut mpsc::UnboundedReceiver<Report>,
) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let listener = socket.listen(LISTEN_BACKLOG)?;
    let durability = shared.shard.borrow().config().durability;
    tracing::info!(
        "serving on {} with durability {durability}",
        listener.local_addr()?
    );
    let accepting = spawn_local(accept(shared.clone(), listener));
    spawn_local(end_turns(shared.clone()));

    let life = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = shutdown_command(&shared) => {}
        }
        tracing::info!("stopping");
        accepting.abort();
        shared.shard.borrow_mut().shut_down();
        let deadline = Instant::now() + STOP_PATIENCE;
        while shared.busy_connections.get() > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        () = life => {}
        () = tick(&shared) => {}
        () = take_results(&shared, results) => {}
    }
    Ok(())
}

async fn shutdown_command(shared: &Shared) {
    while !shared.shard.borrow().is_stopping() {
        sleep(Duration::from_millis(TICK_MS)).await;
    }
}

async fn accept(shared: Rc<Shared>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if let Err(error) = connection::admit(&shared, stream).await {
                    tracing::debug!("a connection ended: {error}");
                }
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn end_turns(shared: Rc<Shared>) {
    loop {
        shared.turn_is_over.notified().await;
        if shared.end_turn() {
            shared.progress.notify_waiters();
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
