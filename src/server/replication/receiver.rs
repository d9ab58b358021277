//! A replica's side of one shard's link.

use std::convert::Infallible;
use std::io::{Error, Result};

use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use crate::record;
use crate::replication::wire::{ToPrimary, ToReplica, frame};
use crate::server::Shared;
use crate::server::frames::{Frames, HEARTBEAT, Outbound, out_of_turn, write};
use crate::server::tls::{Reader, Writer};
use crate::shard::NoRoom;

/// After this much, readers get a go.
const OP_BYTES_PER_TURN: usize = 64 << 10;

/// Takes records until the link fails.
pub async fn receive(shared: &Shared, mut link: Outbound) -> Error {
    if let Err(error) = link.move_here() {
        return error;
    }
    let (frames, writer) = link.split();
    let Err(error) = tokio::select! {
        failed = take_records(shared, frames) => failed,
        failed = confirm(shared, writer) => failed,
    };
    error
}

async fn take_records(shared: &Shared, mut frames: Frames<Reader>) -> Result<Infallible> {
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

async fn confirm(shared: &Shared, mut writer: Writer) -> Result<Infallible> {
    loop {
        let synced = shared.shard.borrow().synced_sequence();
        write(&mut writer, &frame(&ToPrimary::Synced(synced))).await?;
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
