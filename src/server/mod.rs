//! The process around the shards: their ports, connections and threads, and the signals.

mod connection;
mod delivery;
mod errand;
mod inbox;
mod link;
mod ports;
mod post;
mod process;
mod program;
mod round;
mod shared;
mod syncer;
mod thread;
mod workers;

pub use self::program::run;
use self::shared::Shared;
