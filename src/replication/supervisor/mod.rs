//! The supervisor is the one task that changes a server's role, and keeps a replica following its
//! primary.
//!
//! Its procedures take many steps each, so they are written as `async` functions, which the compiler
//! turns into state machines. They need no runtime: all that they wait for comes from an `Environment`.

mod all_shards;
mod assignment;
mod follow;
mod role_change;
mod run;
mod state;

pub use self::state::Supervisor;
