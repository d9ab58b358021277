//! A fan-out collects the requests of a pipeline that belong to other shards, and remembers the
//! gaps that they leave among the connection's replies.

use std::collections::VecDeque;

use super::forwarded::ForwardedBatch;
use crate::resp::Request;
use crate::shard::Session;

/// The requests that a connection is about to forward, as one batch for each shard.
///
/// Routes do not change while a fan-out is collected. So all requests for one slot are in one
/// batch, or have all run on the origin shard, and they keep their order.
#[derive(Default)]
pub struct FanOut {
    /// Each batch, with the shard that it is sent to first.
    pub batches: Vec<(usize, Box<ForwardedBatch>)>,
    /// For each forwarded request, the offset of its reply in the session's replies, and the index
    /// of its batch.
    pub gaps: VecDeque<(usize, usize)>,
    /// Whether the client has sent a key of another shard, as all but cluster clients do.
    pub has_been_used: bool,
}

impl FanOut {
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.gaps.is_empty()
    }

    #[inline]
    pub fn add(
        &mut self,
        origin: usize,
        owner: usize,
        slot: u16,
        request: Request,
        session: &Session,
    ) {
        let index = self.batches.iter().position(|(shard, _)| *shard == owner);
        let index = index.unwrap_or_else(|| {
            self.batches
                .push((owner, ForwardedBatch::new(origin, session)));
            self.batches.len() - 1
        });
        self.batches[index].1.push(request, slot);
        self.gaps.push_back((session.reply.len(), index));
        self.has_been_used = true;
    }
}
