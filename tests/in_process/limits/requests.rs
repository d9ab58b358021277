//! These tests cover the size limits of requests and replies.

use super::{Client, assert_starts, wants_large};
use crate::config::{Config, Durability};
use crate::resp::{Parsed, Parser, ProtocolError, RequestLimits};
use crate::tests::rig::config;

fn parse(mut input: Vec<u8>, limits: RequestLimits) -> Result<Parsed, ProtocolError> {
    Parser::default().next(&mut input, &mut Vec::new(), limits)
}

fn with_words(words: usize) -> Result<Parsed, ProtocolError> {
    Ok(Parsed::Request { words })
}

/// Returns a request of `count` words, each of `len` bytes.
fn request(count: usize, len: usize) -> Vec<u8> {
    let word = format!("${len}\r\n{}\r\n", "x".repeat(len));
    (format!("*{count}\r\n") + &word.repeat(count)).into()
}

/// Returns a request of two words that is `bytes` long without its last line end, which does not
/// count.
fn request_of_size(bytes: usize) -> Vec<u8> {
    let first = bytes / 2;
    let framing = format!("*2\r\n${first}\r\n\r\n${first}\r\n").len();
    let mut input = b"*2\r\n".to_vec();
    for len in [first, bytes - first - framing] {
        input.extend_from_slice(format!("${len}\r\n{}\r\n", "x".repeat(len)).as_bytes());
    }
    assert_eq!(input.len(), bytes + 2);
    input
}

fn inline(bytes: usize) -> Vec<u8> {
    ("x".repeat(bytes - 2) + "\r\n").into()
}

#[test]
fn a_request_has_its_stated_bytes_and_words() {
    let limits = RequestLimits::with_word_bytes(512 << 20);
    assert_eq!(parse(inline(64 << 10), limits), with_words(1));
    assert_eq!(
        parse(inline((64 << 10) + 1), limits),
        Err(ProtocolError::InlineTooLong)
    );

    let bytes = if wants_large() { 1 << 30 } else { 1 << 20 };
    let sized = limits.and_request_bytes(bytes);
    assert_eq!(parse(request_of_size(bytes), sized), with_words(2));
    let refusal = Err(ProtocolError::RequestTooLarge(bytes));
    assert_eq!(parse(request_of_size(bytes + 1), sized), refusal);

    assert_eq!(
        parse(b"*16777216\r\n".into(), limits),
        Ok(Parsed::Incomplete)
    );
    assert_eq!(
        parse(b"*16777217\r\n".into(), limits),
        Err(ProtocolError::WordCount)
    );
    if wants_large() {
        assert_eq!(parse(request(1 << 24, 1), limits), with_words(1 << 24));
    }
}

#[test]
fn a_request_before_the_login_is_small() {
    let limits = RequestLimits::before_login(Some("sesame"));
    let bytes = (4 << 10) + "sesame".len();
    for (input, outcome) in [
        (request_of_size(bytes), with_words(2)),
        (request_of_size(bytes + 1), Ok(Parsed::Oversized)),
        (request(10, 1), with_words(10)),
        (request(11, 1), Err(ProtocolError::WordCount)),
        (request(1, 16 << 10), Ok(Parsed::Oversized)),
        (request(1, (16 << 10) + 1), Err(ProtocolError::WordLength)),
        (inline(bytes), with_words(1)),
        (inline(bytes + 1), Err(ProtocolError::InlineTooLong)),
    ] {
        assert_eq!(parse(input, limits), outcome);
    }
}

#[test]
fn a_reply_can_be_as_large_as_its_limit() {
    let limit = if wants_large() { 1 << 30 } else { 1 << 20 };
    let mut client = Client::with_config(Config {
        max_reply_bytes: limit,
        ..config(Durability::Memory)
    });
    // The array's header takes 6 bytes, so the last string is that much shorter.
    let part = limit / 128;
    let len = part - format!("${part}\r\n\r\n").len();
    client.ask([
        "MSET",
        "part",
        &"x".repeat(len),
        "last",
        &"x".repeat(len - 6),
    ]);
    let mget = format!("MGET{} last", " part".repeat(127));
    assert_eq!(client.call(mget.split(' ')).len(), limit);
    // The limit is checked before the framing of the last string is known.
    client.ask(["APPEND", "last", &"x".repeat(32)]);
    assert_starts(
        client.call(mget.split(' ')),
        "-ERR the reply would be larger than",
    );
}
