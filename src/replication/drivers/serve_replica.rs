//! This task pumps frames between a replica's socket and the `ReplicaLink` on the serving shard.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::pending;
use std::io::Result;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::net::link::{FrameReader, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::primary::{LinkStep, ReplicaLink};
use crate::replication::wire::ToPrimary;
use crate::runtime::ShardHandle;
use crate::shard::Client;

/// Serves a connection that has sent `RUVIO FOLLOW`, until the link ends.
pub async fn serve_replica(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client: &Client,
) {
    let Some(link) = handle.with(|shard| ReplicaLink::new(shard, client)) else {
        return;
    };
    let link = RefCell::new(link);
    let ended = tokio::select! {
        biased;
        Err(error) = receive(handle, &link, reader) => Err(error),
        ended = send(handle, &link, writer) => ended,
    };
    handle.with(|shard| link.into_inner().close(shard, ended));
    handle.request_end_of_iteration();
}

async fn receive(
    handle: &ShardHandle,
    link: &RefCell<ReplicaLink>,
    reader: SocketReader,
) -> Result<Infallible> {
    let mut frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: ToPrimary::BYTES_MAX,
    };
    while link.borrow().expects_messages() {
        let message = frames.next().await?.decode()?;
        let before = handle.shard.borrow().release_state();
        handle.with(|shard| link.borrow_mut().receive(shard, message))?;
        handle.progress.notify_since(before, &handle.shard.borrow());
        handle.request_end_of_iteration();
    }
    pending().await
}

async fn send(
    handle: &ShardHandle,
    link: &RefCell<ReplicaLink>,
    mut writer: SocketWriter,
) -> Result<()> {
    let mut job = None;
    loop {
        let (step, has_requested_sync) = handle.with(|shard| {
            let requested = shard.log().requested_sync();
            let step = link.borrow_mut().poll(shard);
            (step, shard.log().requested_sync() != requested)
        });
        if has_requested_sync {
            handle.request_end_of_iteration();
        }
        match step {
            LinkStep::Send(frame) => write_frames(&mut writer, &frame).await?,
            LinkStep::Start(work) => job = Some(spawn_blocking(work)),
            LinkStep::Wait(ms) => tokio::select! {
                biased;
                () = handle.progress.notified() => {}
                () = handle.appended.notified() => {}
                Some(result) = async { Some(job.as_mut()?.await) } => {
                    job = None;
                    link.borrow_mut().complete(result?);
                }
                Some(()) = async { sleep(Duration::from_millis(ms?)).await; Some(()) } => {}
            },
            LinkStep::Close(ended) => return ended,
        }
    }
}
