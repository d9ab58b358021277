//! Command tests are written as conversations: scripts of commands and expected replies. Every
//! conversation ends with a check that the log and a snapshot restore the same data.
//!
//! A script has one step on each line:
//!
//! | Line | Meaning |
//! |---|---|
//! | `SET a "b c" => OK` | An inline command and its reply. A reply ending in `...` is a prefix |
//! | `SPOP s 2 => any order ["a", "b"]` | A command whose flat reply may come in any order |
//! | `DEL a => 0 (not logged)` | A command that must add no record to the log |
//! | `2> GET a => nil` | A command on a second connection |
//! | `+1500 ms` | Moves the clock, which starts at Unix millisecond 1800000000000 |
//! | `# text` | A comment |
//!
//! Replies read `OK`, `-ERR text`, `5`, `"bulk"`, `nil`, `nil[]` (RESP2's null array) and `[a, b]`;
//! RESP3 adds `{key: value}`, `~[a, b]` for a set, `,1.5` for a double, `#t` and `="text"`.

use super::rig::{Rig, config};
use crate::admin::commands;
use crate::commands::Flags;
use crate::config::{Config, Durability};
use crate::resp::{OwnedRequest, Parsed, Parser, Protocol, Request, RequestLimits};
use crate::shard::Session;

/// Runs a script on a new shard, and then checks the log.
pub fn converse(script: &str) {
    Conversation::new().run(script).finish();
}

/// A conversation has a shard and two connections, on which it runs scripts.
pub struct Conversation {
    pub rig: Rig,
    sessions: [Session; 2],
    in_multi: [bool; 2],
}

impl Conversation {
    pub fn new() -> Self {
        Self::with_config(config(Durability::Everysec))
    }

    pub fn with_config(config: Config) -> Self {
        let mut rig = Rig::new(config);
        Self {
            sessions: [rig.connect(), rig.connect()],
            rig,
            in_multi: [false; 2],
        }
    }

    /// Switches the first connection to RESP3.
    pub fn use_resp3(&mut self) -> &mut Self {
        self.sessions[0].reply.protocol = Protocol::Resp3;
        self
    }

    pub fn run(&mut self, script: &str) -> &mut Self {
        for line in script.lines().map(str::trim) {
            if let Some(ms) = line.strip_suffix(" ms").and_then(|ms| ms.parse().ok()) {
                self.rig.clock.advance_ms(ms);
            } else if !line.is_empty() && !line.starts_with('#') {
                self.exchange(line);
            }
        }
        self
    }

    /// Sends an inline command on the first connection, and returns the reply in script notation.
    pub fn ask(&mut self, command: &str) -> String {
        self.ask_on(0, &words(command))
    }

    /// Works like [`Self::ask`], for words that are awkward to write inline.
    pub fn ask_words(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
        self.ask_on(0, &words.into_iter().collect())
    }

    /// Checks that the live data comes back both from a replay of the log and from a snapshot.
    pub fn finish(&mut self) {
        self.rig.check_replay();
    }

    fn exchange(&mut self, line: &str) {
        let (command, expected) = line.split_once(" => ").expect("a line has a reply");
        let (connection, command) = command
            .strip_prefix("2> ")
            .map_or((0, command), |rest| (1, rest));
        let unlogged = expected.strip_suffix(" (not logged)");
        let expected = unlogged.unwrap_or(expected);
        let sequence = self.rig.shard.log().last_sequence();
        let reply = self.ask_on(connection, &words(command));
        let sorted = |reply: &str| {
            let mut parts: Vec<_> = reply
                .split(['[', ']', '{', '}'])
                .flat_map(|part| part.split(", "))
                .collect();
            parts.sort_unstable();
            parts.join("|")
        };
        let matches = match (
            expected.strip_prefix("any order "),
            expected.strip_suffix("..."),
        ) {
            (Some(expected), _) => sorted(&reply) == sorted(expected),
            (None, Some(prefix)) => reply.starts_with(prefix),
            (None, None) => reply == expected,
        };
        assert!(matches, "{command}\n     got {reply}\nexpected {expected}");
        if unlogged.is_some() {
            assert_eq!(
                self.rig.shard.log().last_sequence(),
                sequence,
                "{command} was logged"
            );
        }
    }

