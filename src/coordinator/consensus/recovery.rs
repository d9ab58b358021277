//! Raft assumes that a coordinator remembers its votes and the entries that it has acknowledged. One
//! that starts with an empty directory, or with an old copy, does not. So each coordinator first
//! asks the others how far they have come, and derives a [`Floor`] from their answers.
//!
//! - With an empty directory it waits for every other voter. Whatever it has acknowledged, and
//!   whomever it has voted for, is known to the coordinator that asked for it, which can be any. A
//!   first start waits too, because two new coordinators look just like two that were wiped while
//!   the third, which has the state, is down.
//! - If a majority is empty, the others may lack a decision that only this majority had. It then
//!   takes no part, until the operator has emptied the others too.
//! - An old copy cannot be told from a restart, and a majority must be able to restart by itself. So
//!   with a directory it asks only once, and goes by those that answer.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::network::{CALL_TIMEOUT, Network};
use super::peer_client::request_kind;
use super::store::{LogSummary, RaftStore};
use super::types::{Addresses, LeaderId, LogId, Vote};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// These are the answers of other coordinators, by their ids.
type Answers = BTreeMap<u64, LogSummary>;

/// A floor stands in for the promises that a coordinator may have forgotten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Floor {
    /// The coordinator neither follows nor elects a lower leader than this.
    leader: Option<LeaderId>,
    /// The coordinator elects no candidate whose log ends before this, itself included.
    pub log: Option<LogId>,
}

impl Floor {
    fn new(answers: &Answers, log: fn(&LogSummary) -> Option<LogId>) -> Self {
        let leaders = answers
            .values()
            .filter_map(|answer| Some(answer.vote?.leader_id));
        let logs = answers.values().filter_map(log);
        // Term 0 holds only the first list of voters, which each coordinator writes for itself.
        Self {
            leader: leaders.filter(|leader| leader.term > 0).max(),
            log: logs.filter(|id| id.leader_id.term > 0).max(),
        }
    }

    /// Returns the higher vote with which `vote` must be refused, if it is below the floor.
    pub fn overruling(&self, vote: &Vote) -> Option<Vote> {
        let leader = self.leader.filter(|leader| *leader > vote.leader_id)?;
        Some(Vote::new(leader.term, leader.node_id))
    }
}

/// A recovery finds the floor of a coordinator that has just started.
pub struct Recovery {
    id: u64,
    /// The voters as the settings or the latest caller list them.
    presumed_voters: Mutex<Addresses>,
}

impl Recovery {
    pub fn new(id: u64, presumed_voters: Addresses) -> Self {
        Self {
            id,
            presumed_voters: Mutex::new(presumed_voters),
        }
    }

    /// Takes note of a caller's voters, which are newer than those of the settings.
    pub fn presume_voters(&self, voters: Addresses) {
        *self.presumed_voters() = voters;
    }

