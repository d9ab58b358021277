//! Every request and every subscription is held to what the connection's user may do.

use crate::acl::{AccessContext, DeniedAttempt, Users, may_stay_subscribed};
use crate::commands::{Command, CommandError, Flags, Result};
use crate::resp::Request;
use crate::shard::clients::{Client, ClientInfo};
use crate::shard::context::ShardContext;
use crate::shard::sessions::Session;

#[inline]
pub fn needs_auth(context: &ShardContext, session: &Session) -> bool {
    !session.client.authenticated && !context.users().is_open()
}

/// Fails unless the client's user may run the request. The client has logged in, or need not.
#[inline]
pub fn check_access(
    context: &ShardContext,
    client: &Client,
    access: AccessContext,
    command: &Command,
    request: Request,
) -> Result {
    if context.users().skips_checks(client.user) || command.flags.contains(Flags::NO_AUTH) {
        return Ok(());
    }
    check_rules(context, client, access, command, request)
}

fn check_rules(
    context: &ShardContext,
    client: &Client,
    access: AccessContext,
    command: &Command,
    request: Request,
) -> Result {
    // The user is missing only if it has been deleted, and the connection is about to be closed.
    let user = context.users().get(client.user);
    let user = user.ok_or(CommandError::NO_AUTH)?;
    let Err(missing) = user.check(command, request) else {
        return Ok(());
    };
    let (reason, object) = missing.describe(command);
    context.server().denials.add(
        DeniedAttempt {
            context: access,
            reason,
            object,
            user: user.name.clone(),
        },
        &context.describe_client(&ClientInfo::of(client)),
        context.clock().now_ms(),
    );
    Err(missing.to_error(access, command, &user.name))
}

/// Takes the latest users, and disconnects the clients that they shut out. `running` is the client
/// whose command has just run, and may have made the change.
#[inline]
pub fn update_users(context: &mut ShardContext, running: Option<&mut Client>) {
    if let Some(old) = context.refresh_users() {
        disconnect_shut_out(context, &old, running);
    }
}

#[cold]
fn disconnect_shut_out(context: &ShardContext, old: &Users, running: Option<&mut Client>) {
    let running_id = running.as_ref().map(|client| client.id);
    let registry = &context.status().clients;
    for client in registry.all() {
        if Some(client.id) != running_id && !client.is_closing && !may_stay(context, &client, old) {
            registry.disconnect(client.id);
        }
    }
    if let Some(client) = running {
        client.closing |= !may_stay(context, &ClientInfo::of(client), old);
    }
}

/// Whether a client may stay connected after the users have changed. Messages, change events and
/// records are sent without a request, so their permission was checked only when they were asked for.
fn may_stay(context: &ShardContext, client: &ClientInfo, old: &Users) -> bool {
    let Some(user) = context.users().get(client.user) else {
        return false;
    };
    let is_unchanged = old
        .get(client.user)
        .is_some_and(|old| old.grants == user.grants);
    is_unchanged
        || (client.link.is_none()
            && !client.follows_changes
            && may_stay_subscribed(&context.server().broker, client.id, user))
}
