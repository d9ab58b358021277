//! This is a replica's end of one shard's link. It hands the primary's records to the shard, which
//! applies and logs them, and confirms them once they are synced.

use std::convert::Infallible;
use std::io::{Error, Result};

use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::apply::apply_replicated;
use crate::net::frame::encode_frame;
use crate::net::link::{
    FrameReader, HEARTBEAT_INTERVAL, OutboundLink, unexpected_message, write_frames,
};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::record;
use crate::replication::wire::{ToPrimary, ToReplica};
use crate::runtime::ShardHandle;
use crate::shard::WriteError;

/// After applying this many bytes, the receiver yields so that clients' reads can run.
const OP_BYTES_PER_ITERATION: usize = 64 << 10;

/// Receives and applies records until the link fails, and returns the failure.
pub async fn receive(handle: &ShardHandle, mut link: OutboundLink) -> Error {
    if let Err(error) = link.register_with_this_thread() {
        return error;
    }
    let (frames, writer) = link.split();
    let Err(error) = tokio::select! {
        failed = apply_records(handle, frames) => failed,
        failed = send_confirmations(handle, writer) => failed,
    };
    error
}

async fn apply_records(
    handle: &ShardHandle,
    mut frames: FrameReader<SocketReader>,
) -> Result<Infallible> {
    handle.with(|shard| shard.role.note_primary_message(0, &shard.context));
    loop {
        let body = frames.next().await?;
        let (records, committed) = match body.decode()? {
            ToReplica::Records { records, committed } => (records, committed),
            ToReplica::Refused(reason) => return Err(Error::other(reason)),
            ToReplica::Diverged => return Err(Error::other("its records are not this server's")),
            _ => return Err(unexpected_message()),
        };
        let mut bytes_in_iteration = 0;
        for record in record::records(records) {
            let record = record.map_err(|error| Error::other(format!("it has sent {error}")))?;
            while let Err(error) = handle.with(|shard| apply_replicated(shard, &record)) {
                if let WriteError::Refused(error) = error {
                    return Err(Error::other(error));
                }
                request_sync(handle);
                handle.progress.notified().await;
            }
            bytes_in_iteration += record.ops.len();
            if bytes_in_iteration >= OP_BYTES_PER_ITERATION {
                bytes_in_iteration = 0;
                request_sync(handle);
                yield_now().await;
            }
        }
        handle.with(|shard| shard.role.note_primary_message(committed, &shard.context));
        request_sync(handle);
    }
}

fn request_sync(handle: &ShardHandle) {
    handle.with(|shard| shard.db.log_mut().sync_now());
    handle.request_end_of_iteration();
}

async fn send_confirmations(handle: &ShardHandle, mut writer: SocketWriter) -> Result<Infallible> {
    loop {
        let synced = handle.shard.borrow().log().synced_sequence();
        write_frames(&mut writer, &encode_frame(&ToPrimary::Synced(synced))).await?;
        let has_more = async {
            while handle.shard.borrow().log().synced_sequence() == synced {
                handle.progress.notified().await;
            }
        };
        tokio::select! {
            () = has_more => {}
            () = sleep_until(Instant::now() + HEARTBEAT_INTERVAL) => {}
        }
    }
}
