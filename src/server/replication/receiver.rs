//! A replica's side of one shard's link.

use std::convert::Infallible;
use std::io::{Error, Result};

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use crate::record;
use crate::replication::wire::{ToPrimary, ToReplica, frame};
use crate::server::Shared;
use crate::server::frames::{Frames, HEARTBEAT, out_of_turn};
use crate::shard::NoRoom;

/// After this much, readers get a go.
const OP_BYTES_PER_TURN: usize = 64 << 10;

/// Takes records until the link fails. `input` has been read from it already.
pub async fn receive(shared: &Shared, link: std::net::TcpStream, input: BytesMut) -> Error {
    let mut link = match TcpStream::from_std(link) {
        Ok(link) => link,
        Err(error) => return error,
    };
    let (reader, writer) = link.split();
    let frames = Frames {
        reader,
        input,
        bytes_max: ToReplica::BYTES_MAX,
    };
    let Err(error) = tokio::select! {
        failed = take_records(shared, frames) => failed,
        failed = confirm(shared, writer) => failed,
    };
    error
}

async fn take_records(shared: &Shared, mut frames: Frames<ReadHalf<'_>>) -> Result<Infallible> {
    shared.with(|shard| shard.note_upstream(0));
    loop {
        let body = frames.next().await?;
        let (records, committed) = match body.decode()? {
            ToReplica::Records { records, committed } => (records, committed),
            ToReplica::Refused(reason) => return Err(Error::other(reason)),
            ToReplica::Diverged => return Err(Error::other("its records are not this server's")),
            _ => return Err(out_of_turn()),
        };
        let mut bytes_in_turn = 0;
        for record in record::records(records) {
            let record = record.map_err(|error| Error::other(format!("it has sent {error}")))?;
            while let Err(no_room) = shared.with(|shard| shard.copy_record(&record)) {
                if let NoRoom::Refused(error) = no_room {
                    return Err(Error::other(error));
                }
                end_turn(shared);
                shared.progress.notified().await;
            }
            bytes_in_turn += record.ops.len();
            if bytes_in_turn >= OP_BYTES_PER_TURN {
                bytes_in_turn = 0;
                end_turn(shared);
                yield_now().await;
            }
        }
        shared.with(|shard| shard.note_upstream(committed));
        end_turn(shared);
    }
}

fn end_turn(shared: &Shared) {
    shared.with(|shard| shard.press_sync());
    shared.turn_is_over.notify_one();
}

async fn confirm(shared: &Shared, mut writer: WriteHalf<'_>) -> Result<Infallible> {
    loop {
        let synced = shared.shard.borrow().synced_sequence();
        writer.write_all(&frame(&ToPrimary::Synced(synced))).await?;
        let has_more = async {
            while shared.shard.borrow().synced_sequence() == synced {
                shared.progress.notified().await;
            }
        };
        tokio::select! {
            () = has_more => {}
            () = sleep_until(Instant::now() + HEARTBEAT) => {}
        }
    }
}
