//! The supervisor is the one task that changes a server's role, and keeps a replica following its
//! primary. It runs on the thread of shard 0.

mod all_shards;
mod follow;
mod role_change;
mod run;
mod state;

pub use self::state::{RoleChangeSender, Supervisor, role_change_channel};
