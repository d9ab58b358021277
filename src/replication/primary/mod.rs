//! The sending side of replication runs on a primary, or on a replica that other replicas follow.

mod link;
mod senders;

pub use self::link::{LinkStep, ReplicaLink};
#[cfg(test)]
pub use self::senders::{LogSender, SnapshotSender};
