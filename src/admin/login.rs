//! `AUTH` logs a connection in. `HELLO` can do so too, and chooses the protocol.

use std::sync::Arc;

use super::clients::parse_name;
use crate::acl::{AccessContext, DEFAULT_USER, DeniedAttempt, hash_password, may_stay_subscribed};
use crate::commands::{Allowed, Args, CommandError, Flags, Redaction, Result};
use crate::config::Config;
use crate::resp::{Protocol, REDACTED, REDIS_VERSION, Reply, Request, excerpt, parse_i64};
use crate::shard::{ClientInfo, Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("auth", -2, auth)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::ON_REPLICA_PORT))
        .redacted(Redaction::from_word(1))
        .fast()
        .with(Flags::NO_AUTH)
        .about("Logs the connection in as a user."),
    ControlCommand::control("hello", -1, hello)
        .allowed(Allowed::WHILE_LOADING)
        .redacted(Redaction::from_word(1).except(is_harmless_in_hello))
        .fast()
        .with(Flags::NO_AUTH)
        .about(
            "Describes the server. Options choose the protocol, log in and name the connection.",
        ),
];

/// Logs the connection in as the user `name`. A failure leaves an earlier login in force.
fn log_in(cx: &mut Control, name: &[u8], password: &[u8]) -> Result {
    let users = cx.shard.context.users();
    let given = hash_password(password);
    let found = users.id_of(name).and_then(|id| Some((id, users.get(id)?)));
    if let Some((id, user)) = found.filter(|(_, user)| user.accepts(&given)) {
        if id != cx.client.user
            && !may_stay_subscribed(&cx.shard.server().broker, cx.client.id, user)
        {
            return Err(CommandError::fixed(
                "NOPERM That user cannot take over what the connection listens to",
            ));
        }
        cx.client.user = id;
        cx.client.authenticated = true;
        return Ok(());
    }
    // An unknown name is not recorded, because it may be a password in the wrong place.
    let name = found.map_or("(unknown)", |(_, user)| &user.name);
    let context = &cx.shard.context;
    let client = context.describe_client(&ClientInfo::of(cx.client));
    context.server().denials.add(
        DeniedAttempt {
            context: AccessContext::TopLevel,
            reason: "auth",
            object: "AUTH".into(),
            user: name.into(),
        },
        &client,
        context.clock().now_ms(),
    );
    Err(CommandError::fixed(
        "WRONGPASS invalid username-password pair or user is disabled.",
    ))
}

fn auth(cx: &mut Control, mut args: Args) -> Result {
    let default = cx.shard.context.users().get(DEFAULT_USER);
    let user = match args.len() {
        1 if default.is_some_and(|user| user.takes_any_password) => {
            return Err(CommandError::fixed(
                "ERR AUTH <password> called without any password configured for the default \
                 user. Are you sure your configuration is correct?",
            ));
        }
        1 => b"default",
        2 => args.bytes()?,
        _ => return Err(CommandError::SYNTAX),
    };
    log_in(cx, user, args.bytes()?)?;
    cx.reply.ok();
    Ok(())
}

fn hello(cx: &mut Control, mut args: Args) -> Result {
    let protocol = args.next().map(parse_protocol).transpose()?;
    let mut login = None;
    let mut name = None;
    while let Some(option) = args.next() {
        if option.eq_ignore_ascii_case(b"AUTH") && args.len() >= 2 {
            login = Some((args.bytes()?, args.bytes()?));
        } else if option.eq_ignore_ascii_case(b"SETNAME") && !args.is_empty() {
            name = Some(parse_name(args.bytes()?)?);
        } else {
            // Any other word is redacted, because it may be a password without its `AUTH`, or the
            // rest of a password that has a space.
            let shown = if is_hello_option(option) {
                excerpt(option)
            } else {
                REDACTED.into()
            };
            let text = format!("ERR Syntax error in HELLO option '{shown}'");
            return Err(CommandError::new(text));
        }
    }
    if let Some((user, password)) = login {
        log_in(cx, user, password)?;
    }
    if !cx.client.authenticated && !cx.shard.context.users().is_open() {
        return Err(CommandError::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }

    let mode = server_mode(cx.shard.config());
    let role = if cx.shard.role.takes_writes() {
        "master"
    } else {
        "replica"
    };
    let Control { client, reply, .. } = cx;
    if let Some(name) = name {
        Arc::make_mut(&mut client.labels).name = name;
    }
    reply.protocol = protocol.unwrap_or(reply.protocol);
    reply.map(7);
    reply.bulk("server");
    reply.bulk("redis");
    reply.bulk("version");
    reply.bulk(REDIS_VERSION);
    reply.bulk("proto");
    reply.integer(protocol_version(reply));
    reply.bulk("id");
    reply.integer(client.id as i64);
    reply.bulk("mode");
    reply.bulk(mode);
    reply.bulk("role");
    reply.bulk(role);
    reply.bulk("modules");
    reply.array(0);
    Ok(())
}

fn is_hello_option(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"auth") || word.eq_ignore_ascii_case(b"setname")
}

/// Returns whether a word of `HELLO` is certainly not a password: the protocol, or the first
/// option's name.
fn is_harmless_in_hello(request: Request, index: usize) -> bool {
    match (index, request.get(index)) {
        (1, Some(word)) => matches!(word, b"2" | b"3"),
        (2, Some(word)) => is_hello_option(word),
        _ => false,
    }
}

/// Returns the server's mode, as `HELLO` and `INFO` name it.
pub fn server_mode(config: &Config) -> &'static str {
    if config.is_cluster() {
        "cluster"
    } else {
        "standalone"
    }
}

fn parse_protocol(word: &[u8]) -> Result<Protocol> {
    match parse_i64(word) {
        Some(2) => Ok(Protocol::Resp2),
        Some(3) => Ok(Protocol::Resp3),
        Some(_) => Err(CommandError::fixed("NOPROTO unsupported protocol version")),
        None => Err(CommandError::fixed(
            "ERR Protocol version is not an integer or out of range",
        )),
    }
}

fn protocol_version(reply: &Reply) -> i64 {
    match reply.protocol {
        Protocol::Resp2 => 2,
        Protocol::Resp3 => 3,
    }
}
