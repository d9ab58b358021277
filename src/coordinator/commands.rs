//! One connection to a coordinator.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Coordinator;
use super::groups::Groups;
use crate::resp::{Parsed, Parser, Protocol, Reply, Request, RequestLimits};
use crate::resp::{REDIS_VERSION, quotable};

const CHANNEL: &str = "+switch-master";
const WORD_BYTES_MAX: usize = 64 << 20;

struct Client {
    coordinator: Arc<Coordinator>,
    reply: Reply,
    is_authenticated: bool,
    channels: BTreeSet<String>,
    is_closing: bool,
}

pub async fn serve(coordinator: Arc<Coordinator>, stream: TcpStream) -> io::Result<()> {
    let (tls, (reader, writer)) = (&coordinator.settings.tls, stream.into_split());
    let (mut reader, mut writer) = tls.accept(Box::new(reader), Box::new(writer)).await?;
    let mut groups = coordinator.groups.clone();
    let mut known = groups.borrow_and_update().clone();
    let mut client = Client {
        is_authenticated: coordinator.settings.secret.is_none(),
        coordinator,
        reply: Reply::default(),
        channels: BTreeSet::new(),
        is_closing: false,
    };
    let (mut input, mut parser, mut spans) = (BytesMut::new(), Parser::default(), Vec::new());
    while !client.is_closing {
        let limits = match client.is_authenticated {
            true => RequestLimits::with_word_bytes(WORD_BYTES_MAX),
            false => RequestLimits::before_login(client.coordinator.settings.secret.as_deref()),
        };
        match parser.next(&mut input, &mut spans, limits) {
            Ok(Parsed::Request { words }) => {
                let request = Request::new(&input, &spans[spans.len() - words..]);
                let words = Vec::from_iter(request.words().map(String::from_utf8_lossy));
                client
                    .answer(&Vec::from_iter(words.iter().map(|word| &**word)))
                    .await;
            }
            Ok(Parsed::Oversized) => client.reply.error("ERR the request is too large"),
            Ok(Parsed::Incomplete) => tokio::select! {
                read = reader.read_buf(&mut input) => client.is_closing = read? == 0,
                Ok(()) = groups.changed() => {
                    let old = std::mem::replace(&mut known, groups.borrow_and_update().clone());
                    client.announce(&old, &known);
                }
            },
            Err(error) => {
                client.reply.error(&format!("ERR Protocol error: {error}"));
                client.is_closing = true;
            }
        }
        input.advance(parser.release(&mut spans));
        writer.write_all(client.reply.bytes()).await?;
        writer.flush().await?;
        client.reply.clear();
    }
    writer.shutdown().await
}

impl Client {
    fn announce(&mut self, old: &Groups, new: &Groups) {
        for (name, group) in new.iter().filter(|_| self.channels.contains(CHANNEL)) {
            if let Some(before) = old.get(name).filter(|it| it.failovers < group.failovers)
                && let (Some(from), Some(to)) = (before.primary(), group.primary())
            {
                let (from, to) = ((&from.host, from.port), (&to.host, to.port));
                self.reply.push(3);
                self.reply.bulk("message");
                self.reply.bulk(CHANNEL);
                (self.reply).bulk(format!("{name} {} {} {} {}", from.0, from.1, to.0, to.1));
            }
        }
    }

    async fn answer(&mut self, words: &[&str]) {
        let lower = |index: usize| words.get(index).map(|it| it.to_ascii_lowercase());
        let (name, verb) = (lower(0).unwrap_or_default(), lower(1).unwrap_or_default());
        let (args, rest) = (
            words.get(1..).unwrap_or_default(),
            words.get(2..).unwrap_or_default(),
        );
        let outcome = match (&*name, args) {
            ("auth", [.., secret]) if args.len() <= 2 => {
                self.log_in(secret).map(|()| self.reply.ok())
            }
            ("hello", _) => self.hello(args),
            ("quit", _) => {
                self.is_closing = true;
                self.reply.ok();
                Ok(())
            }
            _ if !self.is_authenticated => Err("NOAUTH Authentication required.".into()),
            ("sentinel", [_, ..]) => {
                (self.coordinator.sentinel(&verb, rest, &mut self.reply)).map_err(plain)
            }
            ("coordinator", [_, ..]) => (self.coordinator.administer(&verb, rest, &mut self.reply))
                .await
                .map_err(plain),
            _ => self.converse(&name, &verb, args),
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
            .find(|it| it[0].eq_ignore_ascii_case("auth"))
        {
            self.log_in(login[2])?;
        }
        if !self.is_authenticated {
            return Err("NOAUTH Authentication required.".into());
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

    fn converse(&mut self, name: &str, verb: &str, args: &[&str]) -> Result<(), String> {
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
                let kept = groups.iter().filter(|(_, it)| !it.members.is_empty());
                reply.bulks(Vec::from_iter(kept.map(|(name, _)| name.as_bytes())));
            }
            // Libraries send these as they connect. Nothing here shows a client's name.
            ("client", [_, _, ..]) if ["setname", "setinfo"].contains(&verb) => reply.ok(),
            ("subscribe", [_, ..])
                if self.channels.len() + args.len() <= 1024
                    && args.iter().all(|it| it.len() <= 1024) =>
            {
                args.iter()
                    .for_each(|channel| self.subscribe(name, channel));
            }
            ("unsubscribe", []) => {
                let all = Vec::from_iter(self.channels.iter().cloned());
                let all = if all.is_empty() {
                    vec![String::new()]
                } else {
                    all
                };
                all.iter().for_each(|channel| self.subscribe(name, channel));
            }
            ("unsubscribe", _) => args
                .iter()
                .for_each(|channel| self.subscribe(name, channel)),
            _ => {
                let name = quotable(name.as_bytes());
                return Err(format!(
                    "ERR unknown command '{name}' for a coordinator, or wrong arguments"
                ));
            }
        }
        Ok(())
    }

    fn subscribe(&mut self, verb: &str, channel: &str) {
        match verb {
            "subscribe" => self.channels.insert(channel.into()),
            _ => self.channels.remove(channel),
        };
        self.reply.push(3);
        self.reply.bulk(verb);
        self.reply.bulk(channel);
        self.reply.count(self.channels.len());
    }
}

fn plain(reason: String) -> String {
    format!("ERR {reason}")
}
