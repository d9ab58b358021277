//! What the leader decides: a group's members, its first primary, and the two ends of a failover.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Coordinator;
use super::groups::{Group, Reign};
use super::peers::Peer;
use super::rule::{Choice, choose, quorum};
use super::settings::GroupSettings;
use crate::clock::{Clock, SystemClock};
use crate::cluster::MemberReport;
use crate::config::Endpoint;

const TICK: Duration = Duration::from_millis(50);
/// How long the leader waits for another coordinator's opinions.
const PEER_PATIENCE: Duration = Duration::from_millis(250);

/// What one coordinator says of a group.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opinion {
    epoch: u64,
    pub is_down: bool,
    /// Whether all that it has granted has ended, even on a clock that is a tenth slower.
    has_lease_ended: bool,
}

/// By group.
type Opinions = BTreeMap<String, Opinion>;

/// The opinions of the coordinators that have answered.
pub struct Poll {
    answers: Vec<Opinions>,
    voters: usize,
}

impl Poll {
    fn has_majority(&self, name: &str, group: &Group, says: fn(&Opinion) -> bool) -> bool {
        let opinions = self.answers.iter().filter_map(|answer| answer.get(name));
        let agreeing = opinions.filter(|it| it.epoch == group.epoch && says(it));
        agreeing.count() > self.voters / 2
    }
}

pub async fn lead(coordinator: Arc<Coordinator>) {
    let mut peers = BTreeMap::new();
    loop {
        tokio::select! {
            () = sleep(TICK) => {}
            () = coordinator.has_news.notified() => {}
        }
        if !coordinator.is_leader() {
            continue;
        }
        let poll = coordinator.poll(&mut peers).await;
        for settings in &coordinator.settings.groups {
            if let Err(reason) = coordinator.tend(settings, &poll).await {
                tracing::warn!("cannot decide on {}: {reason}", settings.name);
            }
        }
        if let Err(reason) = coordinator.let_removed_groups_return().await {
            tracing::warn!("cannot decide on a removed group: {reason}");
        }
    }
}

impl Coordinator {
    pub(super) fn opinions(&self) -> Opinions {
        let lease = Duration::from_millis(self.settings.primary_lease_ms);
        let groups = self.groups.borrow().clone();
        let opinion = |(name, group): (&String, &Group)| {
            let opinion = self.with_view(name, group, |view| Opinion {
                epoch: group.epoch,
                is_down: view.fit_at.elapsed() >= self.down_after(),
                has_lease_ended: view.granted_at.elapsed() >= lease.div_f64(0.9),
            });
            (name.clone(), opinion)
        };
        groups.iter().map(opinion).collect()
    }

    /// `peers` keeps the connections, by id and address.
    pub(super) async fn poll(&self, peers: &mut BTreeMap<(u64, String), Peer>) -> Poll {
        let (voters, mut asking, mut answers) = (self.voters(), JoinSet::new(), Vec::new());
        for key in voters.clone() {
            if key.0 == self.settings.id {
                answers.push(self.opinions());
                continue;
            }
            let new = || Peer::new(key.0, &key.1, self.settings.to_peers());
            let mut peer = peers.remove(&key).unwrap_or_else(new);
            asking
                .spawn(async move { (peer.ask("opinions", &(), PEER_PATIENCE).await, key, peer) });
        }
        for (answer, key, peer) in asking.join_all().await {
            answers.extend(answer.ok());
            peers.insert(key, peer);
        }
        let voters = voters.len();
        Poll { answers, voters }
    }

    async fn tend(&self, settings: &GroupSettings, poll: &Poll) -> Result<(), String> {
        let name = &settings.name;
        let old = self.group(name).unwrap_or_default();
        let mut group = with_members(old.clone(), settings);
        if group != old {
            return self.decide(name, group).await;
        }
        if group.members.is_empty() {
            return Ok(());
        }
        let Some(primary) = old.primary() else {
            return self.find_first_primary(name, group).await;
        };
        if group.is_failing_over {
            let has_waited = self.opinions()[name].is_down;
            let is_forced = (self.settings.unclean_failover && has_waited)
                || self.with_view(name, &group, |view| view.is_forced);
            return self
                .replace_primary(name, group, poll, is_forced)
                .await
                .map(drop);
        }
        if poll.has_majority(name, &group, |opinion| opinion.is_down) {
            (group.epoch, group.is_failing_over) = (group.epoch + 1, true);
            self.decide(name, group).await?;
            tracing::warn!("the primary {primary} of {name} is down. Fencing the members");
        }
        Ok(())
    }

    /// A forgotten group stays out only for as long as it is still listed, as a member does.
    async fn let_removed_groups_return(&self) -> Result<(), String> {
        let groups = self.groups.borrow().clone();
        for (name, group) in groups.iter() {
            if group.members.is_empty()
                && !group.forgotten.is_empty()
                && self.settings.group(name).is_none()
            {
                let mut group = group.clone();
                group.forgotten.clear();
                self.decide(name, group).await?;
            }
        }
        Ok(())
    }

