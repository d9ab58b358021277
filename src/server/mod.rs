//! The process around the shards: their ports, connections and threads, and the signals.

mod connection;
mod data_dir;
mod errand;
mod idle;
mod inbox;
mod link;
mod maps;
mod ports;
mod probes;
mod process;
mod program;
mod round;
mod thread;
mod transfer;

pub use self::program::run;
