//! Requests to change the server's role wait in a queue, from which the supervisor takes them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Context, Poll, Waker};

use super::assignment::Assignment;
use crate::config::Endpoint;

const QUEUED_CHANGES_MAX: usize = 64;

/// A role change is a request to alter the server's role. It comes from an operator, a coordinator
/// or a replica.
#[derive(Debug, PartialEq)]
pub enum RoleChange {
    /// Become a replica of `primary`. `yields` is the `YIELD` option of `REPLICAOF`.
    Follow { primary: Endpoint, yields: bool },
    /// Become a primary.
    Promote { is_forced: bool },
    /// Take the role that the coordinators have assigned.
    Assign(Arc<Assignment>),
    /// Turn replication on, because a replica has connected.
    ServeReplicas,
    /// Stop taking writes, because a replica that knows this newer generation has connected.
    StepDown(u64),
}

/// This cell is set once a [`RoleChange`] has been carried out or refused.
pub type RoleChangeOutcome = Arc<OnceLock<Result<(), String>>>;

/// The queue of role changes. Any thread may add to it.
#[derive(Default)]
pub struct RoleChangeQueue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    changes: VecDeque<(RoleChange, RoleChangeOutcome)>,
    supervisor: Option<Waker>,
}

impl RoleChangeQueue {
    fn lock(&self) -> MutexGuard<'_, Queued> {
        self.0.lock().expect("no holder panics")
    }

    /// Queues a change, and returns the cell for its outcome. Returns `None` if too many changes are
    /// waiting. An assignment replaces any that is still waiting.
    pub fn push(&self, change: RoleChange) -> Option<RoleChangeOutcome> {
        let mut queued = self.lock();
        if let RoleChange::Assign(_) = change {
            queued
                .changes
                .retain(|(earlier, _)| !matches!(earlier, RoleChange::Assign(_)));
        } else if queued.changes.len() >= QUEUED_CHANGES_MAX {
            return None;
        }
        let outcome = RoleChangeOutcome::default();
        queued.changes.push_back((change, outcome.clone()));
        if let Some(supervisor) = queued.supervisor.take() {
            supervisor.wake();
        }
        Some(outcome)
    }

    pub fn poll_pop(&self, context: &mut Context) -> Poll<(RoleChange, RoleChangeOutcome)> {
        let mut queued = self.lock();
        queued.supervisor = Some(context.waker().clone());
        queued
            .changes
            .pop_front()
            .map_or(Poll::Pending, Poll::Ready)
    }
}
