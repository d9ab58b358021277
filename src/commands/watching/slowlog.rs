//! The latest slow commands of all shards.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use super::redaction::shown_words;
use crate::commands::{Args, Client, Command, CommandError, Control, Host, Result};
use crate::resp::{Request, excerpt, parse_i64};

const WORDS_MAX: usize = 32;
const WORD_BYTES_MAX: usize = 128;

#[derive(Default)]
pub struct SlowLog(Mutex<Entries>);

#[derive(Default)]
pub(super) struct Entries {
    pub newest_first: VecDeque<Entry>,
    next_id: u64,
}

pub(super) struct Entry {
    id: u64,
    unix_seconds: u64,
    micros: u64,
    words: Vec<Vec<u8>>,
    address: SocketAddr,
    client_name: String,
}

/// As long as the settings now allow.
pub(super) fn entries(host: &dyn Host) -> MutexGuard<'_, Entries> {
    let mut entries = host.slow_log().0.lock().expect("no holder panics");
    entries.newest_first.truncate(host.config().slowlog_max_len);
    entries
}

pub fn note_slow(
    host: &dyn Host,
    client: &Client,
    command: &Command,
    request: Request,
    micros: u64,
) {
    let shorten = |word: &[u8]| match word.len().saturating_sub(WORD_BYTES_MAX) {
        0 => word.to_vec(),
        more => [
            &word[..WORD_BYTES_MAX],
            format!("... ({more} more bytes)").as_bytes(),
        ]
        .concat(),
    };
    let mut words = Vec::from_iter(shown_words(command, request).take(WORDS_MAX).map(shorten));
    if request.len() > WORDS_MAX {
        words[WORDS_MAX - 1] =
            format!("... ({} more arguments)", request.len() - WORDS_MAX + 1).into();
    }
    let entries = &mut *entries(host);
    entries.newest_first.push_front(Entry {
        id: entries.next_id,
        unix_seconds: host.now_micros() / 1_000_000,
        micros,
        words,
        address: client.address,
        client_name: excerpt(client.labels.name.as_bytes()).into(),
    });
    entries.next_id += 1;
}

pub fn get(cx: &mut Control, args: Args) -> Result {
    let count = args.optional_count(|args| match parse_i64(args.bytes()?) {
        Some(count @ -1..) => Ok(count.try_into().unwrap_or(usize::MAX)),
        _ => Err(CommandError::fixed(
            "ERR count should be greater than or equal to -1",
        )),
    })?;
    let (entries, reply) = (entries(cx.host), &mut *cx.reply);
    let shown = entries.newest_first.iter().take(count.unwrap_or(10));
    reply.array(shown.len());
    for entry in shown {
        reply.array(6);
        for number in [entry.id, entry.unix_seconds, entry.micros] {
            reply.integer(number as i64);
        }
        reply.bulks(&entry.words);
        reply.bulk(entry.address.to_string());
        reply.bulk(&entry.client_name);
    }
    Ok(())
}
