//! The router sends commands to their ports, and resends only what a server has refused.
//!
//! The cluster client of redis-rs is not used: it resends the commands of a connection that drops,
//! and cannot open a connection with `CLIENT DURABILITY`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value, pipe};

use crate::error::outcome_unknown;
use crate::keys::Words;
use crate::links::Link;
use crate::settings::{Address, ReadPolicy};
use crate::spanning::{Part, check_shareable, only_slot, split_by_port};
use crate::topology::Topology;

const REDIRECTS: u32 = 3;
const TRIES_AGAIN: u32 = 7;
const FIRST_WAIT: Duration = Duration::from_millis(5);

/// The commands, pipelines and scripts of redis-rs run on this type. Clones share their sockets, so
/// anything that blocks or has state belongs on [`Client::dedicated`](crate::Client::dedicated).
#[derive(Clone)]
pub struct Connection(pub(crate) Arc<Topology>);

#[derive(Clone, Copy, PartialEq)]
enum Refusal {
    Moved,
    TryAgain,
    ReadOnly,
}

/// How often one call has been refused in each way.
#[derive(Default)]
struct Retries([u32; 3]);

impl Retries {
    fn allowed(&self, reply: &Value, topology: &Topology) -> Option<Refusal> {
        let Value::ServerError(error) = reply else {
            return None;
        };
        let (refusal, most) = match error.code() {
            "MOVED" if topology.is_sharded => (Refusal::Moved, REDIRECTS),
            "TRYAGAIN" => (Refusal::TryAgain, TRIES_AGAIN),
            "READONLY" if topology.discovery.follows_primary() => (Refusal::ReadOnly, 1),
            _ => return None,
        };
        (self.0[refusal as usize] < most).then_some(refusal)
    }

    async fn prepare(&mut self, refusals: &[Refusal], topology: &Topology) {
        for refusal in [Refusal::Moved, Refusal::TryAgain, Refusal::ReadOnly] {
            if !refusals.contains(&refusal) {
                continue;
            }
            let count = &mut self.0[refusal as usize];
            match refusal {
                // If this fails, the redirect still names the port.
                Refusal::Moved => drop(topology.refresh().await),
                Refusal::TryAgain => tokio::time::sleep(FIRST_WAIT * (1 << *count)).await,
                Refusal::ReadOnly => {}
            }
            *count += 1;
        }
    }
}

fn redirect(reply: &Value) -> Option<Address> {
    match reply {
        Value::ServerError(error) if error.code() == "MOVED" => {
            Address::announced(error.details()?.split_once(' ')?.1)
        }
        _ => None,
    }
}

impl Connection {
    pub(crate) async fn one(&self, command: &Cmd) -> RedisResult<Value> {
        let topology = &self.0;
        if topology.settings().read != ReadPolicy::Primary {
            let words = Words::of(command);
            let slot = only_slot(&topology.commands.slots(&words));
            if topology.commands.is_read(&words)
                && (slot.is_ok() || !topology.is_sharded)
                && let Some(reply) = topology
                    .read_from_replica(command, slot.unwrap_or(None))
                    .await?
            {
                return Ok(reply);
            }
        }
        Ok(self.many(&[command]).await?.remove(0))
    }

    pub(crate) async fn many(&self, commands: &[&Cmd]) -> RedisResult<Vec<Value>> {
        let mut parts = Vec::new();
        let mut joins = Vec::new();
        for command in commands {
            let (more, join) = split_by_port(&self.0, command, commands.len() == 1).await?;
            joins.push((more.len(), join));
            parts.extend(more);
        }
        let mut replies = self.send_parts(parts).await?.into_iter();
        let joined = joins
            .into_iter()
            .map(|(count, join)| join.apply(replies.by_ref().take(count).collect()));
        joined.collect()
    }

