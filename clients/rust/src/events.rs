//! What a change stream yields.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// Where to resume once this event has been handled. None while a snapshot is delivered.
    pub position: Option<String>,
}

/// A `shard` is named `number`, or `group/number` in a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The changes of one command, transaction or script, or a part of a snapshot.
    Transaction { shard: String, changes: Vec<Change> },
    /// These slots have left the shard. The stream follows them by itself.
    Moved {
        shard: String,
        first: u16,
        last: u16,
    },
    /// A failover, restore or repair has discarded the shard's changes after `cursor`.
    Rewound { shard: String, cursor: String },
    /// The position has advanced past records that gave no changes.
    Progress,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    pub db: u16,
    /// Such as `put`, `del` or `hash`.
    pub kind: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub effects: Vec<Vec<Vec<u8>>>,
}
