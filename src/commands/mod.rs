//! The command table and its handlers. Knows no tokio, files or sockets.

mod args;
mod command;
mod control;
mod deadline;
mod error;
mod float;
mod glob;
mod sample;
mod scan;
mod table;
mod txn;

mod admin;
mod connection;
mod hash;
mod info;
mod introspection;
mod keys;
mod list;
mod set;
mod settings;
mod string;
mod transaction;
mod zset;

pub use args::Args;
pub use command::{Command, Flags, Handler, Keys};
pub use control::{Client, Control, Host};
pub use error::{CommandError, Result};
pub use table::{Family, lookup};
pub use transaction::TransactionVerb;
pub use txn::{Draft, Txn};
