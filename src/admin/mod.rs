//! Control commands act on a connection or on the server, and not on keys.
//!
//! They stand above what they control, so a handler is given the [`Shard`](crate::shard::Shard).
//! Change feeds, replication and migration declare their commands in their own folders, and
//! `table` puts all families together.

mod acl;
mod clients;
mod cluster;
mod connection;
mod info;
mod introspection;
mod login;
mod metrics;
mod monitoring;
mod persistence;
mod pubsub;
mod ruvio;
mod scripts;
mod settings;
mod shutdown;
mod status;
mod table;
mod time;
mod topology;

pub use self::metrics::{Samples, exposition};
pub use self::status::is_ready;
pub use self::table::commands;