    /// Of the members that answer.
    pub(super) fn reports(&self, name: &str, group: &Group) -> Vec<(Endpoint, MemberReport)> {
        self.with_view(name, group, |view| {
            let is_recent = |(_, at): &&(MemberReport, Instant)| at.elapsed() < self.down_after();
            let report = |address: &Endpoint| {
                let (report, _) = view.reports.get(address).filter(is_recent)?;
                Some((address.clone(), report.clone()))
            };
            group
                .members
                .iter()
                .filter_map(|member| report(&member.address))
                .collect()
        })
    }

    async fn find_first_primary(&self, name: &str, mut group: Group) -> Result<(), String> {
        let reports = self.reports(name, &group);
        let primaries = Vec::from_iter(reports.iter().filter(|(_, it)| it.role.takes_writes()));
        // One that does not answer may be the real primary, and this one merely new.
        if reports.len() < group.members.len() {
            return Ok(());
        }
        let [(primary, report)] = primaries[..] else {
            self.complain(
                name,
                &group,
                "waits for exactly one of its members to be a primary",
            );
            return Ok(());
        };
        let Some(lineage) = report.lineage.clone() else {
            return Ok(());
        };
        // A replica that has other data has refused it, and must not be told to give that up.
        let agrees = |(_, it): &(Endpoint, MemberReport)| {
            it.lineage.as_ref() == Some(&lineage) || it.synced.iter().all(|last| *last == 0)
        };
        if !reports.iter().all(agrees) {
            self.complain(
                name,
                &group,
                "waits for all its replicas to have the primary's history",
            );
            return Ok(());
        }
        group.epoch = reports.iter().fold(0, |epoch, (_, it)| it.epoch.max(epoch)) + 1;
        group.reign = Some(Reign {
            primary: primary.clone(),
            lineage,
        });
        self.decide(name, group).await?;
        tracing::info!("the primary of {name} is {primary}");
        Ok(())
    }

    /// Takes the next step of a failover. Gives the new primary, or what it waits for.
    pub(super) async fn replace_primary(
        &self,
        name: &str,
        mut group: Group,
        poll: &Poll,
        is_forced: bool,
    ) -> Result<Result<Endpoint, &'static str>, String> {
        let reports = self.reports(name, &group);
        let counts = |report: &MemberReport| {
            report.role.is_replica()
                && group.can_count_on(report)
                && (report.is_in_sync || is_forced)
        };
        let report_of = |member| Some(&reports.iter().find(|(whose, _)| *whose == member)?.1);
        // A candidate that must take a full copy does not count meanwhile.
        if let Some((candidate, source)) = self.with_view(name, &group, |view| view.fill.clone())
            && report_of(candidate).is_some_and(|report| report.is_loading)
            && report_of(source).is_some_and(counts)
        {
            return Ok(Err("waiting"));
        }
        let fenced = reports.iter().filter(|(_, report)| counts(report));
        let heard = Vec::from_iter(fenced.map(|member| (member, &member.1.synced[..])));
        let needed = quorum(group.members.len(), self.settings.durability_replicas(name));
        let has_lease_ended = poll.has_majority(name, &group, |it| it.has_lease_ended);
        let (obstacle, fill) = match choose(&heard, if is_forced { 1 } else { needed }) {
            Choice::Wait if heard.is_empty() => ("no_candidate", None),
            Choice::Wait => ("waiting", None),
            Choice::Fill(candidate, source) => {
                ("waiting", Some((candidate.0.clone(), source.0.clone())))
            }
            Choice::Promote(_) if !has_lease_ended => ("lease_running", None),
            Choice::Promote((primary, report)) => {
                let generations = reports.iter().flat_map(|(_, it)| &it.lineage);
                let floor = generations.map(|it| it.generation()).max().unwrap_or(0);
                let reign = group.reign.as_mut().expect("one was deposed");
                (reign.lineage).fork(report.synced.clone(), SystemClock::new().now_ms(), floor);
                reign.primary = primary.clone();
                (group.epoch, group.failovers) = (group.epoch + 1, group.failovers + 1);
                group.is_failing_over = false;
                self.decide(name, group).await?;
                match heard.iter().filter(|((_, it), _)| it.is_in_sync).count() < needed {
                    true => tracing::error!(
                        "promoting {primary} of {name}. It may lack confirmed writes"
                    ),
                    false => tracing::warn!("promoting {primary} of {name}"),
                }
                return Ok(Ok(primary.clone()));
            }
        };
        self.with_view(name, &group, |view| {
            if view.fill != fill {
                self.hurry.notify_waiters();
            }
            (view.obstacle, view.fill) = (obstacle, fill);
        });
        Ok(Err(obstacle))
    }
}

/// The settings can add a member. Only `FORGET` removes one, since that lowers the quorum.
fn with_members(mut group: Group, settings: &GroupSettings) -> Group {
    let is_listed = |address: &Endpoint| settings.members.iter().any(|it| it.address == *address);
    group.forgotten.retain(is_listed);
    for listed in &settings.members {
        match group
            .members
            .iter_mut()
            .find(|it| it.address == listed.address)
        {
            Some(member) => member.clone_from(listed),
            None if group.forgotten.contains(&listed.address) => {}
            None => group.members.push(listed.clone()),
        }
    }
    group
}
