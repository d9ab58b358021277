//! The command table and its handlers. Knows no tokio, files or sockets.

mod args;
mod block;
mod command;
mod control;
mod deadline;
mod error;
mod float;
pub mod glob;
mod key_positions;
mod sample;
mod scan;
mod status;
mod table;
mod txn;

mod admin;
mod bitmap;
mod bloom;
mod changes;
mod cluster;
mod connection;
mod coordination;
mod hash;
mod hyperloglog;
mod info;
mod introspection;
mod json;
mod keys;
mod list;
mod pubsub;
mod replication;
mod scripting;
mod set;
mod settings;
mod sort;
mod stream;
mod string;
mod transaction;
mod zset;

pub use args::Args;
pub use block::{Block, Sight};
pub use changes::{
    Filter, History, Lag, Notes, Payload, Start, Subscribing, Subscription, WHILE_SUBSCRIBED,
};
pub use cluster::{
    Membership, MoveState, MoveStatus, NO_MAP, NodeSet, Progress, Topology, check_keys,
    running_route,
};
pub use command::{Command, Flags, Handler, Scope};
pub use connection::REDIS_VERSION;
pub use control::{Client, Control, Host, LinkKind, Replies, Wait};
pub use coordination::{Fills, MovedFills, Tokens};
pub use error::{CommandError, Result, excerpt};
pub use key_positions::{Keys, common_slot, one_slot};
pub use keys::scanned_slot;
pub use pubsub::{Message, Notifier, Run, SharedBroker, WHILE_LISTENING, end_shard_channels};
pub use replication::{
    Assignment, Confirmation, FOR_REPLICAS, Grant, LINK_VERSION, Order, Receipt, ReplicaStatus,
    ReplicationStatus, Report, Role, Standing, WHILE_LOADING,
};
pub use scripting::{FunctionVerb, ScriptVerb, Source};
pub use status::{LogStatus, ProcessStatus, Stats, Status};
pub use table::lookup;
pub use transaction::TransactionVerb;
pub use txn::{Draft, Txn};
