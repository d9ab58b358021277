//! What one shard has to tell another, besides requests and moves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::watch::Watched;
use super::{ReplyState, Shard};
use crate::commands::Message;

/// With this much of messages on their way between shards, those who could add to it wait.
const RELAYED_BYTES_MAX: usize = 64 << 20;

pub enum Letter {
    Message(Arc<Message>),
    Unwatch(Watched),
}

#[derive(Default)]
pub struct Relay {
    /// Each with its addressee, and the record that must be released first.
    outgoing: VecDeque<(usize, Letter, u64)>,
    pub is_congested: bool,
}

impl Relay {
    pub fn shrink(&mut self) {
        self.outgoing.shrink_to_fit();
    }
}

pub(super) fn charged_bytes(message: &Message) -> usize {
    message.channel.len() + message.payload.len() + 128
}

impl Shard {
    pub(super) fn relay_message(&mut self, to: usize, message: Arc<Message>, depends_on: u64) {
        let bytes = (self.host.commons.relayed_bytes).fetch_add(charged_bytes(&message), Relaxed);
        self.relay.is_congested = bytes >= RELAYED_BYTES_MAX;
        (self.relay.outgoing).push_back((to, Letter::Message(message), depends_on));
    }

    pub(super) fn unwatch(&mut self, watched: Watched) {
        match watched.shard {
            shard if shard == self.index() => self.watches.unwatch(watched),
            shard => (self.relay.outgoing).push_front((shard, Letter::Unwatch(watched), 0)),
        }
    }

    /// Hands out the letters that may go. It is to be called after each turn and each sync.
    #[inline]
    pub fn send_letters(&mut self, mut post: impl FnMut(usize, Letter)) {
        let journal = &self.host.journal;
        let is_decided = |entry: &mut (_, _, u64)| journal.reply_state(entry.2) != ReplyState::Held;
        while let Some((to, letter, depends_on)) = self.relay.outgoing.pop_front_if(is_decided) {
            match (journal.reply_state(depends_on), letter) {
                (ReplyState::Lost, Letter::Message(message)) => self.count_as_relayed(&message),
                (_, letter) => post(to, letter),
            }
        }
        if self.relay.is_congested
            && self.host.commons.relayed_bytes.load(Relaxed) < RELAYED_BYTES_MAX
        {
            (self.relay.is_congested, self.has_freed_commands) = (false, true);
        }
    }

    pub fn receive(&mut self, letter: Letter) {
        match letter {
            Letter::Message(message) => {
                self.deliver(&message, 0);
                self.count_as_relayed(&message);
            }
            Letter::Unwatch(watched) => self.watches.unwatch(watched),
        }
    }

    fn count_as_relayed(&self, message: &Message) {
        (self.host.commons.relayed_bytes).fetch_sub(charged_bytes(message), Relaxed);
    }
}
