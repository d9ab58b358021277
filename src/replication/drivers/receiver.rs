//! This task pumps frames between the socket to a primary and the `Receiver` on a replica's shard.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{Error, Result};

use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::net::frame::encode_frame;
use crate::net::link::{OutboundLink, write_frames};
use crate::replication::replica::{Receiver, ReceiverStep};
use crate::runtime::ShardHandle;

/// Receives and applies records until the link fails, and returns the failure.
pub async fn receive(handle: &ShardHandle, mut link: OutboundLink) -> Error {
    if let Err(error) = link.register_with_this_thread() {
        return error;
    }
    let (mut frames, mut writer) = link.split();
    let receiver = RefCell::new(handle.with(Receiver::new));
    let applied = Notify::new();
    let apply = async {
        loop {
            let frame = frames.next().await?;
            loop {
                let step = handle.with(|shard| receiver.borrow_mut().apply(shard, &frame))?;
                handle.request_end_of_iteration();
                match step {
                    ReceiverStep::Done {
                        has_committed: true,
                    } => break handle.progress.notify_waiters(),
                    ReceiverStep::Done { .. } => break applied.notify_waiters(),
                    ReceiverStep::Yielded => yield_now().await,
                    ReceiverStep::Blocked => handle.progress.notified().await,
                }
            }
        }
    };
    let acknowledge = async {
        loop {
            match handle.with(|shard| receiver.borrow_mut().poll_ack(shard))? {
                Some(ack) => write_frames(&mut writer, &encode_frame(&ack)).await?,
                None => tokio::select! {
                    biased;
                    () = handle.progress.notified() => {}
                    () = applied.notified() => {}
                },
            }
        }
    };
    let Err(error): Result<Infallible> = tokio::select! {
        biased;
        failed = apply => failed,
        failed = acknowledge => failed,
    };
    error
}
