//! A message goes to the subscribers of a channel, or as a line of text to `MONITOR` clients.

use std::fmt::Write;
use std::net::SocketAddr;

use crate::resp::Reply;

/// A `MONITOR` line shows this much of one request's words.
const MONITORED_BYTES_MAX: usize = 64 << 10;

/// The kinds of name that a client can subscribe to. Each kind has its own namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
    ShardChannel,
    /// `MONITOR` subscribes to the one channel of this kind, whose name is empty.
    Monitor,
}

impl SubscriptionKind {
    /// Returns the word that opens a push of this kind, such as `psubscribe` for `subscribe`.
    pub(super) fn word(self, stem: &str) -> String {
        match self {
            Self::Channel | Self::Monitor => stem.into(),
            Self::Pattern => format!("p{stem}"),
            Self::ShardChannel => format!("s{stem}"),
        }
    }
}

/// A published message, a keyspace notification or a `MONITOR` line.
pub struct Message {
    /// This is never `Pattern`.
    pub kind: SubscriptionKind,
    pub channel: Box<[u8]>,
    pub payload: Box<[u8]>,
    /// Whether the message stays on this server, as notifications and `MONITOR` lines do.
    pub is_local: bool,
}

impl Message {
    /// Returns the memory that the message is counted as while it waits in a queue.
    pub fn queued_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 128;
        self.channel.len() + self.payload.len() + OVERHEAD_BYTES
    }

    /// Makes the `MONITOR` line of a request. `address` is `None` for a script's command. The line
    /// travels as a published message does, so it too waits for the log.
    pub fn for_monitors<'w>(
        now_micros: u64,
        db: u8,
        address: Option<SocketAddr>,
        words: impl Iterator<Item = &'w [u8]>,
    ) -> Self {
        let source = address.map_or("lua".into(), |address| address.to_string());
        let seconds = now_micros / 1_000_000;
        let micros = now_micros % 1_000_000;
        let mut line = format!("{seconds}.{micros:06} [{db} {source}]");
        let mut room = MONITORED_BYTES_MAX;
        for word in words {
            quote(&word[..word.len().min(room)], &mut line);
            match room.checked_sub(word.len() + 3) {
                Some(left) => room = left,
                None => {
                    quote(b"... (cut short)", &mut line);
                    break;
                }
            }
        }
        Self {
            kind: SubscriptionKind::Monitor,
            channel: Box::default(),
            payload: line.into_bytes().into(),
            is_local: true,
        }
    }

    pub fn is_for_monitors(&self) -> bool {
        self.kind == SubscriptionKind::Monitor
    }

    /// Writes the message for a subscriber, which may have matched it with a `pattern`.
    pub fn write(&self, pattern: Option<&[u8]>, out: &mut Reply) {
        if self.is_for_monitors() {
            return out.simple(str::from_utf8(&self.payload).expect("the line is escaped"));
        }
        match pattern {
            Some(pattern) => {
                out.push(4);
                out.bulk(SubscriptionKind::Pattern.word("message"));
                out.bulk(pattern);
            }
            None => {
                out.push(3);
                out.bulk(self.kind.word("message"));
            }
        }
        out.bulk(&self.channel);
        out.bulk(&self.payload);
    }
}

/// Appends a word in quotes. Redis leaves single quotes as they are, and its clients count on that.
fn quote(word: &[u8], line: &mut String) {
    line.push_str(" \"");
    for byte in word {
        match byte {
            b'\'' => line.push('\''),
            _ => write!(line, "{}", byte.escape_ascii()).expect("a string takes every write"),
        }
    }
    line.push('"');
}
