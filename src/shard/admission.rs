//! What a request must pass before it is run or queued.

use super::{Session, Shard};
use crate::commands::{
    Command, CommandError, Context, FOR_REPLICAS, Flags, Result, Scope, Subscribing,
    WHILE_LISTENING, WHILE_SUBSCRIBED, one_slot,
};
use crate::config::Config;
use crate::resp::Request;

impl Shard {
    /// Gives the slot of its keys, where they must have one.
    #[inline]
    pub(super) fn admit(
        &self,
        session: &Session,
        command: &Command,
        request: Request,
    ) -> Result<Option<u16>> {
        let config = self.config();
        if self.needs_auth(session) && !command.flags.contains(Flags::NO_AUTH) {
            return Err(CommandError::NO_AUTH);
        }
        let context = (session.queue.as_ref()).map_or(Context::TopLevel, |_| Context::Transaction);
        self.check_access(session, context, command, request)?;
        if let Some(since_ms) = self.standing().loading_since_ms {
            self.admit_while_loading(command, since_ms)?;
        }
        if session.client.is_on_replica_port {
            allow_only(FOR_REPLICAS, "a replica's commands", command)?;
        }
        if !matches!(session.client.subscribing, Subscribing::No) {
            let shown = "CHANGES ACK / CHANGES UNSUBSCRIBE / PING / QUIT";
            allow_only(WHILE_SUBSCRIBED, shown, command)?;
        }
        if session.client.is_listening && !session.reply.is_resp3() {
            let shown = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            allow_only(WHILE_LISTENING, shown, command)?;
        }
        check_sizes(config, command, request)?;
        if !config.has_one_slot_rule() {
            return Ok(None);
        }
        if session.queue.is_some()
            && config.is_cluster()
            && matches!(command.scope, Scope::Server | Scope::ServerInTurn)
        {
            return Err(CommandError::new(format!(
                "ERR '{}' acts on all shards, so it is not allowed inside a transaction",
                command.name
            )));
        }
        one_slot(command.keys.of(request))
    }

    /// Operators, replicas and coordinators go on, or a pause would look like a failure.
    #[cold]
    pub(super) fn is_held_by_pause(&self, session: &Session, command: &Command) -> bool {
        let writes = match command.name {
            "exec" => session.transaction_may_write(),
            _ => command.may_write() || command.publishes(),
        };
        let goes_on = command.flags.intersects(Flags::ADMIN | Flags::NO_AUTH)
            || command.name.starts_with("client|");
        (self.host.pause).is_some_and(|pause| writes || (pause.holds_reads && !goes_on))
    }
}

fn allow_only(names: &[&str], shown: &str, command: &Command) -> Result {
    match names.contains(&command.name) {
        true => Ok(()),
        false => Err(CommandError::new(format!(
            "ERR Can't execute '{}': only {shown} are allowed in this context",
            command.name
        ))),
    }
}

#[inline]
pub fn check_sizes(config: &Config, command: &Command, request: Request) -> Result {
    if request.extent() <= config.max_key_bytes.min(config.max_value_bytes) {
        return Ok(());
    }
    let limit = config.max_key_bytes;
    if command.keys.of(request).any(|key| key.len() > limit) {
        let text = format!("ERR key exceeds maximum allowed size (max-key-bytes is {limit})");
        return Err(CommandError::new(text));
    }
    let limit = config.max_value_bytes;
    let is_long = |word: &&[u8]| word.len() > limit;
    if request.words().filter(is_long).count() > command.keys.of(request).filter(is_long).count() {
        return Err(CommandError::value_too_large(limit));
    }
    Ok(())
}
