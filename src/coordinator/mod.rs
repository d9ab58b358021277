//! `ruvio coordinator` is a program of which three or five run together. They agree, through Raft,
//! on the primary of each group, and replace a primary that fails. In a cluster they also agree on
//! who has which slots. `docs/GUARANTEES.md` argues why no acknowledged write is lost.
//!
//! | Part | Files |
//! |---|---|
//! | What is agreed | `group`, `cluster_state`, `decision` |
//! | Raft | `consensus` |
//! | What the tasks share | `state`, `settings`, `sentinel_view` |
//! | Every coordinator's tasks | `monitor` pings the members, and `health` exchanges opinions of the primaries |
//! | The leader's tasks | `leader`, `map_builder`, `migrations` |
//! | Rules, with no I/O | `control` decides on a group and on a migration, and `rebalance` plans migrations |
//! | Commands | `connection`, `command_table`, `sentinel`, `info`, `forwarding`, `admin_commands`, `slot_commands` |
//! | Monitoring | `metrics` |
//! | Start and stop | `program` |

mod admin_commands;
mod cluster_state;
mod command_table;
mod connection;
mod consensus;
mod control;
mod decision;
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
mod rebalance;
mod reply_fields;
mod sentinel;
mod sentinel_view;
mod settings;
mod slot_commands;
mod state;

pub use self::program::run;
#[cfg(test)]
pub use self::{
    cluster_state::{AgreedStage, ClusterState},
    control::{
        ClusterView, GroupController, GroupPolicy, GroupState, GroupStatus, GroupView,
        MigrationController, PingTag,
    },
    decision::{Decision, to_json},
    group::{Group, Groups, Member},
};
