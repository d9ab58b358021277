//! A connection forwards requests to the shards that own their keys, and merges the replies in
//! request order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::state::Connection;
use crate::commands::Traits;
use crate::runtime::ShardMessage;
use crate::server::requests::{ForwardedBatch, REPLY_BYTES_PER_ITERATION};
use crate::server::socket::SocketPeer;
use crate::shard::{AllShardsLock, ConnectionHandle, Replies, SessionState, merge_of};

/// How often a command retries the lock under which it runs on one shard after another.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Whether the shards run a request all at once, or one after the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ShardOrder {
    Parallel,
    Sequential,
}

/// A batch that has been sent and has not returned yet.
pub(super) struct InFlight {
    shard: usize,
    returned: oneshot::Receiver<Box<ForwardedBatch>>,
}

impl Connection<'_> {
    /// Sends the fan-out's batches, and fills the gaps among the replies with what they return.
    pub(super) async fn finish_fan_out(&mut self) -> io::Result<()> {
        let mut all_in_flight = Vec::new();
        for (shard, batch) in std::mem::take(&mut self.fan_out.batches) {
            all_in_flight.push(self.send_copy(shard, batch));
        }
        if self.session.awaits_replicas() {
            let mut gaps = Vec::from_iter(self.fan_out.gaps.iter_mut().map(|(at, _)| at));
            self.handle
                .await_replicas(&mut self.session, &mut gaps)
                .await;
        }
        let mut batches = Vec::new();
        for in_flight in all_in_flight {
            batches.push(Some(self.await_batch(in_flight).await?));
        }
        let taken = self.session.reply.take();
        let mut copied = 0;
        let own = taken.bytes();
        while let Some((at, index)) = self.fan_out.gaps.pop_front() {
            self.session.reply.raw(&own[copied..at]);
            copied = at;
            loop {
                let batch = batches[index].as_mut().expect("the batch has returned");
                if batch.move_reply_to(&mut self.session.reply) {
                    break;
                }
                // The batch has returned unfinished: it had done enough for one iteration, or a
                // slot has migrated.
                let batch = batches[index].take().expect("the batch has returned");
                batches[index] = Some(Box::pin(self.send_again(batch)).await?);
            }
        }
        self.session.reply.raw(&own[copied..]);
        Ok(())
    }

    async fn send_again(&mut self, batch: Box<ForwardedBatch>) -> io::Result<Box<ForwardedBatch>> {
        if self.session.reply.len() >= REPLY_BYTES_PER_ITERATION {
            self.send_reply().await?;
        }
        let owner = self.owner(batch.next_slot().expect("each gap has its request"));
        let in_flight = self.send_copy(owner, batch);
        self.await_batch(in_flight).await
    }

    /// Runs the next request on the owner of `slot`, which gets the whole session state. If the
    /// slot has migrated meanwhile, the request stays in the buffer.
    pub(super) async fn forward_alone(&mut self, slot: u16) -> io::Result<()> {
        self.forward_alone_to(self.owner(slot), slot).await
    }

    /// Runs the next request, which names no key, on shard 0.
    pub(super) async fn forward_to_shard_zero(&mut self) -> io::Result<()> {
        self.forward_alone_to(0, 0).await
    }

    async fn forward_alone_to(&mut self, owner: usize, slot: u16) -> io::Result<()> {
        let batch = self.batch_for_next_request(slot);
        let peer = batch.peer.clone();
        let last_write = self.last_write_on(owner);
        let session_state = self.session.take_state(last_write);
        let in_flight = self.send(owner, batch, session_state);
        let mut batch = self.await_return(in_flight, peer).await?;
        self.session.restore_state(
            batch
                .session_state
                .take()
                .expect("a batch travels with its session state"),
        );
        check_not_aborted(&batch)?;
        if batch.move_reply_to(&mut self.session.reply) {
            self.requests.skip_request();
        }
        Ok(())
    }

    pub(super) async fn lock_all_shards(&self) -> AllShardsLock {
        let server = self.handle.shard.borrow().server().clone();
        loop {
            if let Some(lock) = server.try_lock_all_shards() {
                return lock;
            }
            sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    /// Runs the next request on every shard, and returns their batches.
    pub(super) async fn run_on_every_shard(
        &mut self,
        order: ShardOrder,
    ) -> io::Result<Vec<Box<ForwardedBatch>>> {
        let in_order = order == ShardOrder::Sequential;
        let shard_count = self.handle.shard.borrow().config().shards;
        let is_merged = self.requests.next_command().merge.is_some();
        let mut all_in_flight = Vec::new();
        let mut batches = Vec::new();
        for shard in 0..shard_count {
            let batch = self.batch_for_next_request(0);
            // The holder of the lock on all shards must not wait for a socket, so it passes no peer.
            let peer = batch.peer.clone().filter(|_| !in_order && !is_merged);
            let mut session_state = self.copy_state(shard);
            session_state.client.replies = Replies::On;
            let in_flight = self.send(shard, batch, session_state);
            if in_order {
                batches.push(self.await_return(in_flight, peer).await?);
            } else {
                all_in_flight.push((peer, in_flight));
            }
        }
        for (peer, in_flight) in all_in_flight {
            batches.push(self.await_return(in_flight, peer).await?);
        }
        for batch in &batches {
            check_not_aborted(batch)?;
        }
        Ok(batches)
    }

    /// Runs the next request on every shard, and gives one of their replies, or merges them.
    pub(super) async fn forward_everywhere(&mut self) -> io::Result<()> {
        let command = self.requests.next_command();
        if let Some(merge) = merge_of(&self.session.client, command, self.requests.next_request()) {
            return self.forward_and_merge(merge).await;
        }
        let handle = self.handle;
        let mut lock = None;
        if command.scope.is_exclusive() {
            lock = Some(self.lock_all_shards().await);
        }
        // The shards run an exclusive command in order, since shard 0 decides on a flush.
        let order = match lock {
            Some(_) => ShardOrder::Sequential,
            None => ShardOrder::Parallel,
        };
        let mut batches = self.run_on_every_shard(order).await?;
        drop(lock);

        let mut states = batches.iter().flat_map(|batch| &batch.session_state);
        self.session.client.closing = states.all(|state| state.client.closing);
        let replies = Vec::from_iter(batches.iter_mut().filter_map(|batch| batch.take_reply()));
        let error = replies.iter().find(|reply| reply.starts_with(b"-"));
        let agreed = if command.traits.contains(Traits::GREATEST_REPLY_WINS) {
            replies.iter().max()
        } else {
            replies.iter().min_by_key(|reply| (reply.len(), **reply))
        };
        let reply = error.or(agreed).expect("there is a shard");
        match self.session.client.replies {
            Replies::On => self.session.reply.raw(reply),
            Replies::SkipNext => self.session.client.replies = Replies::On,
            Replies::Off => {}
        }
        self.requests.skip_request();
        if self.session.client.closing && command.traits.contains(Traits::STOPS_SERVER) {
            handle.shard.borrow_mut().shut_down();
        }
        Ok(())
    }

    pub(super) fn origin(&self) -> usize {
        self.handle.shard.borrow().index()
    }

    fn owner(&self, slot: u16) -> usize {
        let mut shard = self.handle.shard.borrow_mut();
        shard.update_routes();
        shard.owner(slot)
    }

    fn batch_for_next_request(&self, slot: u16) -> Box<ForwardedBatch> {
        let mut batch = ForwardedBatch::new(self.origin(), &self.session);
        batch.push(self.requests.next_request(), slot);
        batch.peer = Some(Arc::new(self.peer.with_own_waker()));
        batch
    }

    fn last_write_on(&self, shard: usize) -> u64 {
        let own = (shard == self.origin()).then_some(self.session.client.last_write);
        let forwarded = self.last_writes.get(&shard).copied();
        own.max(forwarded).unwrap_or(0)
    }

    fn copy_state(&self, shard: usize) -> SessionState {
        self.session.copy_state(self.last_write_on(shard))
    }

    pub(super) fn send_copy(&self, shard: usize, batch: Box<ForwardedBatch>) -> InFlight {
        self.send(shard, batch, self.copy_state(shard))
    }

    fn send(
        &self,
        shard: usize,
        mut batch: Box<ForwardedBatch>,
        session_state: SessionState,
    ) -> InFlight {
        let (return_to, returned) = oneshot::channel();
        batch.session_state = Some(session_state);
        batch.return_to = Some(return_to);
        self.handle.send(shard, ShardMessage::Task(batch));
        InFlight { shard, returned }
    }

    /// Waits for a batch whose requests cannot block.
    pub(super) async fn await_batch(
        &mut self,
        in_flight: InFlight,
    ) -> io::Result<Box<ForwardedBatch>> {
        let batch = self.await_return(in_flight, None).await?;
        check_not_aborted(&batch).map(|()| batch)
    }

    /// Waits for a batch to return. If the batch has a `peer`, the connection keeps reading
    /// meanwhile, to wake the batch when the client has gone.
    async fn await_return(
        &mut self,
        in_flight: InFlight,
        peer: Option<Arc<SocketPeer>>,
    ) -> io::Result<Box<ForwardedBatch>> {
        let InFlight {
            shard,
            mut returned,
        } = in_flight;
        let batch = loop {
            let Some(peer) = &peer else {
                break returned.await;
            };
            if self.has_ended {
                peer.wake();
            }
            let may_read = self.may_read_ahead();
            let own = self.peer.clone();
            tokio::select! {
                biased;
                batch = &mut returned => break batch,
                // Even after an error the batch must come back, because it holds the session state.
                read = self.read(), if may_read => {
                    self.has_ended |= read.is_err();
                    self.publish_status(true);
                }
                () = own.woken.notified() => {
                    self.handle.shard.borrow_mut().fetch_messages(&mut self.session);
                    self.has_ended |= self.send_reply().await.is_err();
                }
            }
        };
        let batch = batch.map_err(|_| io::Error::other("the other shard has stopped"))?;
        let session_state = batch
            .session_state
            .as_ref()
            .expect("a batch travels with its session state");
        self.last_writes
            .insert(shard, session_state.client.last_write);
        Ok(batch)
    }
}

fn check_not_aborted(batch: &ForwardedBatch) -> io::Result<()> {
    if batch.is_aborted {
        return Err(io::Error::other("a forwarded request was aborted"));
    }
    Ok(())
}
