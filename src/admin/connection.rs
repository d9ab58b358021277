//! These commands log a connection in, describe it and choose how it is answered.

use std::sync::Arc;

use super::acl::log_in;
use super::clients;
use crate::acl::DEFAULT_USER;
use crate::commands::{
    Allowed, Args, CommandError, Flags, Redaction, Result, Scope, Traits, parse_db,
};
use crate::config::Config;
use crate::resp::{Protocol, REDACTED, REDIS_VERSION, Reply, Request, excerpt, parse_i64};
use crate::shard::{Control, ControlCommand, Replies};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("auth", -2, auth)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::ON_REPLICA_PORT))
        .redacted(Redaction::from_word(1))
        .fast()
        .with(Flags::NO_AUTH)
        .about("Logs the connection in."),
    ControlCommand::control("hello", -1, hello)
        .allowed(Allowed::WHILE_LOADING)
        .redacted(Redaction::from_word(1).except(is_harmless_in_hello))
        .fast()
        .with(Flags::NO_AUTH)
        .about("Describes the server, and can pick the protocol, log in and name the connection."),
    ControlCommand::control("ping", -1, ping)
        .allowed(Allowed::all().difference(Allowed::WHILE_PAUSED))
        .fast()
        .about("Replies with PONG, or with the message given."),
    ControlCommand::control("echo", 2, echo)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
        .fast()
        .about("Replies with the message given."),
    ControlCommand::control("select", 2, select)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .about("Switches the connection to another database."),
    ControlCommand::container("client", -2, CLIENT)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::WHILE_PAUSED))
        .about("Describes, labels, pauses or closes connections."),
];