    async fn send_parts(&self, mut parts: Vec<Part>) -> RedisResult<Vec<Value>> {
        let mut replies = vec![Value::Nil; parts.len()];
        let mut pending: Vec<usize> = (0..parts.len()).collect();
        let mut retries = Retries::default();
        while !pending.is_empty() {
            let batches = match self.connect(&parts, &pending).await {
                Err(error) if pending.len() < parts.len() => return Err(outcome_unknown(error)),
                batches => batches?,
            };
            let sending = batches.iter().map(|(link, indexes)| {
                let mut pipeline = pipe();
                for &index in indexes {
                    pipeline.add_command(parts[index].command.clone());
                }
                async move { link.clone().send(&pipeline).await }
            });
            let outcomes = join_all(sending).await;
            let mut refusals = Vec::new();
            pending.clear();
            for ((_, indexes), outcome) in batches.into_iter().zip(outcomes) {
                // Sent again, a part would overtake a later one of its slot that has run.
                let mut overtaken = HashSet::new();
                for (index, reply) in indexes.into_iter().zip(outcome?).rev() {
                    let part = &mut parts[index];
                    let refusal = retries.allowed(&reply, &self.0);
                    match refusal.filter(|_| !overtaken.contains(&part.slot)) {
                        Some(refusal) => {
                            part.address = redirect(&reply).or(part.address.take());
                            refusals.push(refusal);
                            pending.push(index);
                        }
                        None => drop(overtaken.insert(part.slot)),
                    }
                    replies[index] = reply;
                }
            }
            pending.sort_unstable();
            retries.prepare(&refusals, &self.0).await;
        }
        Ok(replies)
    }

    /// Opens every connection before anything is sent, so that a failure leaves all unsent.
    async fn connect(
        &self,
        parts: &[Part],
        pending: &[usize],
    ) -> RedisResult<Vec<(Link, Vec<usize>)>> {
        let by_address = || {
            let layout = self.0.layout();
            let mut batches = HashMap::<Address, Vec<usize>>::new();
            for &index in pending {
                let Part { slot, address, .. } = &parts[index];
                let address = address.as_ref().unwrap_or(&layout.owner(*slot).primary);
                batches.entry(address.clone()).or_default().push(index);
            }
            batches
        };
        let mut batches = by_address();
        if batches
            .keys()
            .any(|address| self.0.primaries.live(address).is_none())
        {
            self.0.refresh_if_movable().await?;
            batches = by_address();
        }
        let mut connected = Vec::new();
        for (address, indexes) in batches {
            connected.push((self.0.primary(&address).await?, indexes));
        }
        Ok(connected)
    }

    /// Returns the reply to `EXEC`, or the error that kept the transaction from running.
    pub(crate) async fn transaction(&self, commands: &[&Cmd]) -> RedisResult<Value> {
        let mut pipeline = pipe();
        let mut slots = Vec::new();
        pipeline.cmd("MULTI");
        for &command in commands {
            let words = Words::of(command);
            check_shareable(&words)?;
            pipeline.add_command(command.clone());
            if self.0.is_sharded {
                slots.extend(self.0.commands.slots(&words));
            }
        }
        pipeline.cmd("EXEC");
        let mut target = [Part {
            command: Cmd::new(),
            slot: only_slot(&slots)?,
            address: None,
        }];
        let mut retries = Retries::default();
        loop {
            let (link, _) = self.connect(&target, &[0]).await?.remove(0);
            let mut replies = link.send(&pipeline).await?;
            let last = replies.len() - 1;
            let Value::ServerError(_) = replies[last] else {
                return Ok(replies.swap_remove(last));
            };
            let first = replies
                .iter()
                .position(|reply| matches!(reply, Value::ServerError(_)));
            let cause = replies.swap_remove(first.unwrap_or(last));
            match retries.allowed(&cause, &self.0) {
                None | Some(Refusal::TryAgain) => return cause.extract_error(),
                Some(refusal) => {
                    target[0].address = redirect(&cause);
                    retries.prepare(&[refusal], &self.0).await;
                }
            }
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(self.one(command))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let commands: Vec<_> = pipeline.cmd_iter().collect();
            if pipeline.is_transaction() {
                Ok(vec![self.transaction(&commands).await?])
            } else {
                self.many(&commands).await
            }
        })
    }

    fn get_db(&self) -> i64 {
        self.0.settings().db.into()
    }
}
