//! The supervisor's main loop follows the primary, retries with exponential backoff, and applies
//! role changes.

use std::sync::atomic::Ordering::Acquire;

use super::state::{FollowInterrupt, Supervisor};
use crate::cluster::{Role, RoleChange};
use crate::replication::environment::Environment;

/// The first and the longest delay between two attempts to follow a primary.
const RETRY_DELAYS_MS: (u64, u64) = (50, 2000);
/// Writes wait for the replicas of a managed group, so those try again sooner.
const MANAGED_RETRY_DELAYS_MS: (u64, u64) = (4, 250);

impl<E: Environment> Supervisor<E> {
    /// Follows the primary, if there is one, and applies role changes as they arrive.
    pub async fn run(mut self) {
        let mut retry_delay_ms = 0;
        loop {
            self.reload_if_in_doubt().await;
            let start_ms = self.shards.elapsed_ms();
            let Err(interruption) = match self.role_state.role.clone() {
                Role::Replica(Some(primary)) => self.follow(&primary).await,
                _ => self.unless_interrupted(std::future::pending()).await,
            };
            let (change, outcome_cell) = match interruption {
                FollowInterrupt::RoleChange(change, outcome_cell) => (change, outcome_cell),
                FollowInterrupt::Damage => {
                    self.role_state.is_link_up = false;
                    self.publish().await;
                    continue;
                }
                FollowInterrupt::Failure(error) => {
                    let (first_ms, longest_ms) = if self.role_state.is_managed {
                        MANAGED_RETRY_DELAYS_MS
                    } else {
                        RETRY_DELAYS_MS
                    };
                    if self.role_state.is_link_up
                        && self.shards.elapsed_ms() - start_ms > longest_ms
                    {
                        retry_delay_ms = 0;
                    }
                    retry_delay_ms = (2 * retry_delay_ms).clamp(first_ms, longest_ms);
                    self.note_error(&error).await;
                    let pause = async {
                        self.shards.environment.sleep_ms(retry_delay_ms).await;
                        Ok(())
                    };
                    match self.unless_interrupted(pause).await {
                        Err(FollowInterrupt::RoleChange(change, outcome_cell)) => {
                            (change, outcome_cell)
                        }
                        _ => continue,
                    }
                }
            };
            retry_delay_ms = 0;
            let is_assignment = matches!(change, RoleChange::Assign(_));
            let outcome = self.change_role(change).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| is_assignment) {
                self.note_error(error).await;
            }
            // Whoever is told `OK` must find every shard in its new role.
            self.publish().await;
            self.answer(&outcome_cell, outcome).await;
        }
    }

    /// Reloads the data if a replicated record could not be applied. Such a record never reaches
    /// the log, so the log holds the last good state.
    async fn reload_if_in_doubt(&mut self) {
        let statuses = &self.shards.server.shards;
        if statuses
            .iter()
            .any(|status| status.needs_reload.load(Acquire))
        {
            self.begin_loading().await;
            if let Err(error) = self.shards.reopen(|_, _| Ok(())).await {
                self.note_error(&error).await;
            }
            self.publish().await;
        }
    }
}