static CLIENT: &[ControlCommand] = &[
    ControlCommand::control("client|id", 2, client_id).about("Returns the connection's number."),
    ControlCommand::control("client|getname", 2, client_getname)
        .about("Returns the connection's name."),
    ControlCommand::control("client|setname", 3, client_setname)
        .allowed(Allowed::ON_REPLICA_PORT)
        .about("Names the connection; an empty name is none."),
    ControlCommand::control("client|setinfo", 4, client_setinfo)
        .about("Records the client library's LIB-NAME or LIB-VER."),
    ControlCommand::control("client|info", 2, clients::info)
        .about("Describes the connection on one line."),
    ControlCommand::control("client|list", -2, clients::list)
        .with(Flags::ADMIN)
        .about("Describes the connections to all shards, or those of a TYPE or with an ID."),
    ControlCommand::control("client|kill", -3, clients::kill)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Closes connections, chosen by ID, ADDR, LADDR, USER, TYPE, MAXAGE and SKIPME."),
    ControlCommand::control("client|pause", -3, clients::pause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Holds up ALL commands, or those that WRITE, for some milliseconds."),
    ControlCommand::control("client|unpause", 2, clients::unpause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Ends a pause."),
    ControlCommand::control("client|unblock", -3, client_unblock)
        .traits(Traits::GREATEST_REPLY_WINS)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Ends another connection's wait for a key, as a TIMEOUT or with an ERROR."),
    ControlCommand::control("client|reply", 3, client_reply)
        .traits(Traits::ALWAYS_REPLIES)
        .with(Flags::NO_MULTI)
        .about("Turns replies ON or OFF, or makes the server SKIP the next one."),
    ControlCommand::help("client|help", 2),
];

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
    let (mut login, mut name) = (None, None);
    while let Some(option) = args.next() {
        if option.eq_ignore_ascii_case(b"AUTH") && args.len() >= 2 {
            login = Some((args.bytes()?, args.bytes()?));
        } else if option.eq_ignore_ascii_case(b"SETNAME") && !args.is_empty() {
            name = Some(parse_name(args.bytes()?)?);
        } else {
            // Any other word may be a password without its AUTH, or the rest of one with a space.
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

    let mode = mode(cx.shard.config());
    let role = if cx.shard.role.state().role.takes_writes() {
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

/// Whether a word of `HELLO` is certainly no password: the protocol, or the first option's name.
fn is_harmless_in_hello(request: Request, index: usize) -> bool {
    match (index, request.get(index)) {
        (1, Some(word)) => matches!(word, b"2" | b"3"),
        (2, Some(word)) => is_hello_option(word),
        _ => false,
    }
}

pub fn mode(config: &Config) -> &'static str {
    match config.is_cluster() {
        true => "cluster",
        false => "standalone",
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

fn ping(cx: &mut Control, mut args: Args) -> Result {
    match args.len() {
        0 | 1 if cx.client.is_subscriber && !cx.reply.is_resp3() => {
            cx.reply.bulks([b"pong", args.next().unwrap_or_default()]);
        }
        0 => cx.reply.simple("PONG"),
        1 => cx.reply.bulk(args.bytes()?),
        _ => return Err(CommandError::wrong_arity("ping")),
    }
    Ok(())
}

fn echo(cx: &mut Control, mut args: Args) -> Result {
    cx.reply.bulk(args.bytes()?);
    Ok(())
}

fn select(cx: &mut Control, mut args: Args) -> Result {
    cx.client.db = parse_db(args.bytes()?, cx.shard.config(), "SELECT")?;
    cx.reply.ok();
    Ok(())
}

fn client_id(cx: &mut Control, _: Args) -> Result {
    cx.reply.integer(cx.client.id as i64);
    Ok(())
}

fn client_unblock(cx: &mut Control, mut args: Args) -> Result {
    let (id, error) = (args.i64()?, "UNBLOCKED client unblocked via CLIENT UNBLOCK");
    let is_error = args.optional_count(|args| {
        let is_error = args.one_of(&[("TIMEOUT", false), ("ERROR", true)]);
        is_error.ok_or(CommandError::fixed(
            "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
        ))
    })?;
    let error = (is_error == Some(true)).then_some(CommandError::fixed(error));
    let was_waiting = cx
        .shard
        .observers
        .blocked
        .unblock(id.cast_unsigned(), error.as_ref());
    cx.reply.flag(was_waiting);
    Ok(())
}

fn client_reply(cx: &mut Control, mut args: Args) -> Result {
    let choices = [
        ("ON", Replies::On),
        ("OFF", Replies::Off),
        ("SKIP", Replies::SkipNext),
    ];
    let choice = args.one_of(&choices).ok_or(CommandError::SYNTAX)?;
    if (choice, cx.client.replies) != (Replies::SkipNext, Replies::Off) {
        cx.client.replies = choice;
    }
    if choice == Replies::On {
        cx.reply.ok();
    }
    Ok(())
}

fn client_getname(cx: &mut Control, _: Args) -> Result {
    let name = Some(&cx.client.labels.name).filter(|name| !name.is_empty());
    cx.reply.bulk_or_null(name);
    Ok(())
}

fn client_setname(cx: &mut Control, mut args: Args) -> Result {
    Arc::make_mut(&mut cx.client.labels).name = parse_name(args.bytes()?)?;
    cx.reply.ok();
    Ok(())
}

fn client_setinfo(cx: &mut Control, mut args: Args) -> Result {
    let attribute = excerpt(args.bytes()?);
    let labels = Arc::make_mut(&mut cx.client.labels);
    let field = if attribute.eq_ignore_ascii_case("LIB-NAME") {
        &mut labels.library_name
    } else if attribute.eq_ignore_ascii_case("LIB-VER") {
        &mut labels.library_version
    } else {
        let text = format!("ERR Unrecognized option '{attribute}'");
        return Err(CommandError::new(text));
    };
    *field = parse_label(args.bytes()?, &attribute)?;
    cx.reply.ok();
    Ok(())
}

fn parse_name(word: &[u8]) -> Result<String> {
    parse_label(word, "Client names")
}

/// Only what cannot break up the line of `CLIENT INFO`.
fn parse_label(word: &[u8], what: &str) -> Result<String> {
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(CommandError::new(format!(
            "ERR {what} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(String::from_utf8_lossy(word).into())
}
