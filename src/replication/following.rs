//! One attempt at following a primary: the greetings, what they call for, then the logs.

use std::convert::Infallible;
use std::io::{Error, Result};
use std::sync::atomic::Ordering::Acquire;
use std::task::Poll;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Supervisor;
use super::receiver::receive;
use crate::cluster::{RoleChange, RoleChangeOutcome};
use crate::config::{Config, Endpoint};
use crate::log::{Lineage, LogPoint};
use crate::net::link::{OutboundLink as Link, unexpected_message};
use crate::net::tls::Tls;
use crate::replication::wire::{Handshake, ToPrimary, ToReplica};
use crate::replication::{FollowPlan, FullResync, LocalLog, YieldPolicy};
use crate::runtime::ShardHandle;

pub enum Interruption {
    Order(RoleChange, RoleChangeOutcome),
    Failure(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

/// How to reach a primary, and what to tell it.
#[derive(Clone)]
struct Route {
    primary: Endpoint,
    own_address: Endpoint,
    config: Config,
    tls: Tls,
}

impl Supervisor {
    pub(super) async fn follow(
        &mut self,
        primary: &Endpoint,
    ) -> std::result::Result<Infallible, Interruption> {
        loop {
            let route = Route {
                primary: primary.clone(),
                own_address: self.shards.first.shard.borrow().own_address(),
                config: self.shards.config(),
                tls: self.shards.first.tls.clone(),
            };
            let marks = self.shards.settle().await?;
            let (mut links, greetings) = self.unless_ordered(route.greet_all()).await?;
            let (lineage, manifest) = (&greetings[0].lineage, &self.shards.dir.manifest());
            let tolerance = match &self.file.assigned {
                Some(assigned) => YieldPolicy::Assigned(assigned),
                None if self.yields => YieldPolicy::Any,
                None => YieldPolicy::Successors,
            };
            let local = LocalLog {
                manifest,
                marks: &marks,
            };
            let sets_aside = match local.plan(&greetings, tolerance) {
                FollowPlan::Refuse(reason) => return Err(Error::other(reason).into()),
                FollowPlan::Outrank => {
                    let outranked = ToPrimary::Outranked(manifest.generation());
                    links[0].send(&outranked).await?;
                    let reason =
                        "it is of an older generation, and has been told to take no writes";
                    return Err(Error::other(reason).into());
                }
                FollowPlan::Copy { sets_aside } => sets_aside,
                plan @ FollowPlan::Rewind(_) => {
                    self.align(plan, lineage).await?;
                    continue;
                }
                // Its own list of generations changes only once the checksums have agreed.
                plan => match self.unless_ordered(route.ask(&mut links, &marks)).await? {
                    true => {
                        self.align(plan, lineage).await?;
                        return self.take_logs(links, &greetings).await;
                    }
                    false if self.yields => true,
                    false => {
                        let reason = "its records differ from this server's, as after a copy by \
                                      hand. REPLICAOF ... YIELD sets this server's aside";
                        return Err(Error::other(reason).into());
                    }
                },
            };
            drop(links);
            (self.copy(&route, &greetings, local.is_empty(), sets_aside)).await?;
        }
    }

    /// Data is replaced only by data that is no older. An empty server takes what is at hand.
    async fn copy(
        &mut self,
        route: &Route,
        greetings: &[Handshake],
        is_empty: bool,
        sets_aside: bool,
    ) -> std::result::Result<(), Interruption> {
        tracing::info!("taking a full copy from {}", route.primary);
        let ends = Vec::from_iter(greetings.iter().map(|greeting| greeting.synced));
        let marks = self.shards.settle().await?;
        let mut copy = FullResync::new(self.shards.dir.clone(), greetings[0].lineage.clone());
        self.begin_loading().await;
        for (shard, (end, point)) in ends.iter().zip(marks).enumerate() {
            if !is_empty && !sets_aside && point.sequence >= *end {
                copy.keep_shard();
                continue;
            }
            let at_least = if is_empty { 0 } else { *end };
            let download = route.download(shard, &greetings[0].lineage, at_least, copy);
            copy = self.unless_ordered(download).await?;
        }
        if is_empty {
            self.save(|file| file.complete_at = ends).await?;
        }
        let install = move |_: &_, now_ms| copy.install(sets_aside, now_ms);
        self.shards.reopen(install).await?;
        self.yields = false;
        self.publish().await;
        Ok(())
    }

    async fn take_logs(
        &mut self,
        links: Vec<Link>,
        greetings: &[Handshake],
    ) -> std::result::Result<Infallible, Interruption> {
        let mut receivers = Vec::new();
        for (shard, link) in links.into_iter().enumerate() {
            let work = async move |handle: &ShardHandle| receive(handle, link).await;
            receivers.push(Box::pin(self.shards.start_on(shard, work)));
        }
        let mut any_failure = std::future::poll_fn(|context| {
            let mut polls = receivers.iter_mut().map(|it| it.as_mut().poll(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending).map(Err)
        });
        self.yields = false;
        self.standing.client_address = greetings[0].client_address.clone();

        // A later primary may have fewer records than the one that the copy came from.
        let goal = |(end, greeting): (&u64, &Handshake)| match greeting.is_primary {
            true => greeting.synced.min(*end),
            false => *end,
        };
        let vouches = self.file.assigned.is_some() && greetings[0].is_primary;
        let goals = match vouches && !self.file.is_in_sync {
            true => Vec::from_iter(greetings.iter().map(|greeting| greeting.synced)),
            false => Vec::from_iter(self.file.complete_at.iter().zip(greetings).map(goal)),
        };
        let commons = self.shards.commons();
        let synced = || {
            commons
                .seats
                .iter()
                .map(|seat| seat.synced_sequence.load(Acquire))
        };
        while synced().zip(&goals).any(|(synced, goal)| synced < *goal) {
            self.unless_ordered(async {
                tokio::select! {
                    failure = &mut any_failure => failure.map(|never: Infallible| match never {}),
                    () = sleep(Duration::from_millis(5)) => Ok(()),
                }
            })
            .await?;
        }
        self.save(|file| {
            file.complete_at.clear();
            file.is_in_sync |= vouches;
        })
        .await?;
        (self.standing.is_link_up, self.standing.last_error) = (true, None);
        self.publish().await;
        tracing::info!("the link to the primary is up");
        self.unless_ordered::<Infallible>(any_failure).await
    }
}

impl Route {
    async fn greet(&self, shard: usize) -> Result<(Link, Handshake)> {
        let config = &self.config;
        let (name, shards) = (
            format!("replica-{}", self.own_address),
            config.shards.to_string(),
        );
        let (address, tls) = (self.primary.for_shard(shard), self.tls.clone());
        let mut link = Link::open(&address, name, config, tls, ["FOLLOW", &shards]).await?;
        let ToReplica::Handshake(greeting) = link.next().await?.decode()? else {
            return Err(unexpected_message());
        };
        let (shards, databases) = (greeting.lineage.shard_count(), greeting.databases);
        let misfit = if shards != Some(config.shards) {
            let shards = shards.unwrap_or(0);
            format!("it has {shards} shards, and this server {}", config.shards)
        } else if greeting.shard != shard {
            format!(
                "the port for shard {shard} is that of its shard {}",
                greeting.shard
            )
        } else if databases > config.databases {
            format!("it has {databases} databases. Start with --databases {databases}")
        } else {
            return Ok((link, greeting));
        };
        Err(Error::other(misfit))
    }

    async fn greet_all(&self) -> Result<(Vec<Link>, Vec<Handshake>)> {
        let (mut links, mut greetings) = (Vec::new(), Vec::<Handshake>::new());
        for shard in 0..self.config.shards {
            let (link, greeting) = self.greet(shard).await?;
            check_lineage(&greeting, &greetings.first().unwrap_or(&greeting).lineage)?;
            links.push(link);
            greetings.push(greeting);
        }
        Ok((links, greetings))
    }

    /// Asks for the logs after `marks`, and says whether they pass through those.
    async fn ask(&self, links: &mut [Link], marks: &[LogPoint]) -> Result<bool> {
        for (shard, (link, &after)) in links.iter_mut().zip(marks).enumerate() {
            let address = self.own_address.for_shard(shard);
            link.send(&ToPrimary::Log { after, address }).await?;
            match link.next().await?.decode()? {
                ToReplica::Accepted => {}
                ToReplica::Diverged => return Ok(false),
                ToReplica::Refused(reason) => return Err(Error::other(reason)),
                _ => return Err(unexpected_message()),
            }
        }
        Ok(true)
    }

    async fn download(
        &self,
        shard: usize,
        lineage: &Lineage,
        at_least: u64,
        mut copy: FullResync,
    ) -> Result<FullResync> {
        let (mut link, greeting) = self.greet(shard).await?;
        check_lineage(&greeting, lineage)?;
        let address = self.own_address.for_shard(shard);
        link.send(&ToPrimary::Snapshot { at_least, address })
            .await?;
        loop {
            let body = link.next().await?;
            let store = move || {
                let (stored, has_ended) = match body.decode()? {
                    ToReplica::SnapshotPiece([]) => (Ok(()), false),
                    ToReplica::SnapshotPiece(piece) => (copy.add(piece), false),
                    ToReplica::SnapshotEnd => (copy.end_snapshot(), true),
                    ToReplica::Refused(reason) => return Err(Error::other(reason)),
                    _ => return Err(unexpected_message()),
                };
                stored.map(|()| (copy, has_ended)).map_err(Error::other)
            };
            match spawn_blocking(store).await?? {
                (finished, true) => return Ok(finished),
                (unfinished, false) => copy = unfinished,
            }
        }
    }
}

fn check_lineage(greeting: &Handshake, expected: &Lineage) -> Result<()> {
    match greeting.lineage == *expected {
        true => Ok(()),
        false => Err(Error::other("its history has just changed")),
    }
}
