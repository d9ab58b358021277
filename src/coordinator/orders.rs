//! What an operator can tell the leader about a cluster's slots.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Coordinator;
use super::cluster::{Cluster, Rebalance, Stage};
use super::moves::announce;
use super::plan::rebalance;
use crate::resp::Reply;

impl Coordinator {
    pub(super) fn require_cluster(&self) -> Result<Cluster, String> {
        match (self.cluster(), self.settings.is_cluster()) {
            (Some(cluster), _) => Ok(Cluster::clone(&cluster)),
            (None, true) => {
                Err("there is no map until every member of every group has answered".into())
            }
            (None, false) => {
                Err("the groups have no shards and slots, so they are no cluster".into())
            }
        }
    }

    /// Starts again if the leader's own work has changed the cluster meanwhile.
    async fn amend<T>(
        &self,
        edit: impl Fn(&mut Cluster) -> Result<T, String>,
    ) -> Result<T, String> {
        loop {
            let old = self.require_cluster()?;
            let mut cluster = old.clone();
            let outcome = edit(&mut cluster)?;
            if cluster == old {
                return Ok(outcome);
            }
            match self.decide_on_cluster(cluster.clone()).await {
                Ok(()) => announce(&old, &cluster),
                Err(reason) if reason == super::OVERTAKEN => continue,
                Err(reason) => return Err(reason),
            }
            return Ok(outcome);
        }
    }

    pub(super) async fn order_move(
        &self,
        [first, last, group, shard]: [&str; 4],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let slots = (format!("{first}-{last}").parse())
            .map_err(|()| "the first and the last slot must be in order, and from 0 to 16383")?;
        let shard = shard.parse().map_err(|_| "a shard is a number")?;
        let route = |cluster: &Cluster| {
            cluster.check_idle()?;
            self.route(cluster, slots, group, shard)
        };
        // The reports are up to a ping old, and a replica may have just come.
        let (start, first) = (Instant::now(), route(&self.require_cluster()?)?);
        let ping = Duration::from_millis(self.settings.ping_interval_ms);
        while self.check_ends(&first).is_err() && start.elapsed() < self.down_after() {
            sleep(ping / 10).await;
        }
        let begin = |cluster: &mut Cluster| {
            let route = route(cluster)?;
            Ok(cluster.begin(self.check_ends(&route)?, route))
        };
        reply.integer(self.amend(begin).await? as i64);
        Ok(())
    }

    pub(super) async fn cancel(&self) -> Result<(), String> {
        let cancel = |cluster: &mut Cluster| {
            cluster.cancel("an operator has cancelled it".into());
            Ok(())
        };
        self.amend(cancel).await
    }

    pub(super) async fn order_rebalance(
        &self,
        args: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let is_dry_run = args
            .first()
            .is_some_and(|it| it.eq_ignore_ascii_case("dryrun"));
        let emptied = match &args[is_dry_run.into()..] {
            [] => &[][..],
            [word, names @ ..] if word.eq_ignore_ascii_case("without") && !names.is_empty() => {
                names
            }
            _ => return Err("REBALANCE takes [DRYRUN] [WITHOUT group ...]".into()),
        };
        let plan = |cluster: &mut Cluster| {
            let map = &cluster.map;
            if emptied.iter().any(|name| map.group(name).is_none()) {
                return Err("there is no such group".into());
            } else if map.groups.iter().all(|it| emptied.contains(&&*it.name)) {
                return Err("no group would be left to have the slots".into());
            }
            let steps = rebalance(map, emptied);
            if !is_dry_run {
                cluster.check_idle()?;
                cluster.rebalance = match steps.is_empty() {
                    true => Rebalance::Done,
                    false => Rebalance::Running(steps.clone().into()),
                };
            }
            Ok(steps)
        };
        let steps = self.amend(plan).await?;
        reply.array(steps.len());
        for step in steps {
            reply.array(5);
            reply.integer(step.slots.first.into());
            reply.integer(step.slots.last.into());
            reply.bulk(step.from);
            reply.bulk(step.to);
            reply.count(step.shard);
        }
        Ok(())
    }

    pub(super) fn write_status(&self, reply: &mut Reply) -> Result<(), String> {
        let Cluster {
            latest, rebalance, ..
        } = self.require_cluster()?;
        let mut pairs = vec![("state", "none".into())];
        if let Some(latest) = latest {
            let (state, error) = match latest.stage {
                Stage::Copying | Stage::Committed => ("running", None),
                Stage::Done => ("done", None),
                Stage::Cancelled(reason) => ("cancelled", Some(("error", reason))),
            };
            let route = latest.route;
            pairs = vec![
                ("state", state.into()),
                ("id", latest.id.to_string()),
                ("first", route.slots.first.to_string()),
                ("last", route.slots.last.to_string()),
                ("from", route.source.group),
                ("to", route.target.group),
                ("shard", route.target.shard.to_string()),
            ];
            pairs.extend(error);
        }
        let state = match rebalance {
            Rebalance::None => "none",
            Rebalance::Running(_) => "running",
            Rebalance::Done => "done",
            Rebalance::Stopped(_) => "stopped",
        };
        pairs.push(("rebalance", state.into()));
        if let Rebalance::Stopped(reason) = rebalance {
            pairs.push(("rebalance_error", reason));
        }
        super::sentinel::write_pairs(&pairs, reply);
        Ok(())
    }

    /// Its members are then no longer asked or told anything.
    pub(super) async fn forget_group(&self, name: &str) -> Result<(), String> {
        let (cluster, mut group) = (self.require_cluster()?, self.named(name)?);
        cluster.check_idle()?;
        if let Some(count @ 1..) = cluster.map.group(name).map(|it| it.slot_count()) {
            return Err(format!("it has {count} slots. See REBALANCE WITHOUT"));
        }
        (group.forgotten).extend(group.members.drain(..).map(|member| member.address));
        (group.reign, group.is_failing_over) = (None, false);
        self.decide(name, group).await
    }
}
