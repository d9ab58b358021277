//! `MONITOR`. Its lines travel as published messages do, so they too wait for the log.

use std::fmt::Write;

use super::redaction::shown_words;
use crate::commands::pubsub::Kind;
use crate::commands::{Args, Client, Command, Control, Message, Result};
use crate::resp::Request;

/// Of one request's words.
const SHOWN_BYTES_MAX: usize = 64 << 10;

pub fn monitor(cx: &mut Control, _: Args) -> Result {
    (cx.host.broker()).edit(|broker| broker.subscribe(cx.client.id, Kind::Monitor, b""));
    cx.client.is_listening = true;
    cx.reply.ok();
    Ok(())
}

pub fn monitor_line(
    client: &Client,
    is_in_script: bool,
    command: &Command,
    request: Request,
    now_micros: u64,
) -> Message {
    let source = if is_in_script {
        "lua".into()
    } else {
        client.address.to_string()
    };
    let (seconds, micros) = (now_micros / 1_000_000, now_micros % 1_000_000);
    let (mut line, mut room) = (
        format!("{seconds}.{micros:06} [{} {source}]", client.db),
        SHOWN_BYTES_MAX,
    );
    for word in shown_words(command, request) {
        quote(&word[..word.len().min(room)], &mut line);
        match room.checked_sub(word.len() + 3) {
            Some(left) => room = left,
            None => {
                quote(b"... (cut short)", &mut line);
                break;
            }
        }
    }
    Message {
        kind: Kind::Monitor,
        channel: Box::default(),
        payload: line.into_bytes().into(),
    }
}

/// Redis leaves single quotes as they are, and its clients count on that.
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
