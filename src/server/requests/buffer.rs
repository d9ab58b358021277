//! The request buffer holds a connection's input, parses it, and runs the requests on the shard.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, BytesMut};

use super::fan_out::FanOut;
use super::resolve::{
    BATCH_REQUESTS_MAX, OP_BYTES_PER_ITERATION, REPLY_BYTES_PER_ITERATION, resolve,
};
use crate::admin;
use crate::commands::{Command, Flags, Handler};
use crate::resp::{Parsed, Parser, ProtocolError, Request, RequestLimits, WordSpan};
use crate::shard::{ChangeFeedState, Outcome, Replies, Session, Shard};

/// A client that has not logged in is sent its replies once they reach this size.
const LOGIN_REPLY_BYTES: usize = 1 << 10;
const READ_BYTES_MIN: usize = 1 << 10;
const READ_BYTES_MAX: usize = 64 << 10;
/// A buffer larger than this is shrunk once it is mostly unused.
const KEPT_BYTES_MAX: usize = 4 * READ_BYTES_MAX;

/// The reason why `RequestBuffer::run` has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    /// Every complete request has run.
    NeedsInput,
    /// The connection has done enough for one iteration, and more requests may be ready.
    HasMore,
    /// The next request could not finish, for the given reason.
    Waits(Outcome),
    /// The connection is to be closed once its replies are sent.
    Closes,
}

/// A request that has been parsed and has not run.
#[derive(Clone)]
enum Pending {
    /// The indexes of the request's words in `spans`.
    Request(Range<usize>),
    Oversized,
    Malformed(ProtocolError),
}

/// The bytes that a client has sent, and the requests parsed from them that have not run yet.
#[derive(Default)]
pub struct RequestBuffer {
    buffer: BytesMut,
    /// The size of the next read. It grows for a client that sends much at once, so that an idle
    /// client holds little.
    read_bytes: usize,
    /// The most that this allocation of the buffer has held.
    peak_len: usize,
    parser: Parser,
    spans: Vec<WordSpan>,
    pending: VecDeque<Pending>,
}

