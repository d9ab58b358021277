//! On a server with several shards, a flush is one record in each shard's log. These records have
//! the same id, which tells a recovery whether all shards have come as far.

use serde::{Deserialize, Serialize};

/// The first op of a shard's record of a server-wide flush. A `ShardEdit::Flush` follows it if the
/// shard has keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServerFlushEdit {
    /// The shard has taken part in the flush with this id. Each flush has a higher id than the last.
    SetId(u64),
}
