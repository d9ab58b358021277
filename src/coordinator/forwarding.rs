//! This module receives the command `COORDINATOR`. It answers other coordinators, and has the leader
//! run an operator's subcommand, whichever coordinator the operator has sent it to.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value};
use tokio::time::{Instant, sleep};

use super::consensus::request_kind;
use super::decision::to_json;
use super::state::Coordinator;
use crate::net::timeout::with_timeout;
use crate::resp::{Protocol, Reply};

/// A command waits this long for a leader that can be reached.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// This is longer than any subcommand takes on the leader.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(40);

/// This is an operator's subcommand, on its way to the leader.
#[derive(Serialize, Deserialize)]
struct ForwardedCommand {
    subcommand: String,
    args: Vec<String>,
    is_resp3: bool,
}

/// This is the encoded reply or the error of a subcommand, or `None` if it has not been run.
type Outcome = Option<Result<Vec<u8>, String>>;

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
        let command = ForwardedCommand {
            subcommand: subcommand.into(),
            args: args.iter().map(ToString::to_string).collect(),
            is_resp3: reply.is_resp3(),
        };
        let deadline = Instant::now() + LEADER_TIMEOUT;
        while Instant::now() < deadline {
            let outcome = match self.consensus.leader() {
                Some(leader) if leader != self.settings.id => self.forward(leader, &command).await,
                _ => self.run_if_leader(&command).await,
            };
            if let Some(outcome) = outcome {
                reply.raw(&outcome?);
                return Ok(());
            }
            sleep(RETRY_INTERVAL).await;
        }
        Err("not the leader, and there is none just now".into())
    }

    async fn forward(&self, leader: u64, command: &ForwardedCommand) -> Outcome {
        let peer = self.consensus.peer(leader)?;
        let connection = with_timeout(DIAL_TIMEOUT, peer.connect()).await;
        let connection = connection
            .inspect_err(|error| tracing::debug!("cannot reach the leader: {error}"))
            .ok()?;
        // The leader may have run a command whose answer is lost, so that is never sent again.
        let answer = with_timeout(
            ANSWER_TIMEOUT,
            connection.call(request_kind::FORWARD, command),
        );
        answer.await.unwrap_or_else(|error| {
            Some(Err(format!("the leader, coordinator {leader}, has not answered: {error}. The command may still take effect")))
        })
    }

    /// Runs the command if this coordinator leads. It never passes one on, so no command can loop.
    async fn run_if_leader(&self, command: &ForwardedCommand) -> Outcome {
        if !self.consensus.is_leader() {
            return None;
        }
        let mut reply = Reply::default();
        if command.is_resp3 {
            reply.protocol = Protocol::Resp3;
        }
        let args = Vec::from_iter(command.args.iter().map(String::as_str));
        let outcome = self
            .leader_command(&command.subcommand, &args, &mut reply)
            .await;
        Some(outcome.map(|()| reply.bytes().to_vec()))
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
        match kind {
            request_kind::OPINIONS => Ok(to_json(&self.opinions())),
            request_kind::FORWARD => Ok(to_json(&self.run_if_leader(&from_value(request)?).await)),
            _ => self.consensus.answer_peer(kind, request).await,
        }
    }
}
