//! The command table and its handlers. Knows no tokio, files or sockets.

mod allowance;
mod args;
mod block;
mod client;
mod command;
mod control;
mod deadline;
mod error;
mod float;
mod host;
mod key_positions;
mod sample;
mod scan;
mod status;
mod table;
mod txn;

mod acl;
mod admin;
mod bitmap;
mod bloom;
mod changes;
mod clients;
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
mod metrics;
mod pubsub;
mod replication;
mod scripting;
mod set;
mod settings;
mod sort;
mod stream;
mod string;
mod transaction;
mod watching;
mod zset;

pub use acl::{Context, DEFAULT_USER, Denials, SharedUsers, UserId, Users, check_access};
pub use allowance::OpAllowance;
pub use args::Args;
pub use block::{BlockedOn, KeyState};
pub use changes::{
    Filter, History, Lag, Notes, Payload, Start, Subscribing, Subscription, WHILE_SUBSCRIBED,
};
pub use client::{Client, Labels, LinkKind, Replies, Wait};
pub use clients::{Card, Pause, listed_bytes};
pub use cluster::{NO_MAP, check_keys, running_route};
pub use command::{Command, Flags, Handler, Rights, Scope};
pub use control::Control;
pub use coordination::{FencingTokens, FillClaims, MigratedFillClaims};
pub use error::{CommandError, Result};
pub use host::Host;
pub use key_positions::{Keys, common_slot, one_slot};
pub use keys::scanned_slot;
pub use metrics::{EXPOSITION_TYPE, Samples, SyncHistograms, exposition};
pub use pubsub::{
    Message, Notifier, Run, SharedBroker, WHILE_LISTENING, end_shard_channels, may_stay_subscribed,
};
pub use replication::{FOR_REPLICAS, WHILE_LOADING};
pub use scripting::{FunctionVerb, ScriptVerb, Source};
pub use status::{LogStatus, ProcessStatus, Stats, Status};
pub use table::lookup;
pub use transaction::TransactionVerb;
pub use txn::{Draft, Txn};
pub use watching::{SlowLog, monitor_line, note_slow};