    fn ask_on(&mut self, connection: usize, request: &OwnedRequest) -> String {
        let request = request.borrow();
        let command = commands()
            .table
            .lookup(request)
            .ok()
            .map(|(command, _)| command);
        if command.is_some_and(|command| command.flags.contains(Flags::WRITE))
            && !self.in_multi[connection]
        {
            self.check_rollback(connection, request);
        }
        let reply = render(&self.rig.call(&mut self.sessions[connection], request));
        match command.map(|command| command.name) {
            Some("multi") if reply == "OK" => self.in_multi[connection] = true,
            Some("exec" | "discard" | "reset") => self.in_multi[connection] = false,
            _ => {}
        }
        reply
    }

    /// Runs the write twice in a transaction that the log refuses, and checks that no trace is
    /// left.
    fn check_rollback(&mut self, connection: usize, request: Request) {
        let keyspace = self.rig.shard.keyspace();
        // Tests that build large data would take quadratic time.
        if self.rig.shard.log().last_sequence() > 400 {
            return;
        }
        let before = keyspace.digest();
        let mut session = self.rig.connect();
        session.client = self.sessions[connection].client.clone();
        let refused_before = self.rig.refuse_writes(true);
        for request in [
            words("MULTI").borrow(),
            request,
            request,
            words("EXEC").borrow(),
        ] {
            self.rig.call(&mut session, request);
        }
        self.rig.refuse_writes(refused_before);
        self.rig.shard.close_session(session);
        assert_eq!(
            self.rig.shard.keyspace().digest(),
            before,
            "the write was not rolled back"
        );
    }
}

/// Splits an inline command.
pub fn words(command: &str) -> OwnedRequest {
    let mut line = format!("{command}\n").into_bytes();
    let mut spans = vec![];
    let parsed = Parser::default().next(&mut line, &mut spans, RequestLimits::with_word_bytes(0));
    assert!(
        matches!(parsed, Ok(Parsed::Request { .. })),
        "{command}: {parsed:?}"
    );
    Request::new(&line, &spans).words().collect()
}

/// Renders exactly one reply in script notation.
pub fn render(mut reply: &[u8]) -> String {
    let text = render_next(&mut reply);
    assert!(
        reply.is_empty(),
        "{text} is followed by {}",
        reply.escape_ascii()
    );
    text
}

/// Renders the first reply of `input` in script notation, and advances past it.
pub fn render_next(input: &mut &[u8]) -> String {
    let end = memchr::memmem::find(input, b"\r\n").expect("the reply is cut short");
    let kind = input[0];
    let line = str::from_utf8(&input[1..end]).unwrap();
    *input = &input[end + 2..];
    let mut children = |render: fn(&mut &[u8]) -> String| {
        let children: Vec<_> = (0..line.parse().unwrap())
            .map(|_: usize| render(input))
            .collect();
        children.join(", ")
    };
    match (kind, line) {
        (b'+' | b':', _) => line.into(),
        (b'-' | b',' | b'#', _) => format!("{}{line}", kind as char),
        (b'_', _) | (b'$', "-1") => "nil".into(),
        (b'*', "-1") => "nil[]".into(),
        (b'*', _) => format!("[{}]", children(render_next)),
        (b'>', _) => format!(">[{}]", children(render_next)),
        (b'~', _) => format!("~[{}]", children(render_next)),
        (b'%', _) => format!(
            "{{{}}}",
            children(|input| format!("{}: {}", render_next(input), render_next(input)))
        ),
        (b'$' | b'=', _) => {
            let (value, rest) = input.split_at(line.parse().unwrap());
            *input = rest.strip_prefix(b"\r\n").expect("a string ends its line");
            match kind {
                b'$' => format!("\"{}\"", value.escape_ascii()),
                _ => format!("=\"{}\"", value[4..].escape_ascii()),
            }
        }
        _ => panic!("unknown reply type {}", kind as char),
    }
}
