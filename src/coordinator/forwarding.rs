//! This module receives the command `COORDINATOR`. It answers other coordinators, and leaves an
//! operator's subcommand to the leader.

use std::io;

use serde_json::Value;

use super::consensus::request_kind;
use super::decision::to_json;
use super::state::Coordinator;
use crate::resp::Reply;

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
        match self.consensus.leader() {
            Some(leader) if leader == self.settings.id => {}
            Some(leader) => return Err(format!("not the leader; send it to coordinator {leader}")),
            None => return Err("not the leader, and there is none just now".into()),
        }
        self.leader_command(subcommand, args, reply).await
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
            _ => self.consensus.answer_peer(kind, request).await,
        }
    }
}
