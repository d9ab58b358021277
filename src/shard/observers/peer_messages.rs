//! A published message leaves for other servers only once the log has released the writes before
//! it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::pubsub::{Message, Ticket};
use crate::shard::context::ShardContext;
use crate::shard::reply_state::ReplyState;

/// The messages of this shard that the router holds, each with the record that it waits for.
#[derive(Default)]
pub struct PeerMessages {
    held: VecDeque<(Ticket, u64)>,
}

impl PeerMessages {
    pub(super) fn hold(&mut self, message: &Arc<Message>, depends_on: u64, context: &ShardContext) {
        let router = &context.server().router;
        if !message.is_local && router.link_count() > 0 {
            self.held
                .push_back((router.hold(message.clone()), depends_on));
        }
    }

    /// Lets the messages go whose records are released, and drops those whose records are lost.
    #[inline]
    pub(in crate::shard) fn flush(
        &mut self,
        context: &ShardContext,
        state_of: impl Fn(u64) -> ReplyState,
    ) {
        let is_decided = |(_, depends_on): &(_, u64)| state_of(*depends_on) != ReplyState::Held;
        if !self.held.front().is_some_and(is_decided) {
            return;
        }
        let decided = std::iter::from_fn(|| {
            let (ticket, depends_on) = self.held.pop_front_if(|next| is_decided(next))?;
            Some((ticket, state_of(depends_on) == ReplyState::Released))
        });
        let router = &context.server().router;
        router.settle(decided, context.elapsed_ms());
    }

    /// Drops the messages that wait for a record after `released`, and lets the others leave.
    pub(super) fn drop_unreleased(&mut self, released: u64, context: &ShardContext) {
        self.flush(context, |depends_on| {
            if depends_on <= released {
                ReplyState::Released
            } else {
                ReplyState::Lost
            }
        });
    }

    pub(super) fn shrink(&mut self) {
        self.held.shrink_to_fit();
    }
}
