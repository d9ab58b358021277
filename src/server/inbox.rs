//! A connection's input, and the run of its requests through the shard.

use std::collections::VecDeque;
use std::ops::Range;

use arrayvec::ArrayVec;
use bytes::{Buf, BytesMut};

use super::round::Round;
use crate::commands::{Command, Flags, Handler, Replies, Subscribing, lookup};
use crate::resp::{Parsed, Parser, ProtocolError, Request, RequestLimits, WordSpan};
use crate::routing::hash_slot;
use crate::shard::{Outcome, Resolved, Session, Shard};
use crate::store::PREFETCH_MAX;

/// This many requests are parsed ahead, so that the cache misses on their keys overlap.
pub const BATCH: usize = PREFETCH_MAX;
/// With this much to send, the connection sends it before it runs more.
pub const REPLY_BYTES_PER_TURN: usize = 64 << 10;
/// A short request can write much, as `COPY` does. After this much, other connections get a go.
pub const OP_BYTES_PER_TURN: u64 = 1 << 20;
/// The same before the client has logged in.
const LOGIN_REPLY_BYTES: usize = 1 << 10;
const READ_BYTES_MIN: usize = 1 << 10;
const READ_BYTES_MAX: usize = 64 << 10;
/// A larger buffer is given back once it is mostly unused.
const KEPT_BYTES_MAX: usize = 4 * READ_BYTES_MAX;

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
    /// The most that this allocation of the buffer has held.
    peak_len: usize,
    parser: Parser,
    spans: Vec<WordSpan>,
    pending: VecDeque<Pending>,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let unused = Some(self.peak_len).filter(|len| *len > KEPT_BYTES_MAX);
        self.buffer.len().max(unused.unwrap_or(0)) + size_of_val(&self.spans[..])
    }

    /// How much memory it keeps for input that has not come yet.
    pub fn spare_bytes(&self) -> usize {
        let unused_spans = self.spans.capacity() - self.spans.len();
        self.read_bytes
            .max(self.peak_len)
            .saturating_sub(self.len())
            + unused_spans * size_of::<WordSpan>()
    }

    /// Gives back that memory, and begins with small reads again.
    pub fn shrink_to_fit(&mut self) {
        self.read_bytes = 0;
        self.shrink_buffer();
    }

    fn shrink_buffer(&mut self) {
        self.buffer = self.buffer[..].into();
        self.peak_len = self.buffer.len();
        self.spans.shrink_to_fit();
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

    /// The one that `run` has stopped at.
    pub fn next_request(&self) -> Request<'_> {
        let Some(Pending::Request(words)) = self.pending.front() else {
            unreachable!("only a request makes it wait");
        };
        Request::new(&self.buffer, &self.spans[words.clone()])
    }

    pub fn next_command(&self) -> &'static Command {
        lookup(self.next_request()).expect("it was admitted").0
    }

    pub fn may_hold_up_replies(&self) -> bool {
        self.next_command().flags.contains(Flags::BLOCKING)
    }

    /// It has been answered elsewhere.
    pub fn skip_request(&mut self) {
        self.pending.pop_front();
    }

    /// What is for other shards goes into `round`, which must be finished before the next call.
    pub fn run(&mut self, shard: &mut Shard, session: &mut Session, round: &mut Round) -> Pause {
        shard.update_routes();
        shard.update_users();
        let mut bytes_run = 0;
        let committed_max = shard.committed_bytes() + OP_BYTES_PER_TURN;
        loop {
            if self.pending.is_empty() {
                bytes_run += self.release();
                if shard.needs_auth(session) {
                    self.read_bytes = 0;
                    if session.reply.len() >= LOGIN_REPLY_BYTES {
                        return Pause::HasMore;
                    }
                }
                if bytes_run > READ_BYTES_MAX {
                    return Pause::HasMore;
                }
                self.parse_batch(shard, session);
            }
            if self.pending.is_empty() {
                self.release();
                return Pause::NeedsInput;
            }
            if let Some(pause) = self.run_batch(shard, session, round, committed_max) {
                return pause;
            }
        }
    }

    /// Drops the input that has been dealt with, and says how much that was.
    fn release(&mut self) -> usize {
        let finished = self.parser.release(&mut self.spans);
        self.peak_len = self.peak_len.max(self.buffer.len());
        self.buffer.advance(finished);
        if self.peak_len > KEPT_BYTES_MAX && self.buffer.len() < self.peak_len / 4 {
            self.shrink_buffer();
        }
        finished
    }

    fn parse_batch(&mut self, shard: &Shard, session: &Session) {
        let config = shard.config();
        // What follows an `AUTH` must be parsed under the limits that it lifts.
        let (limits, count) = match shard.needs_auth(session) {
            true => (
                RequestLimits::before_login(config.requirepass.as_deref()),
                1,
            ),
            false => (
                RequestLimits::with_word_bytes(config.max_value_bytes.max(config.max_key_bytes))
                    .and_request_bytes(config.max_request_bytes),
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
        round: &mut Round,
        committed_max: u64,
    ) -> Option<Pause> {
        let request = |words: &Range<usize>| Request::new(&self.buffer, &self.spans[words.clone()]);
        let requests = self.pending.iter().map(|pending| match pending {
            Pending::Request(words) => Some(request(words)),
            _ => None,
        });
        for resolved in &mut resolve(requests, shard, session, round.has_been_used) {
            match self.pending.front()? {
                Pending::Request(words) => {
                    let (request, resolved) = (request(words), resolved.take().expect("see above"));
                    let command = resolved.as_ref().ok().map(|(command, _)| *command);
                    let is_plain = |session: &Session| {
                        session.client.replies != Replies::SkipNext
                            && command.is_some_and(|command| is_plain(command, request))
                    };
                    if round.is_open() && !is_plain(session) {
                        return Some(Pause::HasMore);
                    }
                    match shard.execute(session, request, resolved) {
                        Outcome::Done => {}
                        Outcome::Elsewhere(slot) if round.is_open() || is_plain(session) => {
                            let (home, owner) = (shard.index(), shard.owner(slot));
                            round.add(home, owner, slot, request, session);
                        }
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

/// Whether a request acts on its keys alone and cannot block, so that it may run beside earlier
/// ones on other shards.
#[inline]
fn is_plain(command: &Command, request: Request) -> bool {
    matches!(command.handler, Handler::Data(_) | Handler::Script(_))
        && !command.flags.contains(Flags::BLOCKING)
        && command.keys.of(request).next().is_some()
}

/// Looks up the first `BATCH` of `requests`, and prepares the shard for them.
#[inline]
pub fn resolve<'r>(
    requests: impl Iterator<Item = Option<Request<'r>>>,
    shard: &mut Shard,
    session: &Session,
    expects_foreign_keys: bool,
) -> ArrayVec<Option<Resolved<'r>>, BATCH> {
    let (mut resolved, mut keys) = (ArrayVec::new(), ArrayVec::<_, BATCH>::new());
    for request in requests.take(BATCH) {
        resolved.push(request.map(lookup));
        if let (Some(request), Some(Some(Ok((command, _))))) = (request, resolved.last())
            && let Some(key) = command.keys.of(request).next()
            && (!expects_foreign_keys || shard.owner(hash_slot(key)) == shard.index())
        {
            keys.push((
                key,
                command.element_at.and_then(|at| request.get(at.into())),
            ));
        }
    }
    if keys.len() > 1 {
        let database = shard.keyspace().database(session.client.db);
        database.prefetch(keys.iter().copied());
    }
    shard.read_clock();
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Durability;
    use crate::tests::rig::{Rig, config};

    #[test]
    fn an_inline_command_is_held_to_the_limit_on_values() {
        let mut config = config(Durability::Memory);
        (config.max_key_bytes, config.max_value_bytes) = (1024, 1024);
        let mut rig = Rig::new(config);
        let (mut session, mut inbox) = (rig.connect(), Inbox::default());
        let lines = [1024, 1025].map(|len| format!("RPUSH list {}\r\n", "x".repeat(len)));
        (inbox.with_room()).extend_from_slice(lines.concat().as_bytes());
        inbox.run(&mut rig.shard, &mut session, &mut Round::default());
        assert!(session.reply.bytes().starts_with(b":1\r\n-ERR"));
        assert_eq!(rig.ask("LLEN list"), "1");
    }

    #[test]
    fn the_room_of_a_large_request_is_given_back_although_the_next_has_begun() {
        let mut rig = Rig::new(config(Durability::Memory));
        let (mut session, mut inbox) = (rig.connect(), Inbox::default());
        let input = format!(
            "*2\r\n$6\r\nEXISTS\r\n$900000\r\n{}\r\n*",
            "x".repeat(900_000)
        );
        inbox.with_room().extend_from_slice(input.as_bytes());
        inbox.run(&mut rig.shard, &mut session, &mut Round::default());
        assert_eq!(session.reply.bytes(), b":0\r\n");
        assert!(inbox.len() == 1 && !inbox.buffer.try_reclaim(KEPT_BYTES_MAX));
    }

    #[test]
    fn a_pipeline_of_short_but_heavy_writes_makes_way_for_others() {
        let mut rig = Rig::new(config(Durability::Memory));
        assert_eq!(rig.ask("SETRANGE source 599999 x"), "600000");
        let (mut session, mut inbox) = (rig.connect(), Inbox::default());
        let pipeline = "COPY source copy REPLACE\r\n".repeat(10);
        inbox.with_room().extend_from_slice(pipeline.as_bytes());
        let pause = inbox.run(&mut rig.shard, &mut session, &mut Round::default());
        assert!(pause == Pause::HasMore);
        assert_eq!(session.reply.bytes(), b":1\r\n:1\r\n");
    }
}
