//! This module serves one connection to a coordinator, from a client, an operator or another
//! coordinator. It parses requests, checks the secret, and runs the general Redis commands.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::{Buf, BytesMut};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::command_table::{CommandEntry, command_command, unknown_subcommand};
use super::sentinel::SubscriptionKind::{Channel, Pattern};
use super::sentinel::Subscriptions;
use super::state::Coordinator;
use crate::resp::{Parsed, Parser, Protocol, Reply, Request, RequestLimits};
use crate::resp::{REDIS_VERSION, quotable};

const WORD_BYTES_MAX: usize = 64 << 20;
const CLIENT_NAME_BYTES_MAX: usize = 1024;
const NO_AUTH: &str = "NOAUTH Authentication required.";

static NEXT_CLIENT_ID: AtomicI64 = AtomicI64::new(1);

struct CoordinatorSession {
    coordinator: Arc<Coordinator>,
    id: i64,
    /// This is empty unless the client has set a name.
    name: String,
    reply: Reply,
    is_authenticated: bool,
    subscriptions: Subscriptions,
    is_closing: bool,
}

/// Answers requests until the connection closes.
pub async fn serve(coordinator: Arc<Coordinator>, stream: TcpStream) -> io::Result<()> {
    let tls = &coordinator.settings.tls;
    let (reader, writer) = stream.into_split();
    let (mut reader, mut writer) = tls.accept(Box::new(reader), Box::new(writer)).await?;
    let mut session = CoordinatorSession {
        id: NEXT_CLIENT_ID.fetch_add(1, Ordering::Relaxed),
        name: String::new(),
        is_authenticated: coordinator.settings.secret.is_none(),
        subscriptions: Subscriptions::new(&coordinator.sentinel),
        coordinator,
        reply: Reply::default(),
        is_closing: false,
    };
    let mut input = BytesMut::new();
    let mut parser = Parser::default();
    let mut spans = Vec::new();
    while !session.is_closing {
        let limits = if session.is_authenticated {
            RequestLimits::with_word_bytes(WORD_BYTES_MAX)
        } else {
            RequestLimits::before_login(session.coordinator.settings.secret.as_deref())
        };
        match parser.next(&mut input, &mut spans, limits) {
            Ok(Parsed::Request { words }) => {
                let request = Request::new(&input, &spans[spans.len() - words..]);
                let words = Vec::from_iter(request.words().map(String::from_utf8_lossy));
                session
                    .answer(&Vec::from_iter(words.iter().map(|word| &**word)))
                    .await;
            }
            Ok(Parsed::Oversized) => session.reply.error("ERR the request is too large"),
            Ok(Parsed::Incomplete) => tokio::select! {
                read = reader.read_buf(&mut input) => session.is_closing = read? == 0,
                () = session.subscriptions.deliver_next(&mut session.reply) => {}
            },
            Err(error) => {
                session.reply.error(&format!("ERR Protocol error: {error}"));
                session.is_closing = true;
            }
        }
        input.advance(parser.release(&mut spans));
        writer.write_all(session.reply.bytes()).await?;
        writer.flush().await?;
        session.reply.clear();
    }
    writer.shutdown().await
}

impl CoordinatorSession {
    /// Runs one request, and writes its reply.
    async fn answer(&mut self, words: &[&str]) {
        if let Err(error) = self.run(words).await {
            self.reply.error(&error.replace(char::is_control, " "));
        }
    }

    async fn run(&mut self, words: &[&str]) -> Result<(), String> {
        let name = self.check_request(words)?;
        let args = &words[1..];
        let subcommand = args.first().map(|word| word.to_ascii_lowercase());
        let subcommand = subcommand.unwrap_or_default();
        let rest = args.get(1..).unwrap_or_default();
        let is_subscriber = self.is_resp2_subscriber();
        let reply = &mut self.reply;
        match (name, args) {
            ("auth", [secret] | [_, secret]) => {
                self.log_in(secret)?;
                self.reply.ok();
            }
            ("hello", _) => self.hello(args)?,
            ("quit", _) => {
                self.is_closing = true;
                reply.ok();
            }
            ("reset", _) => self.reset(),
            ("client", _) => self.client_command(&subcommand, rest)?,
            ("command", _) => command_command(&subcommand, rest, reply)?,
            ("ping", [] | [_]) if is_subscriber => {
                reply.array(2);
                reply.bulk("pong");
                reply.bulk(args.first().unwrap_or(&""));
            }
            ("ping", []) => reply.simple("PONG"),
            ("ping", [text]) => reply.bulk(text),
            ("info", [_]) if subcommand == "sentinel" => {
                reply.text(&self.coordinator.sentinel_info());
            }
            ("info", _) => reply.text(&self.coordinator.info()),
            ("role", _) => {
                let groups = self.coordinator.groups.borrow();
                reply.array(2);
                reply.bulk("sentinel");
                let active = groups.iter().filter(|(_, group)| !group.is_removed());
                reply.bulks(Vec::from_iter(active.map(|(name, _)| name.as_bytes())));
            }
            ("subscribe", _) => self.subscriptions.subscribe(Channel, args, reply)?,
            ("psubscribe", _) => self.subscriptions.subscribe(Pattern, args, reply)?,
            ("unsubscribe", _) => self.subscriptions.unsubscribe(Channel, args, reply),
            ("punsubscribe", _) => self.subscriptions.unsubscribe(Pattern, args, reply),
            ("sentinel", _) => {
                let outcome = self.coordinator.sentinel_command(&subcommand, rest, reply);
                outcome.await?;
            }
            ("coordinator", _) => self
                .coordinator
                .coordinator_command(&subcommand, rest, reply)
                .await
                .map_err(|reason| format!("ERR {reason}"))?,
            _ => return Err(wrong_arity(name)),
        }
        Ok(())
    }

