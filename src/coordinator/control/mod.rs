//! `GroupController` makes all decisions about one group, and `MigrationController` those about a
//! cluster's migrations. Both are synchronous state machines with no sockets or clock of their
//! own: reports go in, and assignments and proposals come out.
//!
//! | File | Decides |
//! |---|---|
//! | `controller` | Nothing. It holds what this coordinator has seen |
//! | `identity` | Which disk is at each address, and whether it has gone back in time |
//! | `bootstrap` | The history of a group that the coordinators know nothing of |
//! | `primary` | Whether the primary is well, or must be deposed |
//! | `progress` | The in-sync set, leases for a primary without replicas, and the watermarks |
//! | `promotion`, `failover` | Who replaces a primary, and when |
//! | `step` | Which of those comes next |
//! | `assignment`, `status` | What members and operators are told |
//! | `cluster_view`, `migration` | In a cluster, the map's addresses and the course of each migration |

mod assignment;
mod bootstrap;
mod cluster_view;
mod controller;
mod failover;
mod identity;
mod migration;
mod primary;
mod progress;
mod promotion;
mod status;
mod step;

pub use self::cluster_view::{ClusterView, GroupView};
pub use self::controller::{GroupController, GroupPolicy, PingTag};
pub use self::migration::MigrationController;
pub use self::status::{GroupState, GroupStatus};
