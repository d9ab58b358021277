//! Commands that open, describe and steer a connection.

use std::sync::Arc;

use super::acl::{DEFAULT_USER, log_in};
use super::introspection::help;
use super::txn::parse_db;
use super::watching::redaction::is_hello_option;
use super::{Args, Command, CommandError, Control, Flags, Replies, Result, Scope, clients};
use crate::config::Config;
use crate::resp::{Protocol, REDACTED, REDIS_VERSION, Reply, excerpt, parse_i64};

pub static COMMANDS: &[Command] = &[
    Command::control("auth", -2, auth)
        .fast()
        .with(Flags::NO_AUTH)
        .about("Logs the connection in."),
    Command::control("hello", -1, hello)
        .fast()
        .with(Flags::NO_AUTH)
        .about("Describes the server, and can pick the protocol, log in and name the connection."),
    Command::control("ping", -1, ping)
        .fast()
        .about("Replies with PONG, or with the message given."),
    Command::control("echo", 2, echo)
        .fast()
        .about("Replies with the message given."),
    Command::control("select", 2, select)
        .fast()
        .about("Switches the connection to another database."),
    Command::container("client", -2, CLIENT)
        .about("Describes, labels, pauses or closes connections."),
];

static CLIENT: &[Command] = &[
    Command::control("client|id", 2, client_id).about("Returns the connection's number."),
    Command::control("client|getname", 2, client_getname).about("Returns the connection's name."),
    Command::control("client|setname", 3, client_setname)
        .about("Names the connection; an empty name is none."),
    Command::control("client|setinfo", 4, client_setinfo)
        .about("Records the client library's LIB-NAME or LIB-VER."),
    Command::control("client|info", 2, clients::info)
        .about("Describes the connection on one line."),
    Command::control("client|list", -2, clients::list)
        .with(Flags::ADMIN)
        .about("Describes the connections to all shards, or those of a TYPE or with an ID."),
    Command::control("client|kill", -3, clients::kill)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Closes connections, chosen by ID, ADDR, LADDR, USER, TYPE, MAXAGE and SKIPME."),
    Command::control("client|pause", -3, clients::pause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Holds up ALL commands, or those that WRITE, for some milliseconds."),
    Command::control("client|unpause", 2, clients::unpause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Ends a pause."),
    Command::control("client|unblock", -3, client_unblock)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Ends another connection's wait for a key, as a TIMEOUT or with an ERROR."),
    Command::control("client|reply", 3, client_reply)
        .with(Flags::NO_MULTI)
        .about("Turns replies ON or OFF, or makes the server SKIP the next one."),
    Command::control(
        "client|durability",
        -4,
        super::replication::client_durability,
    )
    .with(Flags::NO_MULTI)
    .about("Makes the replies to writes wait until so many REPLICAS have them on disk."),
    Command::control("client|help", 2, |control, _| help(control.reply, "client"))
        .about("Lists the subcommands of CLIENT."),
];

fn auth(control: &mut Control, mut args: Args) -> Result {
    let default = control.host.users().get(DEFAULT_USER);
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
    log_in(control, user, args.bytes()?)?;
    control.reply.ok();
    Ok(())
}

fn hello(control: &mut Control, mut args: Args) -> Result {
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
        log_in(control, user, password)?;
    }
    if !control.client.authenticated && !control.host.users().is_open() {
        return Err(CommandError::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }

    let mode = mode(control.host.config());
    let role = if control.host.role().takes_writes() {
        "master"
    } else {
        "replica"
    };
    let Control { client, reply, .. } = control;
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

fn ping(control: &mut Control, mut args: Args) -> Result {
    match args.len() {
        0 | 1 if control.client.is_listening && !control.reply.is_resp3() => {
            control
                .reply
                .bulks([b"pong", args.next().unwrap_or_default()]);
        }
        0 => control.reply.simple("PONG"),
        1 => control.reply.bulk(args.bytes()?),
        _ => return Err(CommandError::wrong_arity("ping")),
    }
    Ok(())
}

fn echo(control: &mut Control, mut args: Args) -> Result {
    control.reply.bulk(args.bytes()?);
    Ok(())
}

fn select(control: &mut Control, mut args: Args) -> Result {
    control.client.db = parse_db(args.bytes()?, control.host.config(), "SELECT")?;
    control.reply.ok();
    Ok(())
}

fn client_id(control: &mut Control, _: Args) -> Result {
    control.reply.integer(control.client.id as i64);
    Ok(())
}

fn client_unblock(control: &mut Control, mut args: Args) -> Result {
    let (id, error) = (args.i64()?, "UNBLOCKED client unblocked via CLIENT UNBLOCK");
    let is_error = args.optional_count(|args| {
        let is_error = args.one_of(&[("TIMEOUT", false), ("ERROR", true)]);
        is_error.ok_or(CommandError::fixed(
            "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
        ))
    })?;
    let error = (is_error == Some(true)).then_some(CommandError::fixed(error));
    let was_waiting = control.host.unblock(id.cast_unsigned(), error);
    control.reply.flag(was_waiting);
    Ok(())
}

fn client_reply(control: &mut Control, mut args: Args) -> Result {
    let choices = [
        ("ON", Replies::On),
        ("OFF", Replies::Off),
        ("SKIP", Replies::SkipNext),
    ];
    let choice = args.one_of(&choices).ok_or(CommandError::SYNTAX)?;
    if (choice, control.client.replies) != (Replies::SkipNext, Replies::Off) {
        control.client.replies = choice;
    }
    if choice == Replies::On {
        control.reply.ok();
    }
    Ok(())
}

fn client_getname(control: &mut Control, _: Args) -> Result {
    let name = Some(&control.client.labels.name).filter(|name| !name.is_empty());
    control.reply.bulk_or_null(name);
    Ok(())
}

fn client_setname(control: &mut Control, mut args: Args) -> Result {
    Arc::make_mut(&mut control.client.labels).name = parse_name(args.bytes()?)?;
    control.reply.ok();
    Ok(())
}

fn client_setinfo(control: &mut Control, mut args: Args) -> Result {
    let attribute = excerpt(args.bytes()?);
    let labels = Arc::make_mut(&mut control.client.labels);
    let field = if attribute.eq_ignore_ascii_case("LIB-NAME") {
        &mut labels.library_name
    } else if attribute.eq_ignore_ascii_case("LIB-VER") {
        &mut labels.library_version
    } else {
        let text = format!("ERR Unrecognized option '{attribute}'");
        return Err(CommandError::new(text));
    };
    *field = parse_label(args.bytes()?, &attribute)?;
    control.reply.ok();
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
