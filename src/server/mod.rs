//! The server is the process around the shards: its start-up and stop, its ports, its clients'
//! connections, and its HTTP probes.

mod connection;
mod lifecycle;
mod requests;
mod socket;

mod probes;

pub use self::lifecycle::run;
