//! What an operator can tell the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use tokio::time::{sleep, timeout};

use super::Coordinator;
use super::groups::Group;
use super::peers::Peer;
use crate::config::Endpoint;
use crate::resp::Reply;

const PATIENCE: Duration = Duration::from_secs(10);

impl Coordinator {
    pub(super) async fn administer(
        &self,
        verb: &str,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        if let ("peer", [kind, request]) = (verb, args) {
            let answer = self.answer_peer(kind, request).await;
            reply.bulk(answer.map_err(|error| error.to_string())?);
            return Ok(());
        }
        match self.leader() {
            Some(leader) if leader == self.settings.id => {}
            Some(leader) => return Err(format!("not the leader; send it to coordinator {leader}")),
            None => return Err("not the leader, and there is none just now".into()),
        }
        let id = |text: &str| text.parse().map_err(|_| "an id is a number".to_string());
        match (verb, args) {
            ("failover", [name, word]) if word.eq_ignore_ascii_case("force") => {
                reply.bulk(self.force(name).await?.to_string());
                return Ok(());
            }
            ("move", &[first, last, group, shard]) => {
                return self.order_move([first, last, group, shard], reply).await;
            }
            ("status", []) => return self.write_status(reply),
            ("rebalance", _) => return self.order_rebalance(args, reply).await,
            ("cancel", []) => self.cancel().await?,
            ("forget", [name]) => self.forget_group(name).await?,
            ("forget", [name, address]) => self.forget(name, address.parse()?).await?,
            ("add", [number, address]) => self.add(id(number)?, address.parse()?).await?,
            ("remove", [number]) => self.remove(id(number)?).await?,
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

    pub(super) fn named(&self, name: &str) -> Result<Group, String> {
        self.group(name).ok_or("there is no such group".into())
    }

    /// Promotes the best of the members that answer, however few they are.
    async fn force(&self, name: &str) -> Result<Endpoint, String> {
        let group = self.named(name)?;
        if !group.is_failing_over {
            return Err("the primary is not down".into());
        }
        let poll = self.poll(&mut BTreeMap::new()).await;
        self.with_view(name, &group, |view| view.is_forced = true);
        let refusal = match self
            .replace_primary(name, group.clone(), &poll, true)
            .await?
        {
            Ok(primary) => return Ok(primary),
            Err("lease_running") => "the old primary's lease is still running",
            Err("no_candidate") => "no member can be promoted",
            // The candidate is catching up with another member, and the leader's own loop ends it.
            Err(_) => {
                for _ in 0..100 {
                    sleep(PATIENCE / 100).await;
                    if let Some(now) = self.group(name).filter(|it| it.epoch > group.epoch) {
                        return now.primary().cloned().ok_or("it has no primary".into());
                    }
                }
                "the candidate is still catching up. Try again"
            }
        };
        self.with_view(name, &group, |view| view.is_forced = false);
        Err(refusal.into())
    }

    async fn forget(&self, name: &str, address: Endpoint) -> Result<(), String> {
        let mut group = self.named(name)?;
        if group.primary() == Some(&address) {
            return Err("it is the primary".into());
        }
        if self
            .reports(name, &group)
            .iter()
            .any(|(whose, _)| *whose == address)
        {
            return Err("it still answers, and could confirm writes. Stop it first".into());
        }
        let position = group.members.iter().position(|it| it.address == address);
        group.members.remove(position.ok_or("it is not a member")?);
        group.forgotten.insert(address);
        self.decide(name, group).await
    }

    async fn add(&self, id: u64, address: Endpoint) -> Result<(), String> {
        if self.voters().contains_key(&id) {
            return Err(format!("there is a coordinator {id} already"));
        }
        let node = BasicNode::new(&address);
        let mut peer = Peer::new(id, &node.addr, self.settings.to_peers());
        let answer = peer
            .ask::<serde_json::Value>("opinions", &(), PATIENCE)
            .await;
        answer.map_err(|error| format!("cannot reach {address}: {error}"))?;
        await_raft(self.raft.add_learner(id, node, true)).await?;
        let change = ChangeMembers::AddVoterIds(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }

    async fn remove(&self, id: u64) -> Result<(), String> {
        if !self.voters().contains_key(&id) {
            return Err(format!("there is no coordinator {id}"));
        }
        let change = ChangeMembers::RemoveVoters(BTreeSet::from([id]));
        await_raft(self.raft.change_membership(change, false)).await
    }
}

async fn await_raft<T>(
    change: impl Future<Output = Result<T, impl ToString>>,
) -> Result<(), String> {
    match timeout(PATIENCE, change).await {
        Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err("too few coordinators answer. It may still take effect".into()),
    }
}
