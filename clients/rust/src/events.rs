//! A change stream yields these events.

/// An event is one item of a change stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// Where to resume once this event has been handled. None while a snapshot is delivered.
    pub position: Option<String>,
}

/// An event reports one of these. A `shard` is named `number`, or `group/number` in a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// These changes come from one command, transaction or script, or are part of a snapshot.
    Transaction { shard: String, changes: Vec<Change> },
    /// These slots have left the shard. The stream follows them by itself.
    Moved {
        shard: String,
        first: u16,
        last: u16,
    },
    /// A failover, restore or repair has discarded the shard's changes after `cursor`.
    Rewound { shard: String, cursor: String },
    /// The position has advanced past records that produced no changes.
    Progress,
}

/// A change is one write, usually to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    pub db: u16,
    /// The type of the change, such as `put`, `del` or `hash`.
    pub kind: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub effects: Vec<Vec<Vec<u8>>>,
}
