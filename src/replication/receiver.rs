//! A replica's side of one shard's link.

use std::convert::Infallible;
use std::io::{Error, Result};

use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use crate::net::frame::encode_frame;
use crate::net::link::{
    FrameReader, HEARTBEAT_INTERVAL, OutboundLink, unexpected_message, write_frames,
};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::record;
use crate::replication::wire::{ToPrimary, ToReplica};
use crate::runtime::ShardHandle;
use crate::shard::NoRoom;

/// After this much, readers get a go.
const OP_BYTES_PER_TURN: usize = 64 << 10;

/// Takes records until the link fails.
pub async fn receive(handle: &ShardHandle, mut link: OutboundLink) -> Error {
    if let Err(error) = link.move_here() {
        return error;
    }
    let (frames, writer) = link.split();
    let Err(error) = tokio::select! {
        failed = take_records(handle, frames) => failed,
        failed = confirm(handle, writer) => failed,
    };
    error
}

async fn take_records(
    handle: &ShardHandle,
    mut frames: FrameReader<SocketReader>,
) -> Result<Infallible> {
    handle.with(|shard| shard.note_upstream(0));
    loop {
        let body = frames.next().await?;
        let (records, committed) = match body.decode()? {
            ToReplica::Records { records, committed } => (records, committed),
            ToReplica::Refused(reason) => return Err(Error::other(reason)),
            ToReplica::Diverged => return Err(Error::other("its records are not this server's")),
            _ => return Err(unexpected_message()),
        };
        let mut bytes_in_turn = 0;
        for record in record::records(records) {
            let record = record.map_err(|error| Error::other(format!("it has sent {error}")))?;
            while let Err(no_room) = handle.with(|shard| shard.copy_record(&record)) {
                if let NoRoom::Refused(error) = no_room {
                    return Err(Error::other(error));
                }
                end_turn(handle);
                handle.progress.notified().await;
            }
            bytes_in_turn += record.ops.len();
            if bytes_in_turn >= OP_BYTES_PER_TURN {
                bytes_in_turn = 0;
                end_turn(handle);
                yield_now().await;
            }
        }
        handle.with(|shard| shard.note_upstream(committed));
        end_turn(handle);
    }
}

fn end_turn(handle: &ShardHandle) {
    handle.with(|shard| shard.press_sync());
    handle.request_end_of_iteration();
}

async fn confirm(handle: &ShardHandle, mut writer: SocketWriter) -> Result<Infallible> {
    loop {
        let synced = handle.shard.borrow().synced_sequence();
        write_frames(&mut writer, &encode_frame(&ToPrimary::Synced(synced))).await?;
        let has_more = async {
            while handle.shard.borrow().synced_sequence() == synced {
                handle.progress.notified().await;
            }
        };
        tokio::select! {
            () = has_more => {}
            () = sleep_until(Instant::now() + HEARTBEAT_INTERVAL) => {}
        }
    }
}
