//! This module dispatches the command `COORDINATOR`. It answers other coordinators, and has the
//! operators' subcommands that force a failover and change the members or the coordinators.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use serde_json::{Value, from_value};
use tokio::time::{sleep, timeout};

use super::decision::to_json;
use super::failover::FailoverProgress;
use super::health::PeerClients;
use super::raft_network::{PeerClient, request_kind};
use super::state::{Coordinator, FailoverWait};
use crate::config::Endpoint;
use crate::resp::Reply;

/// An operator's command waits this long for other coordinators, or for a candidate to catch up.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A forced failover checks this many times within the timeout whether the candidate caught up.
const CATCH_UP_CHECKS: u32 = 100;

impl Coordinator {
    /// Runs `COORDINATOR <subcommand> <args>`. The subcommand is in lower case.
    pub async fn coordinator_command(
        &self,
        subcommand: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        if let ("peer", [kind, request]) = (subcommand, args) {
            let answer = self.answer_peer(kind, request).await;
            reply.bulk(answer.map_err(|error| error.to_string())?);
            return Ok(());
        }
        match self.leader() {
            Some(leader) if leader == self.settings.id => {}
            Some(leader) => return Err(format!("not the leader; send it to coordinator {leader}")),
            None => return Err("not the leader, and there is none just now".into()),
        }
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
            ("add", [id, address]) => self.add_voter(parse_id(id)?, address.parse()?).await?,
            ("remove", [id]) => self.remove_voter(parse_id(id)?).await?,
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

    /// Returns the JSON answer to another coordinator's `COORDINATOR PEER <kind> <request>`.
    async fn answer_peer(&self, kind: &str, request: &str) -> io::Result<String> {
        let (addressee, request): (u64, Value) = serde_json::from_str(request)?;
        // A coordinator that answered in another's place could vote twice.
        if addressee != self.settings.id {
            let id = self.settings.id;
            return Err(io::Error::other(format!(
                "this is coordinator {id}, not {addressee}"
            )));
        }
        let raft = &self.raft;
        Ok(match kind {
            request_kind::APPEND => to_json(&raft.append_entries(from_value(request)?).await),
            request_kind::SNAPSHOT => to_json(&raft.install_snapshot(from_value(request)?).await),
            request_kind::VOTE => to_json(&raft.vote(from_value(request)?).await),
            request_kind::OPINIONS => to_json(&self.opinions()),
            _ => return Err(io::Error::other("unknown kind of peer request")),
        })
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

    /// Runs `COORDINATOR ADD id host:port`.
    async fn add_voter(&self, id: u64, address: Endpoint) -> Result<(), String> {
        if self.voters().contains_key(&id) {
            return Err(format!("there is a coordinator {id} already"));
        }
        let node = BasicNode::new(&address);
        let mut peer = PeerClient::new(id, &node.addr, self.settings.peer_dial_options());
        peer.call::<Value>(request_kind::OPINIONS, &(), COMMAND_TIMEOUT)
            .await
            .map_err(|error| format!("cannot reach {address}: {error}"))?;
        await_raft(self.raft.add_learner(id, node, true)).await?;
        let change = ChangeMembers::AddVoterIds(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }

    /// Runs `COORDINATOR REMOVE id`.
    async fn remove_voter(&self, id: u64) -> Result<(), String> {
        if !self.voters().contains_key(&id) {
            return Err(format!("there is no coordinator {id}"));
        }
        let change = ChangeMembers::RemoveVoters(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }
}

/// Waits for a change of Raft's membership, up to the timeout.
async fn await_raft<T>(
    change: impl Future<Output = Result<T, impl ToString>>,
) -> Result<(), String> {
    match timeout(COMMAND_TIMEOUT, change).await {
        Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err("too few coordinators answer. It may still take effect".into()),
    }
}
