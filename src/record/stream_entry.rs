//! Stream entries and their ids appear in the ops on streams and on consumer groups.

use serde::{Deserialize, Serialize};

/// `StreamId` is the id of a stream entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

/// `StreamEntry` is a stream entry: its id, and fields with their values. A field may repeat.
pub type StreamEntry<'a> = (StreamId, Vec<(&'a [u8], &'a [u8])>);
