//! The supervisor's main loop follows the primary, retries with exponential backoff, and applies
//! role changes.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::state::{FollowInterrupt, Supervisor};
use crate::cluster::{Role, RoleChange};

const RETRY_DELAY_MIN: Duration = Duration::from_millis(50);

const RETRY_DELAY_MAX: Duration = Duration::from_secs(2);

impl Supervisor {
    /// Follows the primary, if there is one, and applies role changes as they arrive.
    pub async fn run(mut self) {
        let mut retry_delay = RETRY_DELAY_MIN;
        loop {
            self.reload_if_in_doubt().await;
            let start = Instant::now();
            let Err(interruption) = match self.role_state.role.clone() {
                Role::Replica(Some(primary)) => self.follow(&primary).await,
                _ => self.unless_interrupted(std::future::pending()).await,
            };
            let (change, outcome_cell) = match interruption {
                FollowInterrupt::RoleChange(change, outcome_cell) => (change, outcome_cell),
                FollowInterrupt::Failure(error) => {
                    if self.role_state.is_link_up && start.elapsed() > RETRY_DELAY_MAX {
                        retry_delay = RETRY_DELAY_MIN;
                    }
                    self.note_error(&error).await;
                    let paused = self
                        .unless_interrupted(async {
                            sleep(retry_delay).await;
                            Ok(())
                        })
                        .await;
                    retry_delay = RETRY_DELAY_MAX.min(2 * retry_delay);
                    match paused {
                        Err(FollowInterrupt::RoleChange(change, outcome_cell)) => {
                            (change, outcome_cell)
                        }
                        _ => continue,
                    }
                }
            };
            retry_delay = RETRY_DELAY_MIN;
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
        let statuses = &self.shards.server_state().shards;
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
