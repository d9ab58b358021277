//! The server and the coordinator both use this module for what they need from the operating
//! system: signals, logging, the limit on open files, and systemd.

mod setup;
mod signals;

pub use self::setup::{allow_connections, notify_systemd, prepare_process};
pub use self::signals::StartupSignals;
