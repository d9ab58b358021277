//! Most sorted set commands treat a missing key as an empty sorted set.

use crate::commands::{Result, Txn};
use crate::store::zset::Zset;

/// Looks up a sorted set. A missing key reads as an empty sorted set.
pub fn zset_or_empty<'k>(tx: &mut Txn<'k>, key: &[u8]) -> Result<Zset<'k>> {
    Ok(tx.zset(key)?.unwrap_or(Zset::EMPTY))
}
