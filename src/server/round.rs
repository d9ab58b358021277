//! The requests that a connection has in hand for other shards, and the gaps that they leave among
//! its replies.

use std::collections::VecDeque;

use super::errand::Errand;
use crate::resp::Request;
use crate::shard::Session;

/// All requests for one slot are in one errand, or else have run at home, since the routes do not
/// change while a round is made. So they keep their order.
#[derive(Default)]
pub struct Round {
    /// Each with the shard that it goes to first.
    pub errands: Vec<(usize, Box<Errand>)>,
    /// Where in the session's reply each of their replies belongs, and the errand that brings it.
    pub gaps: VecDeque<(usize, usize)>,
    /// Whether the client sends keys to any port, as all but cluster clients do.
    pub has_been_used: bool,
}

impl Round {
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.gaps.is_empty()
    }

    #[inline]
    pub fn add(
        &mut self,
        home: usize,
        owner: usize,
        slot: u16,
        request: Request,
        session: &Session,
    ) {
        let index = self.errands.iter().position(|(shard, _)| *shard == owner);
        let index = index.unwrap_or_else(|| {
            self.errands.push((owner, Errand::new(home, session)));
            self.errands.len() - 1
        });
        self.errands[index].1.push(request, slot);
        self.gaps.push_back((session.reply.len(), index));
        self.has_been_used = true;
    }
}
