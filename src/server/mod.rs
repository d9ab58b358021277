//! The process around the shards: their ports, connections and threads, and the signals.

mod connection;
mod data_dir;
mod delivery;
pub mod dial;
pub mod door;
mod errand;
mod frames;
mod idle;
mod inbox;
mod link;
mod maps;
mod ports;
mod post;
mod probes;
mod process;
mod program;
mod purge;
mod replication;
mod round;
mod shared;
mod signals;
mod socket_options;
mod syncer;
mod thread;
pub mod tls;
mod transfer;
mod workers;

pub use self::process::{allow_connections, prepare_process, tell_systemd};
pub use self::program::run;
use self::shared::Shared;
pub use self::signals::StartupSignals;
