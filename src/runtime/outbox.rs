//! The outbox batches the messages to other shards, so that each thread is woken once per
//! event-loop iteration.

use std::cell::RefCell;

use tokio::sync::mpsc::UnboundedSender;

/// The messages that one shard's thread has queued for the others in the current iteration.
pub struct Outbox<M> {
    /// The channel to each shard's thread, by shard index.
    pub senders: Vec<UnboundedSender<Vec<M>>>,
    /// The queued messages, grouped by the index of the receiving shard.
    queued: RefCell<Vec<(usize, Vec<M>)>>,
}

impl<M> Outbox<M> {
    pub fn new(senders: Vec<UnboundedSender<Vec<M>>>) -> Self {
        Self {
            senders,
            queued: RefCell::default(),
        }
    }

    /// Queues a message for shard `to`. The next `flush` sends it.
    pub fn push(&self, to: usize, message: M) {
        let mut queued = self.queued.borrow_mut();
        match queued.iter_mut().find(|(shard, _)| *shard == to) {
            Some((_, messages)) => messages.push(message),
            None => queued.push((to, vec![message])),
        }
    }

    #[inline]
    pub(super) fn flush(&self) {
        for (to, messages) in self.queued.borrow_mut().drain(..) {
            send_now(&self.senders[to], messages);
        }
    }
}

/// Sends messages to a shard's thread at once, from any thread.
pub fn send_now<M>(sender: &UnboundedSender<Vec<M>>, messages: Vec<M>) {
    if sender.send(messages).is_err() {
        tracing::debug!("a shard stopped before its messages arrived");
    }
}
