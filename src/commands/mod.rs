//! This folder holds the command table and the data commands.
//!
//! A data command's handler gets a [`Txn`], through which it reads the keyspace, writes its reply
//! and emits ops. It knows nothing of the shard, tokio, files or sockets. Commands that act on a
//! connection or on the server are declared above the shard, and `admin` lists them.

mod allowance;
mod args;
mod block;
mod categories;
mod command;
mod deadline;
mod error;
mod event_rules;
mod events;
mod families;
mod flags;
mod float;
mod key_positions;
mod redaction;
mod sample;
mod scan;
mod table;
mod txn;
mod verbs;

mod bitmap;
mod bloom;
mod coordination;
mod hash;
mod hyperloglog;
mod json;
mod keys;
mod list;
mod scripting;
mod set;
mod sort;
mod stream;
mod string;
mod transaction;
mod zset;

pub use allowance::OpAllowance;
pub use args::Args;
pub use block::{BlockedOn, KeyState};
pub use categories::CATEGORIES;
pub use command::{
    Channels, Command, ControlId, ExtraReads, Handler, Invalidation, Merge, MergeReplies, Scope,
};
pub use coordination::{FencingTokens, FillClaims, MigratedFillClaims};
pub use error::{CommandError, Result};
pub use event_rules::{EventOrder, KeyspaceEvent};
pub use events::ExecutedCommand;
pub use families::Family;
pub use flags::{Allowed, Flags, Rights, Traits};
pub use key_positions::{Keys, common_slot, one_slot};
pub use keys::scanned_slot;
pub use redaction::Redaction;
pub use table::{CommandTable, LookupError};
pub use txn::{PendingRecord, Txn, parse_db};
pub use verbs::{FunctionVerb, ScriptSource, ScriptVerb, TransactionVerb};