    fn presumed_voters(&self) -> MutexGuard<'_, Addresses> {
        self.presumed_voters.lock().expect("no holder panics")
    }

    /// Asks the other coordinators, and returns when enough of them have answered.
    pub async fn find_floor(&self, store: &RaftStore, network: &Network) -> Floor {
        let mut answers = Answers::new();
        if store.has_caught_up() {
            self.ask(&store.summary().voters, network, &mut answers)
                .await;
            // A candidate that lacks an applied entry could never win by right, so this floor does
            // not delay an election after a mere restart.
            return Floor::new(&answers, |answer| answer.applied);
        }
        let mut last_logged = String::new();
        loop {
            self.ask(&self.voters(&answers), network, &mut answers)
                .await;
            let voters = self.voters(&answers);
            let silent = silent_voters(self.id, &voters, &answers);
            let obstacle = if has_heard_enough(self.id, &voters, silent.len()) {
                let floor = Floor::new(&answers, |answer| answer.last);
                let has_state = |id: &u64| answers.get(id).is_some_and(|it| it.has_caught_up);
                let intact = Vec::from_iter(voters.keys().copied().filter(has_state));
                let is_majority_lost =
                    voters.contains_key(&self.id) && 2 * intact.len() < voters.len();
                if floor.log.is_none() || !is_majority_lost {
                    return floor;
                }
                // At a first start, the others may have begun since they answered.
                answers.clear();
                format!(
                    "the coordinators {intact:?} have empty directories too. A majority has lost its \
                     state, so theirs may lack decisions. Stop them, empty their directories and start them"
                )
            } else {
                format!(
                    "the coordinators {silent:?} have answered. Start them, with empty directories if \
                     theirs are lost"
                )
            };
            if obstacle != last_logged {
                tracing::warn!(
                    "this coordinator has no state, so it takes no part until {obstacle}"
                );
                last_logged = obstacle;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns the voters according to the newest log, or the presumed ones if nobody has a log.
    fn voters(&self, answers: &Answers) -> Addresses {
        let with_logs = answers.values().filter(|answer| answer.last.is_some());
        match with_logs.max_by_key(|answer| answer.last) {
            Some(newest) => newest.voters.clone(),
            None => self.presumed_voters().clone(),
        }
    }

    /// Asks each voter that has not answered yet, all at the same time.
    async fn ask(&self, voters: &Addresses, network: &Network, answers: &mut Answers) {
        let mut calls = JoinSet::new();
        for id in silent_voters(self.id, voters, answers) {
            let peer = network.peer(id, &voters[&id]);
            calls.spawn(async move {
                (
                    id,
                    peer.call(request_kind::LOG_SUMMARY, &(), CALL_TIMEOUT)
                        .await,
                )
            });
        }
        for (id, answer) in calls.join_all().await {
            match answer {
                Ok(summary) => drop(answers.insert(id, summary)),
                Err(error) => tracing::debug!("cannot ask coordinator {id}: {error}"),
            }
        }
    }
}

fn silent_voters(own_id: u64, voters: &Addresses, answers: &Answers) -> Vec<u64> {
    let ids = voters.keys().copied();
    ids.filter(|id| *id != own_id && !answers.contains_key(id))
        .collect()
}

/// Returns whether a coordinator without state may take part. One that is being added has promised
/// nothing, and a majority suffices to show that it is no voter. It can thus replace a dead one.
fn has_heard_enough(own_id: u64, voters: &Addresses, silent: usize) -> bool {
    if voters.contains_key(&own_id) {
        silent == 0
    } else {
        2 * silent < voters.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_voter_needs_all_answers_and_a_newcomer_a_majority() {
        let voters = Addresses::from_iter((1..=3).map(|id| (id, String::new())));
        let verdicts = |id| [0, 1, 2].map(|silent| has_heard_enough(id, &voters, silent));
        assert_eq!(verdicts(1), [true, false, false]);
        assert_eq!(verdicts(4), [true, true, false]);
        assert!(!has_heard_enough(4, &Addresses::new(), 0));
    }

    #[test]
    fn the_floor_is_the_highest_vote_and_log_after_term_0() {
        let answer = |vote: Vote, term, index| LogSummary {
            vote: Some(vote),
            last: Some(LogId::new(LeaderId { term, node_id: 2 }, index)),
            ..LogSummary::default()
        };
        let mut answers = Answers::from([(2, answer(Vote::new_committed(0, 2), 0, 0))]);
        let floor = Floor::new(&answers, |answer| answer.last);
        assert_eq!((floor.leader, floor.log), (None, None));

        answers.insert(3, answer(Vote::new_committed(5, 3), 3, 9));
        answers.insert(4, answer(Vote::new_committed(4, 2), 4, 7));
        let floor = Floor::new(&answers, |answer| answer.last);
        assert_eq!(floor.log, answers[&4].last);
        assert_eq!(
            floor.overruling(&Vote::new_committed(4, 2)),
            Some(Vote::new(5, 3))
        );
        assert_eq!(floor.overruling(&Vote::new_committed(5, 3)), None);
    }
}
