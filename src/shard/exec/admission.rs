//! A request must pass these checks before it is run or queued.

use super::access::{check_access, needs_auth};
use super::routing::refuse_merged;
use crate::acl::AccessContext;
use crate::commands::{Allowed, Command, CommandError, Flags, Result, Scope, one_slot};
use crate::config::Config;
use crate::resp::Request;
use crate::shard::sessions::{Pause, Session};
use crate::shard::state::Shard;

/// After this long without data, a client is better off being told that the primary is down.
const LOADING_MS_MAX: u64 = 30_000;

/// Checks a request, and returns the slot of its keys where they must share one.
#[inline]
pub fn admit(
    shard: &Shard,
    session: &Session,
    command: &Command,
    request: Request,
) -> Result<Option<u16>> {
    let config = shard.config();
    let client = &session.client;
    if needs_auth(&shard.context, session) && !command.flags.contains(Flags::NO_AUTH) {
        return Err(CommandError::NO_AUTH);
    }
    let access = match session.queue {
        Some(_) => AccessContext::Transaction,
        None => AccessContext::TopLevel,
    };
    check_access(&shard.context, client, access, command, request)?;
    if let Some(since_ms) = shard.role.state().loading_since_ms
        && !command.allowed.contains(Allowed::WHILE_LOADING)
    {
        return Err(loading_error(shard.context.elapsed_ms() - since_ms));
    }
    if client.is_on_replica_port {
        require(Allowed::ON_REPLICA_PORT, "a replica's commands", command)?;
    }
    if client.follows_changes() {
        let choices = "CHANGES ACK / CHANGES UNSUBSCRIBE / PING / QUIT";
        require(Allowed::WHILE_FOLLOWING_CHANGES, choices, command)?;
    }
    if client.is_subscriber && !session.reply.is_resp3() {
        let choices = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
        require(Allowed::WHILE_SUBSCRIBED, choices, command)?;
    }
    check_sizes(config, command, request)?;
    if !config.has_one_slot_rule() {
        return Ok(None);
    }
    if session.queue.is_some()
        && config.is_cluster()
        && (command.scope.is_every_shard() || command.scope == Scope::Definitions)
    {
        return Err(CommandError::new(format!(
            "ERR '{}' acts on all shards, so it is not allowed inside a transaction",
            command.name
        )));
    }
    let container = session.queue.is_some().then_some("transaction");
    refuse_merged(client, command, request, container)?;
    one_slot(command.keys.of(request))
}

#[cold]
fn loading_error(loading_ms: u64) -> CommandError {
    CommandError::fixed(if loading_ms < LOADING_MS_MAX {
        "LOADING Ruvio is copying the data of its primary"
    } else {
        "MASTERDOWN The copy of the primary's data is still not complete"
    })
}

/// Fails unless the command is allowed in the connection's present mode.
fn require(mode: Allowed, choices: &str, command: &Command) -> Result {
    if command.allowed.contains(mode) {
        return Ok(());
    }
    Err(CommandError::new(format!(
        "ERR Can't execute '{}': only {choices} are allowed in this context",
        command.name
    )))
}

/// Whether `CLIENT PAUSE` holds a command. The commands of operators, replicas and coordinators go
/// on, or a pause would look like a failure.
#[cold]
pub fn is_held_by_pause(pause: Pause, session: &Session, command: &Command) -> bool {
    let writes = if command.is_exec() {
        session.transaction_may_write()
    } else {
        command.may_write() || command.publishes()
    };
    let is_exempt = command.flags.intersects(Flags::ADMIN | Flags::NO_AUTH)
        || command.allowed.contains(Allowed::WHILE_PAUSED);
    writes || (pause.holds_reads && !is_exempt)
}

/// Fails if a key or a value is larger than the settings allow.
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
