//! The server starts, serves and stops in the order that `program` lays out.

mod data_dir;
mod ports;
mod program;
mod scrub_thread;
mod server_port;
mod this_process;
mod thread;

pub use self::program::run;
