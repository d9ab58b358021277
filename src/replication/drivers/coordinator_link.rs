//! Each link from a coordinator has a thread of its own, so that it is answered while a shard runs a
//! long command, and can report a shard that is stuck.

use std::convert::Infallible;
use std::io::{Error, Result};

use tokio::sync::oneshot;

use crate::clock::{Clock, SystemClock};
use crate::net::frame::encode_frame;
use crate::net::link::{FrameReader, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::member::MemberAgent;
use crate::runtime::ShardHandle;

/// A ping holds the group's history, which grows by some bytes for each shard with each failover.
const PING_BYTES_MAX: usize = 16 << 20;

/// Serves a connection that has sent `RUVIO MANAGE`, until the link ends. `register` moves the
/// socket to the event loop of the thread that calls it.
pub async fn serve_coordinator(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    register: impl FnOnce() -> Result<()> + Send + 'static,
) {
    let agent = handle.with(|shard| MemberAgent::of(shard));
    let (sender, ended) = oneshot::channel();
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            register()?;
            answer_pings(&agent, reader, writer).await
        })
    };
    let thread = std::thread::Builder::new().name("coordinator".into());
    let error = match thread.spawn(move || drop(sender.send(run()))) {
        Ok(_) => ended.await.map_or_else(Error::other, |Err(error)| error),
        Err(error) => error,
    };
    tracing::debug!("a coordinator's link has ended: {error}");
}

async fn answer_pings(
    agent: &MemberAgent,
    reader: SocketReader,
    mut writer: SocketWriter,
) -> Result<Infallible> {
    let clock = SystemClock::new();
    let mut frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: PING_BYTES_MAX,
    };
    let is_running = |index: usize| {
        let thread_id = agent.server().shards[index].thread_id.get();
        thread_id.is_none_or(|id| is_thread_running(*id))
    };
    loop {
        let ping = frames.next().await?.decode()?;
        agent.take_ping(ping, clock.elapsed_ms());
        let report = agent.report(clock.elapsed_ms(), is_running);
        write_frames(&mut writer, &encode_frame(&report)).await?;
    }
}

/// Asks the kernel whether a thread of this process runs or is ready to. Without an answer the thread
/// counts as running, since the limit on busy time still holds.
fn is_thread_running(id: i32) -> bool {
    match std::fs::read_to_string(format!("/proc/self/task/{id}/stat")) {
        // The state follows the thread's name, which is in parentheses.
        Ok(stat) => stat
            .rsplit_once(") ")
            .is_none_or(|(_, rest)| rest.starts_with('R')),
        Err(error) => {
            tracing::debug!("cannot read the state of a shard's thread: {error}");
            true
        }
    }
}