impl RequestBuffer {
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let unused = Some(self.peak_len).filter(|len| *len > KEPT_BYTES_MAX);
        self.buffer.len().max(unused.unwrap_or(0)) + size_of_val(&self.spans[..])
    }

    /// Returns how much memory is held for input that has not arrived yet.
    pub fn spare_bytes(&self) -> usize {
        let unused_spans = self.spans.capacity() - self.spans.len();
        self.read_bytes
            .max(self.peak_len)
            .saturating_sub(self.len())
            + unused_spans * size_of::<WordSpan>()
    }

    /// Frees the spare memory, and begins with small reads again.
    pub fn shrink_to_fit(&mut self) {
        self.read_bytes = 0;
        self.shrink_buffer();
    }

    fn shrink_buffer(&mut self) {
        self.buffer = self.buffer[..].into();
        self.peak_len = self.buffer.len();
        self.spans.shrink_to_fit();
    }

    /// Returns the buffer, with room for a read.
    pub fn with_room(&mut self) -> &mut BytesMut {
        self.buffer.reserve(self.read_bytes.max(READ_BYTES_MIN));
        &mut self.buffer
    }

    /// Notes a read of `len` bytes. Returns whether it filled the buffer, so that more input is
    /// likely.
    pub fn note_read(&mut self, len: usize) -> bool {
        self.read_bytes = self.read_bytes.max(2 * len).min(READ_BYTES_MAX);
        self.buffer.len() == self.buffer.capacity()
    }

    /// Returns the request at which `run` has stopped.
    pub fn next_request(&self) -> Request<'_> {
        let Some(Pending::Request(words)) = self.pending.front() else {
            unreachable!("only a well-formed request can wait");
        };
        Request::new(&self.buffer, &self.spans[words.clone()])
    }

    pub fn next_command(&self) -> &'static Command {
        let found = admin::commands().table.lookup(self.next_request());
        let (command, _) = found.expect("a waiting request has a known command");
        command
    }

    pub fn may_hold_up_replies(&self) -> bool {
        self.next_command().flags.contains(Flags::BLOCKING)
    }

    /// Drops the next request, which another shard has answered.
    pub fn skip_request(&mut self) {
        self.pending.pop_front();
    }

    /// Runs requests until there is a reason to stop. Requests for other shards go into `fan_out`,
    /// which must be finished before the next call.
    pub fn run(
        &mut self,
        shard: &mut Shard,
        session: &mut Session,
        fan_out: &mut FanOut,
    ) -> StopReason {
        shard.update_routes();
        shard.update_users();
        let mut bytes_run = 0;
        let committed_max = shard.log().op_bytes() + OP_BYTES_PER_ITERATION;
        loop {
            if self.pending.is_empty() {
                bytes_run += self.release();
                if shard.needs_auth(session) {
                    self.read_bytes = 0;
                    if session.reply.len() >= LOGIN_REPLY_BYTES {
                        return StopReason::HasMore;
                    }
                }
                if bytes_run > READ_BYTES_MAX {
                    return StopReason::HasMore;
                }
                self.parse_batch(shard, session);
            }
            if self.pending.is_empty() {
                self.release();
                return StopReason::NeedsInput;
            }
            if let Some(stop_reason) = self.run_batch(shard, session, fan_out, committed_max) {
                return stop_reason;
            }
        }
    }

    /// Drops the input of the finished requests, and returns its length.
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
        let (limits, count) = if shard.needs_auth(session) {
            (
                RequestLimits::before_login(config.requirepass.as_deref()),
                1,
            )
        } else {
            (
                RequestLimits::with_word_bytes(config.max_value_bytes.max(config.max_key_bytes))
                    .and_request_bytes(config.max_request_bytes),
                BATCH_REQUESTS_MAX,
            )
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
        fan_out: &mut FanOut,
        committed_max: u64,
    ) -> Option<StopReason> {
        let request = |words: &Range<usize>| Request::new(&self.buffer, &self.spans[words.clone()]);
        let pending_requests = self.pending.iter().map(|pending| match pending {
            Pending::Request(words) => Some(request(words)),
            _ => None,
        });
        for resolved in &mut resolve(pending_requests, shard, session, fan_out.has_been_used) {
            match self.pending.front()? {
                Pending::Request(words) => {
                    let request = request(words);
                    let resolved = resolved.take().expect("every request has been resolved");
                    let command = resolved.as_ref().ok().map(|(command, _)| *command);
                    let can_fan_out = |session: &Session| {
                        session.client.replies != Replies::SkipNext
                            && command.is_some_and(|command| can_fan_out(command, request))
                    };
                    if fan_out.is_open() && !can_fan_out(session) {
                        return Some(StopReason::HasMore);
                    }
                    match shard.execute(session, request, resolved) {
                        Outcome::Done => {}
                        Outcome::Elsewhere(slot) if fan_out.is_open() || can_fan_out(session) => {
                            fan_out.add(shard.index(), shard.owner(slot), slot, request, session);
                        }
                        outcome => return Some(StopReason::Waits(outcome)),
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
                return Some(StopReason::Closes);
            }
            if matches!(session.client.change_feed, ChangeFeedState::Requested(_))
                || session.reply.len() >= REPLY_BYTES_PER_ITERATION
                || shard.log().op_bytes() >= committed_max
            {
                return Some(StopReason::HasMore);
            }
        }
        None
    }
}

/// Whether a request acts only on its keys and cannot block, so that it may run at the same time as
/// earlier requests on other shards.
#[inline]
fn can_fan_out(command: &Command, request: Request) -> bool {
    matches!(command.handler, Handler::Data(_) | Handler::Script(_))
        && !command.flags.contains(Flags::BLOCKING)
        && command.keys.of(request).next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Durability;
    use crate::tests::rig::{Rig, config};

    #[test]
    fn an_inline_command_is_held_to_the_limit_on_values() {
        let mut config = config(Durability::Memory);
        config.max_key_bytes = 1024;
        config.max_value_bytes = 1024;
        let mut rig = Rig::new(config);
        let mut session = rig.connect();
        let mut requests = RequestBuffer::default();
        let lines = [1024, 1025].map(|len| format!("RPUSH list {}\r\n", "x".repeat(len)));
        requests
            .with_room()
            .extend_from_slice(lines.concat().as_bytes());
        requests.run(&mut rig.shard, &mut session, &mut FanOut::default());
        assert!(session.reply.bytes().starts_with(b":1\r\n-ERR"));
        assert_eq!(rig.ask("LLEN list"), "1");
    }

    #[test]
    fn the_memory_of_a_large_request_is_freed_although_the_next_has_begun() {
        let mut rig = Rig::new(config(Durability::Memory));
        let mut session = rig.connect();
        let mut requests = RequestBuffer::default();
        let input = format!(
            "*2\r\n$6\r\nEXISTS\r\n$900000\r\n{}\r\n*",
            "x".repeat(900_000)
        );
        requests.with_room().extend_from_slice(input.as_bytes());
        requests.run(&mut rig.shard, &mut session, &mut FanOut::default());
        assert_eq!(session.reply.bytes(), b":0\r\n");
        assert!(requests.len() == 1 && !requests.buffer.try_reclaim(KEPT_BYTES_MAX));
    }

    #[test]
    fn a_pipeline_of_short_but_heavy_writes_makes_way_for_others() {
        let mut rig = Rig::new(config(Durability::Memory));
        assert_eq!(rig.ask("SETRANGE source 599999 x"), "600000");
        let mut session = rig.connect();
        let mut requests = RequestBuffer::default();
        let pipeline = "COPY source copy REPLACE\r\n".repeat(10);
        requests.with_room().extend_from_slice(pipeline.as_bytes());
        let stop_reason = requests.run(&mut rig.shard, &mut session, &mut FanOut::default());
        assert!(stop_reason == StopReason::HasMore);
        assert_eq!(session.reply.bytes(), b":1\r\n:1\r\n");
    }
}
