//! The supervisor tells every shard of a server the same role state.

use std::sync::Arc;

use super::assignment::Assignment;
use super::in_sync::MemberId;
use super::role::Role;
use crate::config::Endpoint;

/// The role state is what every shard of a server is told about the server's role.
#[derive(Clone, Default, PartialEq)]
pub struct RoleState {
    pub role: Role,
    /// Whether coordinators decide the server's role. Such a server starts fenced.
    pub is_managed: bool,
    /// The last assignment that this process has carried out.
    pub assignment: Option<Arc<Assignment>>,
    /// Whether the server is giving up or taking over the role of the primary, and holds its clients'
    /// commands until it can run them or tell them where to go.
    pub holds_commands: bool,
    /// Since when the data has been incomplete or being replaced, on the monotonic clock.
    pub loading_since_ms: Option<u64>,
    pub is_link_up: bool,
    /// Why the server does not follow its primary, or could not carry out its assignment.
    pub last_error: Option<String>,
    /// Where the primary serves clients, if that differs from the address that replicas follow.
    pub client_address: Option<Endpoint>,
}

impl RoleState {
    /// Returns the address at which the primary's shard 0 serves clients, if this is a replica.
    pub fn primary(&self) -> Option<&Endpoint> {
        match &self.role {
            Role::Replica(followed) => self.client_address.as_ref().or(followed.as_ref()),
            _ => None,
        }
    }

    /// Returns the epoch of the last assignment that this process has carried out, or 0.
    pub fn epoch(&self) -> u64 {
        self.assignment.as_ref().map_or(0, |last| last.epoch)
    }

    pub fn member(&self) -> Option<MemberId> {
        self.assignment.as_ref().map(|last| last.member)
    }

    /// Returns whether carrying out `assignment` would change nothing.
    pub fn fulfils(&self, assignment: &Assignment) -> bool {
        self.epoch() == assignment.epoch
            && self.member() == Some(assignment.member)
            && self.role == assignment.role
    }
}
