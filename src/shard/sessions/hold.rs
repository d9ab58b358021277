//! A hold says what must be true before a session's buffered replies may be sent.

use crate::shard::context::ShardContext;

/// What the unsent replies of a session reflect.
#[derive(Clone, Copy, Default)]
pub struct ReplyHold {
    /// The replies wait until this record has reached the shard's commit point.
    pub committed: u64,
    /// The replies wait until this record is as durable as the profile promises, but not for replicas.
    pub logged: u64,
    /// The shard's incarnation when the first of the replies showed data, in a managed group.
    pub incarnation: Option<u32>,
}

impl ReplyHold {
    /// Makes the replies wait for the commit of record `sequence`.
    #[inline]
    pub fn until_committed(&mut self, sequence: u64, context: &ShardContext) {
        self.committed = self.committed.max(sequence);
        self.incarnation = self.incarnation.or(context.incarnation());
    }

    /// Makes the replies wait for record `sequence` in this server's own log.
    #[inline]
    pub fn until_logged(&mut self, sequence: u64, context: &ShardContext) {
        self.logged = self.logged.max(sequence);
        self.incarnation = self.incarnation.or(context.incarnation());
    }

    /// Adds what the replies of another session wait for.
    pub fn merge(&mut self, other: Self) {
        self.committed = self.committed.max(other.committed);
        self.logged = self.logged.max(other.logged);
        self.incarnation = self.incarnation.into_iter().chain(other.incarnation).min();
    }
}
