//! These functions are what a migration does to a shard. `source` and `target` decide when.
//!
//! Every change of slot ownership is a record, and goes through the shard's commit path.

pub mod catch_up;
pub mod decision;
pub mod durability;
pub mod export;
pub mod import;
pub mod ownership;
pub mod recovery;
pub mod status;
