//! This folder runs requests: it admits them, calls their handlers, and commits what they emit.
//!
//! `dispatch` is the way in. A single command then goes through `command`, and `EXEC` and scripts
//! go through `open_transaction`. Both end in `pending`, which calls the commit path.

mod access;
mod admission;
mod blocking;
mod command;
mod confirmation;
mod dispatch;
mod eviction;
mod expiry;
mod functions;
mod group_rules;
mod growth;
mod handler;
mod monitoring;
mod multi;
mod open_transaction;
mod outcome;
mod pending;
mod routing;
mod scripts;
mod server_flush;

pub(super) use self::access::{needs_auth, update_users};
pub(super) use self::blocking::{block_timeout_ms, serve_blocked};
pub(super) use self::confirmation::settle_confirmations;
pub(super) use self::dispatch::{execute, refuse_oversized};
pub(super) use self::eviction::evict_excess;
pub use self::eviction::make_room;
pub(super) use self::expiry::{sweep_after_commands, sweep_when_idle};
pub(super) use self::functions::follow_functions;
pub(super) use self::group_rules::{check_can_be_shown, reply_state};
pub(super) use self::multi::end_transaction;
pub use self::outcome::{Outcome, Resolved};
pub use self::routing::merge_of;
pub(super) use self::server_flush::advance_server_flush;