    /// Returns the command's name in lower case, if this connection may run the request now.
    fn check_request(&self, words: &[&str]) -> Result<&'static str, String> {
        let given = words.first().copied().unwrap_or_default();
        let command = CommandEntry::find(given);
        if !self.is_authenticated && command.is_none_or(CommandEntry::needs_login) {
            return Err(NO_AUTH.into());
        }
        let Some(command) = command else {
            let given = quotable(given.as_bytes());
            return Err(format!("ERR unknown command '{given}' for a coordinator"));
        };
        if !command.takes(words.len()) {
            return Err(wrong_arity(command.name));
        }
        if self.is_resp2_subscriber() && !command.is_for_subscribers() {
            return Err(format!(
                "ERR Can't execute '{}': only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT / RESET \
                 are allowed in this context",
                command.name
            ));
        }
        Ok(command.name)
    }

    fn is_resp2_subscriber(&self) -> bool {
        !self.subscriptions.is_empty() && !self.reply.is_resp3()
    }

    fn log_in(&mut self, given: &str) -> Result<(), String> {
        let secret = self.coordinator.settings.secret.as_ref();
        if secret.is_some_and(|secret| secret.as_bytes().ct_ne(given.as_bytes()).into()) {
            return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
        }
        self.is_authenticated = true;
        Ok(())
    }

    /// Runs `HELLO [version [AUTH user secret] [SETNAME name]]`.
    fn hello(&mut self, args: &[&str]) -> Result<(), String> {
        let protocol = match args.first() {
            None => self.reply.protocol,
            Some(&"2") => Protocol::Resp2,
            Some(&"3") => Protocol::Resp3,
            Some(_) => return Err("NOPROTO unsupported protocol version".into()),
        };
        let mut options = args.get(1..).unwrap_or_default();
        let mut name = None;
        loop {
            options = match options {
                [] => break,
                [option, _, secret, rest @ ..] if option.eq_ignore_ascii_case("auth") => {
                    self.log_in(secret)?;
                    rest
                }
                [option, given, rest @ ..] if option.eq_ignore_ascii_case("setname") => {
                    name = Some(given);
                    rest
                }
                // The word is not quoted, because it may be a misplaced secret.
                _ => return Err("ERR Syntax error in HELLO option".into()),
            };
        }
        if !self.is_authenticated {
            return Err(NO_AUTH.into());
        }
        if let Some(name) = name {
            self.set_name(name)?;
        }
        let reply = &mut self.reply;
        reply.protocol = protocol;
        reply.map(6);
        for word in ["server", "redis", "version", REDIS_VERSION, "proto"] {
            reply.bulk(word);
        }
        reply.integer(if reply.is_resp3() { 3 } else { 2 });
        reply.bulk("id");
        reply.integer(self.id);
        for word in ["mode", "sentinel", "modules"] {
            reply.bulk(word);
        }
        reply.array(0);
        Ok(())
    }

    /// Runs `RESET`, which makes the connection as it was when it opened.
    fn reset(&mut self) {
        self.subscriptions.clear();
        self.name.clear();
        self.is_authenticated = self.coordinator.settings.secret.is_none();
        self.reply.protocol = Protocol::Resp2;
        self.reply.simple("RESET");
    }

    /// Runs `CLIENT <subcommand> <args>`. The subcommand is in lower case.
    fn client_command(&mut self, subcommand: &str, args: &[&str]) -> Result<(), String> {
        match (subcommand, args) {
            ("id", []) => self.reply.integer(self.id),
            ("getname", []) => {
                let name = Some(&self.name).filter(|name| !name.is_empty());
                self.reply.bulk_or_null(name);
            }
            ("setname", [name]) => {
                self.set_name(name)?;
                self.reply.ok();
            }
            // Libraries send this as they connect. A coordinator lists no clients, so it keeps none
            // of it.
            ("setinfo", [_, _]) => self.reply.ok(),
            _ => {
                let usage = "CLIENT has GETNAME, ID, SETINFO and SETNAME";
                return Err(unknown_subcommand(subcommand, usage));
            }
        }
        Ok(())
    }

    fn set_name(&mut self, name: &str) -> Result<(), String> {
        if name.len() > CLIENT_NAME_BYTES_MAX || !name.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(format!(
                "ERR Client names cannot contain spaces, newlines or special characters, or have \
                 more than {CLIENT_NAME_BYTES_MAX} bytes."
            ));
        }
        self.name = name.into();
        Ok(())
    }
}

fn wrong_arity(name: &str) -> String {
    format!("ERR wrong number of arguments for '{name}' command")
}
