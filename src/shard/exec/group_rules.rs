//! In a managed group, a command runs only where its reply can be released, and that reply waits for
//! the commit point and, on the primary, for the lease.

use crate::cluster::Availability;
use crate::commands::{Command, CommandError, Handler, Scope};
use crate::shard::reply_state::ReplyState;
use crate::shard::role::READ_ONLY;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

const LEASE_EXPIRED: CommandError = CommandError::fixed(
    "NOREPLICAS Primary lease expired: this server may have been replaced. Ask the coordinators.",
);
const NO_PRIMARY: CommandError = CommandError::fixed(
    "MASTERDOWN This server is fenced, and serves once coordinators have given it a primary or made it one.",
);
const UNCOMMITTED: CommandError = CommandError::fixed(
    "NOREPLICAS The reply would show a write that too few members of the group have confirmed.",
);
const MESSAGES_HELD: CommandError = CommandError::fixed(
    "NOREPLICAS Too many messages wait for writes that too few members of the group have confirmed.",
);

/// What becomes of a command that cannot run now.
pub enum GroupVerdict {
    Wait,
    Refuse(CommandError),
    /// The connection is closed, after the error if there is one. Sentinel clients look for the
    /// primary again only when they have lost their connection.
    Close(Option<CommandError>),
}

/// Returns the verdict on a command, or `None` if it may go on.
#[inline]
pub fn check_group(
    shard: &Shard,
    session: &mut Session,
    command: &Command,
    slot: Option<u16>,
) -> Option<GroupVerdict> {
    let role = &shard.role;
    let is_serving = role.takes_writes() && role.availability() == Availability::Available;
    session.client.expects_primary |= role.takes_writes();
    let may_use_functions = || command.is_exec() || matches!(command.handler, Handler::Script(_));
    if shard.observers.definitions.is_outdated() && role.takes_writes() && may_use_functions() {
        return Some(match role.availability() {
            Availability::Available | Availability::Waiting => GroupVerdict::Wait,
            _ => GroupVerdict::Refuse(UNCOMMITTED),
        });
    }
    if is_serving && !role.holds_commands()
        || !command.uses_data() && !edits_logged_users(shard, command)
    {
        return None;
    }
    check_when_not_serving(shard, session, command, slot)
}

/// Returns whether the command changes the users on a primary that keeps them in its log.
pub fn edits_logged_users(shard: &Shard, command: &Command) -> bool {
    command.scope == Scope::Definitions
        && matches!(command.handler, Handler::Control(_))
        && shard.config().aclfile.is_none()
        && shard.role.takes_writes()
}

fn check_when_not_serving(
    shard: &Shard,
    session: &Session,
    command: &Command,
    slot: Option<u16>,
) -> Option<GroupVerdict> {
    let role = &shard.role;
    let client = &session.client;
    let writes = if command.is_exec() {
        session.transaction_may_write()
    } else {
        command.may_write() || edits_logged_users(shard, command)
    };
    if role.holds_commands() {
        return Some(GroupVerdict::Wait);
    }
    if role.takes_writes() {
        let is_waiting = role.availability() == Availability::Waiting;
        let needs_replicas = writes && role.waits_for_replicas() && !client.skips_replicas;
        return match (role.lacks_lease(&shard.context), is_waiting) {
            (true, true) => Some(GroupVerdict::Wait),
            (true, false) => Some(GroupVerdict::Close(Some(LEASE_EXPIRED))),
            (false, true) if needs_replicas => Some(GroupVerdict::Wait),
            // The write block refuses a write that could not be committed.
            (false, _) => None,
        };
    }
    // In a cluster, routing sends a command with keys on to the primary.
    let has_slot = slot.is_some() && command.scope == Scope::Keys
        || command.is_exec() && matches!(session.transaction_slot(), Ok(Some(_)));
    let is_redirected = has_slot && shard.config().cluster_group.is_some();
    if is_redirected && (writes || !client.reads_from_replicas) {
        return None;
    }
    let error = if writes { READ_ONLY } else { NO_PRIMARY };
    // This client would take a replica's data for the primary's.
    let must_leave = client.expects_primary && !client.reads_from_replicas;
    let has_primary = role.state().primary().is_some();
    let is_direct_read = !writes && !client.is_forwarded;
    match (must_leave, role.knows_commit_point()) {
        (false, true) => None,
        // A client retries a read whose connection has closed, where an error would reach its user.
        (true, knows) if is_direct_read && (knows || has_primary) => {
            Some(GroupVerdict::Close(None))
        }
        (true, _) if has_primary => Some(GroupVerdict::Close(Some(error))),
        _ => Some(GroupVerdict::Refuse(error)),
    }
}

/// Fails for a read that reflects record `reflected`, if that is not going to be committed soon.
#[inline]
pub fn check_can_be_shown(shard: &Shard, reflected: u64) -> Result<(), CommandError> {
    if shard.role.availability() >= Availability::Refusing && !shard.log().is_committed(reflected) {
        return Err(UNCOMMITTED);
    }
    Ok(())
}

/// Returns the verdict on a command that finds a queue of messages full. The messages may wait for
/// an uncommitted record of any shard, and then do not leave while the replicas are away.
pub fn congestion_verdict(shard: &Shard) -> GroupVerdict {
    if shard.role.availability() >= Availability::Refusing {
        GroupVerdict::Refuse(MESSAGES_HELD)
    } else {
        GroupVerdict::Wait
    }
}

/// Returns whether the session's replies may be sent.
#[inline]
pub fn reply_state(shard: &Shard, session: &Session) -> ReplyState {
    let log = shard.log();
    let hold = session.hold;
    let last_reflected = hold.committed.max(hold.logged);
    if !shard.role.is_managed() {
        return log.local_state(last_reflected);
    }
    if hold.incarnation.is_some() && hold.incarnation != shard.context.incarnation() {
        let was_released = shard.context.was_released(hold.incarnation, last_reflected);
        return if was_released {
            ReplyState::Released
        } else {
            ReplyState::Lost
        };
    }
    // The lease is checked after the command has run, so no pause in between can make a read stale.
    let waits_for_group = !log.is_committed(hold.committed)
        || hold.incarnation.is_some() && shard.role.lacks_lease(&shard.context);
    match log.local_state(last_reflected) {
        ReplyState::Released if waits_for_group => match shard.role.availability() {
            Availability::Abandoned => ReplyState::Lost,
            _ => ReplyState::Held,
        },
        state => state,
    }
}
