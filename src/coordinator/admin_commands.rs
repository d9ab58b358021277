//! This module dispatches the subcommands of `COORDINATOR` on the leader. It runs those that
//! change a group's primary, its members or the coordinators. `slot_commands` has the others.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::group::Group;
use super::state::Coordinator;
use crate::config::Endpoint;
use crate::resp::Reply;

/// An operator's command waits this long for a failover to end.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Coordinator {
    /// Runs `COORDINATOR <subcommand> <args>` on the leader. The subcommand is in lower case.
    pub async fn leader_command(
        &self,
        subcommand: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let parse_id = |text: &str| text.parse().map_err(|_| "an id is a number".to_string());
        match (subcommand, args) {
            ("failover", [name, word]) if word.eq_ignore_ascii_case("force") => {
                reply.bulk(self.force_failover(name).await?.to_string());
                return Ok(());
            }
            ("failover", [name]) => {
                reply.bulk(self.switch_over(name, None).await?.to_string());
                return Ok(());
            }
            ("failover", [name, word, address]) if word.eq_ignore_ascii_case("to") => {
                reply.bulk(
                    self.switch_over(name, Some(address.parse()?))
                        .await?
                        .to_string(),
                );
                return Ok(());
            }
            ("reset", [name]) => {
                let reset = |group: &mut Group| {
                    group.reset();
                    Ok(())
                };
                self.edit_group(name, reset).await?;
                tracing::warn!("an operator has reset the group {name}");
            }
            ("move", &[first, last, group, shard]) => {
                return self.move_command([first, last, group, shard], reply).await;
            }
            ("status", []) => return self.status_command(reply),
            ("rebalance", _) => return self.rebalance_command(args, reply).await,
            ("cancel", []) => self.cancel_command().await?,
            ("acceptloss", [name]) => self.accept_loss_command(name).await?,
            ("forget", [name]) => self.forget_group(name).await?,
            ("forget", [name, address]) => self.forget_member(name, address.parse()?).await?,
            ("add", [id, address]) => {
                self.consensus
                    .add_voter(parse_id(id)?, address.parse()?)
                    .await?
            }
            ("remove", [id]) => self.consensus.remove_voter(parse_id(id)?).await?,
            _ => {
                return Err(
                    "COORDINATOR takes MOVE first last group shard, STATUS, CANCEL, REBALANCE \
                     [DRYRUN] [WITHOUT group ...], FAILOVER group [TO host:port | FORCE], RESET group, \
                     ACCEPTLOSS group, FORGET group [host:port], ADD id host:port or REMOVE id"
                        .into(),
                );
            }
        }
        reply.ok();
        Ok(())
    }

    /// Hands the role of the primary to `target`, or else to the best replica, and returns the new
    /// primary's address.
    async fn switch_over(&self, name: &str, target: Option<Endpoint>) -> Result<Endpoint, String> {
        let begin = |group: &mut Group| {
            let plan =
                self.with_controller(name, group, |it| it.plan_switchover(group, target.clone()))?;
            group.begin_failover(plan);
            Ok((group.epoch, group.primary().cloned()))
        };
        let (epoch, old) = self.edit_group(name, begin).await?;
        tracing::info!("an operator has begun a switchover of {name}");
        let new = self.await_primary(name, epoch).await?;
        if Some(&new) == old.as_ref() || target.is_some_and(|target| target != new) {
            return Err(format!(
                "the chosen member could not take over, and {new} is the primary"
            ));
        }
        Ok(new)
    }

    /// Promotes the best of the members that answer, however few they are, and returns its address.
    async fn force_failover(&self, name: &str) -> Result<Endpoint, String> {
        let group = self.require_group(name)?;
        self.with_controller(name, &group, |controller| controller.force_failover(&group))?;
        let promoted = self.await_primary(name, group.epoch).await;
        // The operator has accepted a loss now, and not at some later time.
        self.with_controller(name, &group, |controller| controller.stop_forcing());
        promoted
    }

    /// Waits until the failover of `epoch` has ended and its primary has taken over.
    async fn await_primary(&self, name: &str, epoch: u64) -> Result<Endpoint, String> {
        let wait = async {
            loop {
                let group = self.require_group(name)?;
                let has_primary = self.group_status(name, &group).state.has_primary();
                if let Some(primary) = group
                    .primary()
                    .filter(|_| group.epoch > epoch && has_primary)
                {
                    return Ok(primary.clone());
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(FAILOVER_TIMEOUT, wait).await.unwrap_or_else(|_| {
            let reason = self.group_status(name, &self.require_group(name)?).reason;
            Err(format!(
                "the failover has not ended yet: {}",
                reason.unwrap_or_default()
            ))
        })
    }

    /// Runs `COORDINATOR FORGET group host:port`.
    async fn forget_member(&self, name: &str, address: Endpoint) -> Result<(), String> {
        let forget = |group: &mut Group| {
            if group.primary() == Some(&address) {
                return Err("it is the primary".into());
            }
            let reports = self.reports(name, group);
            if reports.iter().any(|(answering, _)| *answering == address) {
                return Err("it still answers. Stop it first".into());
            }
            let position = group.addresses().position(|member| *member == address);
            group.members.remove(position.ok_or("it is not a member")?);
            group.forgotten.insert(address.clone());
            group.drop_unused_identities();
            Ok(())
        };
        self.edit_group(name, forget).await
    }
}
