//! These fuzz targets cover what clients send.

use super::small_config;
use crate::resp::{OwnedRequest, Parsed, Parser, ProtocolError, Request, RequestLimits};
use crate::shard::{ChangeFeedState, Outcome, Session};
use crate::tests::rig::Rig;

/// A parse gives each request's words (`None` if it was oversized), the error that ended the input,
/// and the most bytes that were buffered.
type ParseResult = (Vec<Option<Vec<Vec<u8>>>>, Option<ProtocolError>, usize);

fn parse_in_pieces(input: &[u8], piece: usize, limits: RequestLimits) -> ParseResult {
    let mut parser = Parser::default();
    let mut buffer = vec![];
    let mut spans = vec![];
    let mut found = vec![];
    let mut held = 0;
    for piece in input.chunks(piece) {
        buffer.extend_from_slice(piece);
        loop {
            match parser.next(&mut buffer, &mut spans, limits) {
                Ok(Parsed::Request { words }) => {
                    let request = Request::new(&buffer, &spans[spans.len() - words..]);
                    found.push(Some(request.words().map(Vec::from).collect()));
                }
                Ok(Parsed::Oversized) => found.push(None),
                Ok(Parsed::Incomplete) => break,
                Err(error) => return (found, Some(error), held),
            }
        }
        buffer.drain(..parser.release(&mut spans));
        held = buffer.len().max(held);
    }
    (found, None, held)
}

/// Fuzzes the parser. The input must parse the same however it is split, and the input of an
/// unauthenticated client must never be buffered past the limit.
pub fn resp(input: &[u8]) {
    let Some((piece, input)) = input.split_first() else {
        return;
    };
    let piece = usize::from(*piece) + 1;
    let limits = RequestLimits::with_word_bytes(100);
    let [cut, whole] = [piece, usize::MAX].map(|piece| parse_in_pieces(input, piece, limits));
    assert_eq!((cut.0, cut.1), (whole.0, whole.1));
    let limits = RequestLimits::before_login(None).and_request_bytes(200);
    assert!(parse_in_pieces(input, piece, limits).2 < 250);
}

/// Fuzzes the commands. Each line is an inline command, except that `+N` moves the clock and `>`
/// switches to the other connection. The replies must be well formed, and the log must replay to
/// the same data.
pub fn commands(input: &[u8]) {
    let mut rig = Rig::new(small_config());
    let mut sessions = [rig.connect(), rig.connect()];
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        match line {
            [b'+', ms @ ..] => rig.clock.advance_ms(
                ms.iter()
                    .fold(1, |sum, byte| sum % 10_000 * 3 + i64::from(*byte)),
            ),
            [b'>', ..] => sessions.swap(0, 1),
            _ => {
                let (requests, ..) =
                    parse_in_pieces(line, usize::MAX, RequestLimits::with_word_bytes(1000));
                for words in requests.into_iter().flatten() {
                    run(&mut rig, &mut sessions[0], &words.iter().collect());
                }
            }
        }
    }
    rig.shard.context.set_config(small_config());
    rig.check_replay();
}

/// Runs one request. A command that blocks is left waiting on the shard, and its connection is
/// replaced.
fn run(rig: &mut Rig, session: &mut Session, request: &OwnedRequest) {
    let mut attempts = std::iter::repeat_with(|| {
        let outcome = rig.execute(session, request.borrow());
        rig.settle();
        outcome
    });
    let outcome = attempts
        .by_ref()
        .take(5)
        .find(|outcome| *outcome != Outcome::Stalled);
    let mut replies = session.reply.bytes();
    while !replies.is_empty() {
        skip_reply(&mut replies);
    }
    session.reply.clear();
    let client = &session.client;
    if outcome != Some(Outcome::Done)
        || client.closing
        || !matches!(client.change_feed, ChangeFeedState::Off)
    {
        rig.shard.sessions.unpause();
        rig.shard.context.set_config(small_config());
        let old = std::mem::replace(session, rig.connect());
        if outcome != Some(Outcome::Blocked) {
            rig.shard.close_session(old);
        }
    }
}

/// Checks that the first reply of `input` is well formed, and advances past it.
fn skip_reply(input: &mut &[u8]) {
    let end = memchr::memmem::find(input, b"\r\n").expect("the reply is cut short");
    let kind = input[0];
    let line = &input[1..end];
    assert!(
        !line.contains(&b'\n') && !line.contains(&b'\r'),
        "a line has a break"
    );
    *input = &input[end + 2..];
    let count = || str::from_utf8(line).unwrap().parse::<i64>().unwrap();
    match kind {
        b'+' | b'-' | b':' | b',' | b'#' | b'_' | b'(' => {}
        b'$' if count() == -1 => {}
        b'$' | b'=' => *input = input[count() as usize..].strip_prefix(b"\r\n").unwrap(),
        b'*' | b'>' | b'~' => {
            for _ in 0..count() {
                skip_reply(input);
            }
        }
        b'%' => {
            for _ in 0..2 * count() {
                skip_reply(input);
            }
        }
        _ => panic!("unknown reply type {kind}"),
    }
}

/// Any value that `RESTORE` accepts must be safe to use with these commands.
const COMMANDS_ON_RESTORED_KEY: &str = "DUMP k|MEMORY USAGE k|COPY k other|APPEND k x|PFCOUNT k|PFADD k x|LRANGE k 0 -1|LPOP k|HGETALL k\
    |HTTL k FIELDS 1 a|HINCRBY k a 1|SPOP k|ZINCRBY k 1 a|ZPOPMIN k|GEOPOS k a b|XINFO STREAM k FULL|XINFO GROUPS k\
    |XINFO CONSUMERS k g|XADD k * f v|XREADGROUP GROUP g c STREAMS k >|XREADGROUP GROUP g c STREAMS k 0\
    |XPENDING k g - + 9|XAUTOCLAIM k g d 0 0|XTRIM k MAXLEN 0|JSON.GET k|JSON.CLEAR k|BF.ADD k x|BF.INFO k|SETV k 1 v\
    |LEASE k 100|SEMAPHORE k 2 100|LIMIT k 5 100|TTL k";

/// Fuzzes `RESTORE`. The input is a payload without its magic number and its checksum.
pub fn restore(input: &[u8]) {
    let mut payload = [b"RUVIODMP\x01", input].concat();
    payload.extend(crc32fast::hash(&payload).to_le_bytes());
    let mut rig = Rig::new(small_config());
    let mut session = rig.connect();
    run(
        &mut rig,
        &mut session,
        &[&b"RESTORE"[..], b"k", b"0", &payload]
            .into_iter()
            .collect(),
    );
    if rig.shard.log().last_sequence() > 0 {
        rig.check_replay();
        for command in COMMANDS_ON_RESTORED_KEY.split('|') {
            run(&mut rig, &mut session, &command.split(' ').collect());
        }
        rig.check_replay();
    }
}
