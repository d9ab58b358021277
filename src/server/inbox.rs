//! A connection's input, and the run of its requests through the shard.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, BytesMut};

use crate::commands::{Subscribing, lookup};
use crate::resp::{Parsed, Parser, ProtocolError, Request, RequestLimits, Span};
use crate::shard::{Outcome, Resolved, Session, Shard};
use crate::store::PREFETCH_MAX;

/// This many requests are parsed ahead, so that the cache misses on their keys overlap.
const BATCH: usize = PREFETCH_MAX;
/// With this much to send, the connection sends it before it runs more.
const REPLY_BYTES_PER_TURN: usize = 64 << 10;
/// A short request can write much, as `COPY` does. After this much, other connections get a go.
const OP_BYTES_PER_TURN: u64 = 1 << 20;
const READ_BYTES_MIN: usize = 1 << 10;
const READ_BYTES_MAX: usize = 64 << 10;

/// Why `Inbox::run` has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    NeedsInput,
    HasMore,
    Waits(Outcome),
    Closes,
}

#[derive(Clone)]
enum Pending {
    /// Its words, in `spans`.
    Request(Range<usize>),
    Oversized,
    Malformed(ProtocolError),
}

#[derive(Default)]
pub struct Inbox {
    buffer: BytesMut,
    /// Grows for a client that sends much at once, so that an idle one holds little.
    read_bytes: usize,
    parser: Parser,
    spans: Vec<Span>,
    pending: VecDeque<Pending>,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The buffer, with room for a read.
    pub fn with_room(&mut self) -> &mut BytesMut {
        self.buffer.reserve(self.read_bytes.max(READ_BYTES_MIN));
        &mut self.buffer
    }

    /// Says whether the last read filled the buffer, so that more is likely to be there.
    pub fn note_read(&mut self, len: usize) -> bool {
        self.read_bytes = self.read_bytes.max(2 * len).min(READ_BYTES_MAX);
        self.buffer.len() == self.buffer.capacity()
    }

    pub fn run(&mut self, shard: &mut Shard, session: &mut Session) -> Pause {
        let mut bytes_run = 0;
        let committed_max = shard.committed_bytes() + OP_BYTES_PER_TURN;
        loop {
            if self.pending.is_empty() {
                bytes_run += self.release();
                if bytes_run > READ_BYTES_MAX {
                    return Pause::HasMore;
                }
                self.parse_batch(shard, session);
            }
            if self.pending.is_empty() {
                self.release();
                return Pause::NeedsInput;
            }
            if let Some(pause) = self.run_batch(shard, session, committed_max) {
                return pause;
            }
        }
    }

    /// Drops the input that has been dealt with, and says how much that was.
    fn release(&mut self) -> usize {
        let finished = self.parser.release(&mut self.spans);
        self.buffer.advance(finished);
        if self.buffer.is_empty() && self.buffer.try_reclaim(4 * READ_BYTES_MAX) {
            (self.buffer, self.spans) = Default::default();
        }
        finished
    }

    fn parse_batch(&mut self, shard: &Shard, session: &Session) {
        let config = shard.config();
        // What follows an `AUTH` must be parsed under the limits that it lifts.
        let (limits, count) = match shard.needs_auth(session) {
            true => (RequestLimits::UNAUTHENTICATED, 1),
            false => (
                RequestLimits::with_word_bytes(config.max_value_bytes.max(config.max_key_bytes)),
                BATCH,
            ),
        };
        while self.pending.len() < count {
            self.pending.push_back(
                match self.parser.next(&mut self.buffer, &mut self.spans, limits) {
                    Ok(Parsed::Request { words }) => {
                        Pending::Request(self.spans.len() - words..self.spans.len())
                    }
                    Ok(Parsed::Oversized) => Pending::Oversized,
                    Ok(Parsed::Incomplete) => return,
                    Err(error) => return self.pending.push_back(Pending::Malformed(error)),
                },
            );
        }
    }

    fn run_batch(
        &mut self,
        shard: &mut Shard,
        session: &mut Session,
        committed_max: u64,
    ) -> Option<Pause> {
        let request = |words: &Range<usize>| Request::new(&self.buffer, &self.spans[words.clone()]);
        let mut resolved: [Option<Resolved>; BATCH] = Default::default();
        let mut first_keys = [None; BATCH];
        for (index, pending) in self.pending.iter().enumerate() {
            if let Pending::Request(words) = pending
                && let Ok((command, _)) = resolved[index].insert(lookup(request(words)))
            {
                first_keys[index] = command.keys.of(request(words)).next();
            }
        }
        if self.pending.len() > 1 {
            shard
                .keyspace()
                .database(session.client.db)
                .prefetch(first_keys.into_iter().flatten());
        }

        shard.read_clock();
        for resolved in &mut resolved {
            match self.pending.front()? {
                Pending::Request(words) => {
                    match shard.execute(
                        session,
                        request(words),
                        resolved.take().expect("see above"),
                    ) {
                        Outcome::Done => {}
                        outcome => return Some(Pause::Waits(outcome)),
                    }
                }
                Pending::Oversized => shard.refuse_oversized(session),
                Pending::Malformed(error) => {
                    session.reply.error(&format!("ERR Protocol error: {error}"));
                    session.client.closing = true;
                }
            }
            self.pending.pop_front();
            if session.client.closing {
                return Some(Pause::Closes);
            }
            if matches!(session.client.subscribing, Subscribing::Ordered(_))
                || session.reply.len() >= REPLY_BYTES_PER_TURN
                || shard.committed_bytes() >= committed_max
            {
                return Some(Pause::HasMore);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Durability;
    use crate::tests::rig::{Rig, config};

    #[test]
    fn a_pipeline_of_short_but_heavy_writes_makes_way_for_others() {
        let mut rig = Rig::new(config(Durability::Memory));
        assert_eq!(rig.ask("SETRANGE source 599999 x"), "600000");
        let (mut session, mut inbox) = (rig.connect(), Inbox::default());
        let pipeline = "COPY source copy REPLACE\r\n".repeat(10);
        inbox.with_room().extend_from_slice(pipeline.as_bytes());
        assert!(inbox.run(&mut rig.shard, &mut session) == Pause::HasMore);
        assert_eq!(session.reply.bytes(), b":1\r\n:1\r\n");
    }
}
