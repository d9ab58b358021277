//! Each coordinator judges the health of each primary by itself. The leader asks for these opinions,
//! and deposes a primary only if a majority finds it down.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::consensus::request_kind;
use super::group::Group;
use super::state::Coordinator;

/// The leader waits this long for another coordinator's opinions.
const POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// An opinion is one coordinator's judgement of one group's primary.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opinion {
    /// The epoch that the coordinator knows the group to be in.
    epoch: u64,
    /// Whether the primary has not been seen healthy for `down_after_ms`.
    pub is_down: bool,
}

/// This map holds one coordinator's opinion of each group, by the group's name.
pub type Opinions = BTreeMap<String, Opinion>;

impl Coordinator {
    /// Returns this coordinator's own opinions.
    pub fn opinions(&self) -> Opinions {
        let groups = self.groups.borrow().clone();
        let opinion = |(name, group): (&String, &Group)| {
            let is_down =
                self.with_controller(name, group, |controller| controller.is_primary_down());
            (
                name.clone(),
                Opinion {
                    epoch: group.epoch,
                    is_down,
                },
            )
        };
        groups.iter().map(opinion).collect()
    }

    /// Returns whether this coordinator finds the group's primary down, and a majority agrees.
    pub async fn is_agreed_down(&self, name: &str, group: &Group) -> bool {
        if group.is_failing_over
            || !self.with_controller(name, group, |controller| controller.is_primary_down())
        {
            return false;
        }
        let voters = self.voters();
        let mut requests = JoinSet::new();
        let others = voters.keys().filter(|id| **id != self.settings.id);
        for peer in others.filter_map(|id| self.consensus.peer(*id)) {
            requests.spawn(async move {
                peer.call::<Opinions>(request_kind::OPINIONS, &(), POLL_TIMEOUT)
                    .await
            });
        }
        let mut agreeing = 1;
        while agreeing <= voters.len() / 2 {
            let Some(answer) = requests.join_next().await else {
                return false;
            };
            let opinion = answer
                .expect("a call does not panic")
                .ok()
                .and_then(|mut all| all.remove(name));
            agreeing +=
                usize::from(opinion.is_some_and(|it| it.epoch == group.epoch && it.is_down));
        }
        true
    }
}
