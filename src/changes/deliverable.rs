//! A feed may send a record once it is synced. In a managed group or with `COMMITTED`, replicas must
//! have it too. This file tracks each shard's last such record, and requests a sync while a feed
//! waits for one.

use std::rc::Rc;

use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use crate::runtime::{SYNC_PAUSE, ShardHandle, ShardMessage};
use crate::shard::Shard;

/// Returns the last record that a consumer may be sent.
pub fn last_deliverable(shard: &Shard, wants_committed: bool) -> u64 {
    let synced = shard.log().synced_sequence();
    if wants_committed || shard.role.waits_for_replicas() {
        synced.min(shard.role.replicas().committed())
    } else {
        synced
    }
}

/// Returns the last deliverable record of each shard, which is renewed until the receiver is dropped.
pub fn watch_all_shards(handle: &ShardHandle, wants_committed: bool) -> watch::Receiver<Vec<u64>> {
    let shard_count = handle.shard.borrow().config().shards;
    let (sender, receiver) = watch::channel(vec![0; shard_count]);
    for shard in 0..shard_count {
        let sender = sender.clone();
        let start = move |handle: &Rc<ShardHandle>| {
            spawn_local(report(handle.clone(), wants_committed, sender));
        };
        handle.send(shard, ShardMessage::task(start));
    }
    receiver
}

async fn report(handle: Rc<ShardHandle>, wants_committed: bool, sender: watch::Sender<Vec<u64>>) {
    let index = handle.shard.borrow().index();
    let mut next_sync = Instant::now();
    let mut reported = 0;
    while !sender.is_closed() {
        let progress = handle.progress.notified();
        let deliverable = last_deliverable(&handle.shard.borrow(), wants_committed);
        if std::mem::replace(&mut reported, deliverable) != deliverable {
            sender.send_modify(|all| all[index] = deliverable);
        }
        let has_unsynced =
            handle.with(|shard| shard.log().last_sequence() > shard.log().synced_sequence());
        let now = Instant::now();
        let is_paused = has_unsynced && now < next_sync;
        if has_unsynced && !is_paused && handle.with(|shard| shard.db.log_mut().request_sync()) {
            next_sync = now + SYNC_PAUSE;
            handle.request_end_of_iteration();
        }
        tokio::select! {
            () = progress => {}
            () = sleep_until(next_sync), if is_paused => {}
        }
    }
}
