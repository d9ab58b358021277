//! A member of a managed group answers the coordinators' pings, off the shards' threads.

mod agent;
mod health;
mod in_sync_change;

pub use self::agent::MemberAgent;
