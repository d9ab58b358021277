//! `ruvio coordinator` is a program of which three or five run together. They agree, through Raft,
//! on the primary of each group, and replace a primary that fails. In a cluster they also agree on
//! who has which slots. `docs/COORDINATOR.md` argues why no confirmed write is lost.
//!
//! | Part | Files |
//! |---|---|
//! | What is agreed | `group`, `cluster_state`, `decision` |
//! | Raft | `consensus` |
//! | What the tasks share | `state`, `settings` |
//! | Every coordinator's tasks | `monitor` pings the members, and `health` judges the primaries |
//! | The leader's tasks | `leader`, `failover`, `map_builder`, `migrations` |
//! | Pure rules | `promotion`, `rebalance` |
//! | Commands | `connection`, `command_table`, `sentinel`, `info`, `forwarding`, `admin_commands`, `slot_commands` |
//! | Monitoring | `metrics` |
//! | Start and stop | `program` |

mod admin_commands;
mod cluster_state;
mod command_table;
mod connection;
mod consensus;
mod decision;
mod failover;
mod forwarding;
mod group;
mod health;
mod info;
mod leader;
mod map_builder;
mod metrics;
mod migrations;
mod monitor;
mod program;
mod promotion;
mod rebalance;
mod sentinel;
mod settings;
mod slot_commands;
mod state;

pub use self::program::run;
