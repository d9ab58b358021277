//! This module dispatches the subcommands of `COORDINATOR` on the leader. It has those that
//! force a failover and change the members or the coordinators.

use std::time::Duration;

use tokio::time::sleep;

use super::failover::FailoverProgress;
use super::health::PeerClients;
use super::state::{Coordinator, FailoverWait};
use crate::config::Endpoint;
use crate::resp::Reply;

/// An operator's command waits this long for a candidate to catch up.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A forced failover checks this many times within the timeout whether the candidate caught up.
const CATCH_UP_CHECKS: u32 = 100;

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
            ("move", &[first, last, group, shard]) => {
                return self.move_command([first, last, group, shard], reply).await;
            }
            ("status", []) => return self.status_command(reply),
            ("rebalance", _) => return self.rebalance_command(args, reply).await,
            ("cancel", []) => self.cancel_command().await?,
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
                     [DRYRUN] [WITHOUT group ...], FAILOVER group FORCE, FORGET group [host:port], \
                     ADD id host:port or REMOVE id"
                        .into(),
                );
            }
        }
        reply.ok();
        Ok(())
    }

    /// Promotes the best of the members that answer, however few they are, and returns its address.
    async fn force_failover(&self, name: &str) -> Result<Endpoint, String> {
        let group = self.require_group(name)?;
        if !group.is_failing_over {
            return Err("the primary is not down".into());
        }
        let poll = self.poll_health(&mut PeerClients::new()).await;
        self.with_view(name, &group, |view| view.is_forced = true);
        let wait = match self
            .advance_failover(name, group.clone(), &poll, true)
            .await?
        {
            FailoverProgress::Promoted(primary) => return Ok(primary),
            FailoverProgress::Waiting(wait) => wait,
        };
        let refusal = match wait {
            FailoverWait::LeaseRunning => "the old primary's lease is still running",
            FailoverWait::NoCandidate => "no member can be promoted",
            // The candidate is catching up, and the leader's main loop will then promote it.
            FailoverWait::Members => {
                for _ in 0..CATCH_UP_CHECKS {
                    sleep(COMMAND_TIMEOUT / CATCH_UP_CHECKS).await;
                    if let Some(current) = self.group(name)
                        && current.epoch > group.epoch
                    {
                        return current.primary().cloned().ok_or("it has no primary".into());
                    }
                }
                "the candidate is still catching up. Try again"
            }
        };
        self.with_view(name, &group, |view| view.is_forced = false);
        Err(refusal.into())
    }

    /// Runs `COORDINATOR FORGET group host:port`.
    async fn forget_member(&self, name: &str, address: Endpoint) -> Result<(), String> {
        let mut group = self.require_group(name)?;
        if group.primary() == Some(&address) {
            return Err("it is the primary".into());
        }
        let reports = self.reports(name, &group);
        if reports.iter().any(|(answering, _)| *answering == address) {
            return Err("it still answers, and could confirm writes. Stop it first".into());
        }
        let position = group
            .members
            .iter()
            .position(|member| member.address == address);
        group.members.remove(position.ok_or("it is not a member")?);
        group.forgotten.insert(address);
        Ok(self.propose_group(name, group).await?)
    }
}
