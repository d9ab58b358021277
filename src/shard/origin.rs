//! Every write names its origin, which decides how it is admitted and which observers see it.

/// An origin is the source of the ops that are being committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A single command has emitted the ops.
    Command,
    /// A transaction or a script has emitted the ops, and has applied them one command at a time.
    Transaction,
    /// The ops are this shard's part of a flush that another shard has logged.
    ServerFlush,
    /// The expiry sweep has staged some removals, and there are no other ops.
    Expiry,
    /// The eviction policy has staged some removals, and there are no other ops.
    Eviction,
    /// The ops are a record of the primary. It keeps its time, which its checksum covers.
    Replication {
        time_micros: u64,
        follows_clock_break: bool,
    },
    /// The ops copy keys of slots that are migrating to this shard. Clients cannot see them yet.
    Migration,
    /// The shard has made the ops itself, to record slot ownership or the floor of fencing tokens.
    Internal(Logging),
}

/// What becomes of an internal write when the log has no room for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logging {
    /// The write is refused, like a client's.
    Required,
    /// The write follows from another record, so it cannot be refused. It is applied at once, and
    /// is logged ahead of the next record.
    Deferrable,
    /// The write is never logged. Only a migration whose commit may not be on the target's disk
    /// uses this: the source hides the keys, but keeps them in its log until a restart decides.
    Skipped,
}

impl Origin {
    /// Whether the write comes from serving this shard's clients, as expiry and eviction also do.
    #[inline]
    pub fn is_local(self) -> bool {
        matches!(
            self,
            Self::Command | Self::Transaction | Self::ServerFlush | Self::Expiry | Self::Eviction
        )
    }
}
