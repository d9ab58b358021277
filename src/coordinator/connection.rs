//! This module serves one connection to a coordinator, from a client, an operator or another
//! coordinator. It parses requests, checks the secret, and announces failovers to subscribers.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::group::Groups;
use super::state::Coordinator;
use crate::resp::{Parsed, Parser, Protocol, Reply, Request, RequestLimits};
use crate::resp::{REDIS_VERSION, quotable};

/// Sentinel clients subscribe to this channel to hear of failovers.
const FAILOVER_CHANNEL: &str = "+switch-master";
const WORD_BYTES_MAX: usize = 64 << 20;
const SUBSCRIPTIONS_MAX: usize = 1024;
const CHANNEL_NAME_BYTES_MAX: usize = 1024;
const NO_AUTH: &str = "NOAUTH Authentication required.";

struct CoordinatorSession {
    coordinator: Arc<Coordinator>,
    reply: Reply,
    is_authenticated: bool,
    channels: BTreeSet<String>,
    is_closing: bool,
}

/// Answers requests until the connection closes.
pub async fn serve(coordinator: Arc<Coordinator>, stream: TcpStream) -> io::Result<()> {
    let tls = &coordinator.settings.tls;
    let (reader, writer) = stream.into_split();
    let (mut reader, mut writer) = tls.accept(Box::new(reader), Box::new(writer)).await?;
    let mut groups = coordinator.groups.clone();
    let mut known = groups.borrow_and_update().clone();
    let mut session = CoordinatorSession {
        is_authenticated: coordinator.settings.secret.is_none(),
        coordinator,
        reply: Reply::default(),
        channels: BTreeSet::new(),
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
                Ok(()) = groups.changed() => {
                    let old = std::mem::replace(&mut known, groups.borrow_and_update().clone());
                    session.announce_failovers(&old, &known);
                }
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
    /// Sends a subscriber one message for each group that has failed over between the two states.
    fn announce_failovers(&mut self, old: &Groups, new: &Groups) {
        if !self.channels.contains(FAILOVER_CHANNEL) {
            return;
        }
        for (name, group) in new {
            if let Some(before) = old.get(name)
                && before.failovers < group.failovers
                && let Some(from) = before.primary()
                && let Some(to) = group.primary()
            {
                let text = format!("{name} {} {} {} {}", from.host, from.port, to.host, to.port);
                self.reply.push(3);
                self.reply.bulk("message");
                self.reply.bulk(FAILOVER_CHANNEL);
                self.reply.bulk(text);
            }
        }
    }

    /// Runs one request, and writes its reply.
    async fn answer(&mut self, words: &[&str]) {
        let lowercase = |index: usize| words.get(index).map(|word| word.to_ascii_lowercase());
        let name = lowercase(0).unwrap_or_default();
        let subcommand = lowercase(1).unwrap_or_default();
        let args = words.get(1..).unwrap_or_default();
        let outcome = match (&*name, args) {
            ("auth", [secret] | [_, secret]) => self.log_in(secret).map(|()| self.reply.ok()),
            ("hello", _) => self.hello(args),
            ("quit", _) => {
                self.is_closing = true;
                self.reply.ok();
                Ok(())
            }
            _ if !self.is_authenticated => Err(NO_AUTH.into()),
            ("sentinel", [_, rest @ ..]) => self
                .coordinator
                .sentinel_command(&subcommand, rest, &mut self.reply)
                .map_err(with_error_code),
            ("coordinator", [_, rest @ ..]) => self
                .coordinator
                .coordinator_command(&subcommand, rest, &mut self.reply)
                .await
                .map_err(with_error_code),
            _ => self.connection_command(&name, &subcommand, args),
        };
        if let Err(error) = outcome {
            self.reply.error(&error.replace(char::is_control, " "));
        }
    }

    fn log_in(&mut self, given: &str) -> Result<(), String> {
        let secret = self.coordinator.settings.secret.as_ref();
        if secret.is_some_and(|secret| secret.as_bytes().ct_ne(given.as_bytes()).into()) {
            return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
        }
        self.is_authenticated = true;
        Ok(())
    }

    fn hello(&mut self, args: &[&str]) -> Result<(), String> {
        let protocol = match args.first() {
            None => self.reply.protocol,
            Some(&"2") => Protocol::Resp2,
            Some(&"3") => Protocol::Resp3,
            Some(_) => return Err("NOPROTO unsupported protocol version".into()),
        };
        if let Some(login) = args
            .windows(3)
            .find(|words| words[0].eq_ignore_ascii_case("auth"))
        {
            self.log_in(login[2])?;
        }
        if !self.is_authenticated {
            return Err(NO_AUTH.into());
        }
        self.reply.protocol = protocol;
        self.reply.map(4);
        for word in [
            "server",
            "redis",
            "version",
            REDIS_VERSION,
            "mode",
            "sentinel",
            "proto",
        ] {
            self.reply.bulk(word);
        }
        self.reply
            .integer(if self.reply.is_resp3() { 3 } else { 2 });
        Ok(())
    }

    /// Runs one of the general Redis commands that Sentinel clients send.
    fn connection_command(
        &mut self,
        name: &str,
        subcommand: &str,
        args: &[&str],
    ) -> Result<(), String> {
        let reply = &mut self.reply;
        match (name, args) {
            ("ping", []) if !self.channels.is_empty() && !reply.is_resp3() => {
                reply.array(2);
                reply.bulk("pong");
                reply.bulk("");
            }
            ("ping", []) => reply.simple("PONG"),
            ("ping", [text]) => reply.bulk(text),
            ("info", _) => reply.text(&self.coordinator.info()),
            ("role", []) => {
                let groups = self.coordinator.groups.borrow();
                reply.array(2);
                reply.bulk("sentinel");
                let active = groups.iter().filter(|(_, group)| !group.members.is_empty());
                reply.bulks(Vec::from_iter(active.map(|(name, _)| name.as_bytes())));
            }
            // Libraries send these as they connect. A coordinator never shows a client's name.
            ("client", [_, _, ..]) if ["setname", "setinfo"].contains(&subcommand) => reply.ok(),
            ("subscribe", [_, ..])
                if self.channels.len() + args.len() <= SUBSCRIPTIONS_MAX
                    && args
                        .iter()
                        .all(|channel| channel.len() <= CHANNEL_NAME_BYTES_MAX) =>
            {
                for channel in args {
                    self.subscribe(channel);
                }
            }
            ("unsubscribe", []) if self.channels.is_empty() => self.unsubscribe(""),
            ("unsubscribe", []) => {
                for channel in self.channels.clone() {
                    self.unsubscribe(&channel);
                }
            }
            ("unsubscribe", _) => {
                for channel in args {
                    self.unsubscribe(channel);
                }
            }
            _ => {
                let name = quotable(name.as_bytes());
                return Err(format!(
                    "ERR unknown command '{name}' for a coordinator, or wrong arguments"
                ));
            }
        }
        Ok(())
    }

    fn subscribe(&mut self, channel: &str) {
        self.channels.insert(channel.into());
        self.confirm_subscription("subscribe", channel);
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.channels.remove(channel);
        self.confirm_subscription("unsubscribe", channel);
    }

    fn confirm_subscription(&mut self, verb: &str, channel: &str) {
        self.reply.push(3);
        self.reply.bulk(verb);
        self.reply.bulk(channel);
        self.reply.count(self.channels.len());
    }
}

fn with_error_code(reason: String) -> String {
    format!("ERR {reason}")
}
