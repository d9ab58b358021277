//! This module runs Lua scripts and functions. The scripts themselves are not stored, but what they
//! write is.
//!
//! `engine` is the entry point. `sandbox` holds the Lua state and its limits, `api` is the `redis`
//! table, and `libraries` has the rest of what scripts can call.

mod api;
mod cache;
mod compiler;
mod engine;
mod flags;
mod flush_mode;
mod from_reply;
mod functions;
mod kill_switch;
mod libraries;
mod program;
mod raise;
mod sandbox;
mod sha;
mod shared_scripts;
mod to_reply;
mod watchdog;

pub use self::api::CommandExecutor;
pub use self::engine::{Engine, Invocation};
pub use self::flags::ScriptFlags;
pub use self::kill_switch::KillSwitch;
pub use self::shared_scripts::SharedScripts;
