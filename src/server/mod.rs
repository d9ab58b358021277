//! The process around the shards: their ports, connections and threads, and the signals.

mod connection;
mod delivery;
pub mod dial;
mod errand;
mod frames;
mod inbox;
mod link;
mod ports;
mod post;
mod process;
mod program;
mod replication;
mod round;
mod shared;
mod syncer;
mod thread;
mod transfer;
mod workers;

pub use self::program::{prepare_process, run};
use self::shared::Shared;
