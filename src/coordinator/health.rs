//! Each coordinator judges the health of each primary by itself. The leader polls these judgements,
//! and acts only on what a majority says.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::consensus::{PeerClient, request_kind};
use super::group::Group;
use super::state::Coordinator;

/// The leader waits this long for another coordinator's opinions.
const POLL_TIMEOUT: Duration = Duration::from_millis(250);
/// A primary's clock is assumed to run at no less than this fraction of a coordinator's speed.
const SLOWEST_CLOCK_RATE: f64 = 0.9;

/// An opinion is one coordinator's judgement of one group's primary.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opinion {
    /// The epoch that the coordinator knows the group to be in.
    epoch: u64,
    /// Whether the primary has not been seen healthy for `down_after_ms`.
    pub is_down: bool,
    /// Whether every lease that the coordinator has granted has ended, even on the slowest clock.
    pub has_lease_ended: bool,
}

/// This map holds one coordinator's opinion of each group, by the group's name.
pub type Opinions = BTreeMap<String, Opinion>;

/// This map keeps the connections to other coordinators between polls, by their id and address.
pub type PeerClients = BTreeMap<(u64, String), PeerClient>;

/// A health poll holds the opinions of all coordinators that have answered.
pub struct HealthPoll {
    answers: Vec<Opinions>,
    voters: usize,
}

impl HealthPoll {
    /// Returns whether a majority of all voters knows the group's epoch and holds such an opinion.
    pub fn has_majority(&self, name: &str, group: &Group, agrees: fn(&Opinion) -> bool) -> bool {
        let opinions = self.answers.iter().filter_map(|answer| answer.get(name));
        let agreeing = opinions.filter(|opinion| opinion.epoch == group.epoch && agrees(opinion));
        agreeing.count() > self.voters / 2
    }
}

impl Coordinator {
    /// Returns this coordinator's own opinions.
    pub fn opinions(&self) -> Opinions {
        let lease = Duration::from_millis(self.settings.primary_lease_ms);
        let longest_lease = lease.div_f64(SLOWEST_CLOCK_RATE);
        let groups = self.groups.borrow().clone();
        let opinion = |(name, group): (&String, &Group)| {
            let opinion = self.with_view(name, group, |view| Opinion {
                epoch: group.epoch,
                is_down: view.primary_healthy_at.elapsed() >= self.down_after(),
                has_lease_ended: view.lease_granted_at.elapsed() >= longest_lease,
            });
            (name.clone(), opinion)
        };
        groups.iter().map(opinion).collect()
    }

    /// Asks all voters for their opinions at the same time.
    pub async fn poll_health(&self, peers: &mut PeerClients) -> HealthPoll {
        let voters = self.voters();
        let mut requests = JoinSet::new();
        let mut answers = Vec::new();
        for (&id, address) in &voters {
            if id == self.settings.id {
                answers.push(self.opinions());
                continue;
            }
            let key = (id, address.clone());
            let connect = || PeerClient::new(id, address, self.settings.peer_dial_options());
            let peer = peers.remove(&key).unwrap_or_else(connect);
            requests.spawn(async move {
                let answer = peer.call(request_kind::OPINIONS, &(), POLL_TIMEOUT).await;
                (key, peer, answer)
            });
        }
        for (key, peer, answer) in requests.join_all().await {
            answers.extend(answer.ok());
            peers.insert(key, peer);
        }
        HealthPoll {
            answers,
            voters: voters.len(),
        }
    }
}
