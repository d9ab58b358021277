//! A shard is one keyspace with its log, and the code that runs requests against them.
//!
//! Everything here is synchronous, and tokio or a simulator drives it. The driver passes requests
//! to [`Shard::execute`], then calls [`Shard::end_iteration`] and runs the jobs that it gets on
//! other threads. It passes their results to [`Shard::complete`], and sends a session's reply once
//! [`Shard::release_replies`] allows it. With several shards, it also carries messages between them.
//!
//! The modules are listed from the bottom up. Each part of [`Shard`] keeps its state private, and
//! `exec` combines the parts to run a request.

mod origin;

mod reply_state;

mod stats;

mod spare_capacity;

mod process;

mod clients;

mod shared_definitions;

mod server_state;

mod context;

mod sessions;

mod flush_progress;
mod observers;

mod db;

mod role;

mod routes;

mod state;

mod exec;

mod control;

mod driver;

mod startup;

pub use self::clients::{
    ChangeFeedState, ChangeFilter, ChangePayload, ChangeSubscription, Client, ClientInfo,
    ClientType, ConnectionHandle, FeedStart, LinkKind, Replies, Wait,
};
pub use self::db::{ConsumerLag, History, IssuedTokens, Job, JobResult, LogStatus, WriteError};
pub use self::exec::{Outcome, Resolved, make_room, merge_of};
pub use self::observers::{ChangeCapture, RelayMessage};
pub use self::origin::{Logging, Origin};
pub use self::process::{Process, ProcessStatus};
pub use self::reply_state::{ReleaseState, ReplyState};
pub use self::server_state::{AllShardsLock, ServerState};
pub use self::sessions::{Pause, Session, SessionState};
pub use self::startup::{RecoveredShard, ShardSetup, reload};
pub use self::state::{Commands, Control, ControlCommand, ControlFamily, ControlHandler, Shard};
pub use self::stats::{Stats, metric_options};
