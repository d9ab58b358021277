//! A connection carries the options of its `CHANGES SUBSCRIBE` from the command to the feed.

use crate::glob::Glob;
use crate::log::DataDir;
use crate::record::ChangeType;
use crate::snapshot::position_of;

/// Whether a connection follows the shard's changes.
#[derive(Clone, Default)]
pub enum ChangeFeedState {
    #[default]
    Off,
    /// The command has been accepted. The connection starts the feed, and gives the reply.
    Requested(Box<ChangeSubscription>),
    Active,
}

/// The options of one `CHANGES SUBSCRIBE`.
#[derive(Clone)]
pub struct ChangeSubscription {
    pub start: FeedStart,
    /// Whether the server has chosen `start`, as the present or as a snapshot.
    pub is_fresh: bool,
    pub filter: ChangeFilter,
    pub payload: ChangePayload,
    /// Whether the feed delivers only the records that replicas have confirmed.
    pub wants_committed: bool,
    /// Whether the feed marks the end of each batch, with its order relative to other shards.
    pub has_marks: bool,
}

/// The place in the log at which a change feed begins.
#[derive(Clone, Copy)]
pub enum FeedStart {
    After {
        sequence: u64,
        /// Whether the consumer may have seen later records that a failover or a restore discarded.
        is_rewound: bool,
    },
    Snapshot,
    /// A named consumer stands at this record, and the log after it is no longer kept.
    Lost(u64),
}

impl FeedStart {
    /// Returns the record after which the feed of `shard` reads the log.
    pub fn sequence(self, dir: &DataDir, shard: usize) -> u64 {
        match self {
            Self::After { sequence, .. } | Self::Lost(sequence) => sequence,
            Self::Snapshot => {
                let newest = dir.manifest().shards[shard].snapshots.last().copied();
                position_of(newest).point.sequence
            }
        }
    }
}

/// What an event carries besides its key and type.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangePayload {
    None,
    Values,
    Effects,
}

/// The conditions that a change must meet to be delivered.
#[derive(Clone)]
pub struct ChangeFilter {
    /// The patterns of the keys that the connection's user may read.
    pub readable: Vec<Glob>,
    pub pattern: Option<Glob>,
    pub types: Option<Vec<ChangeType>>,
}

impl ChangeFilter {
    pub fn may_read(&self, key: &[u8]) -> bool {
        self.readable.iter().any(|glob| glob.matches(key))
    }

    /// Whether a change is delivered. A change to the whole shard has no key.
    pub fn accepts(&self, change_type: ChangeType, key: Option<&[u8]>) -> bool {
        let has_type = |types: &Vec<ChangeType>| types.contains(&change_type);
        let matches = |key| self.pattern.as_ref().is_none_or(|glob| glob.matches(key));
        self.types.as_ref().is_none_or(has_type)
            && key.is_none_or(|key| self.may_read(key) && matches(key))
    }
}
