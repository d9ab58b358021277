//! Keeps passwords out of what is shown of a request, in `SLOWLOG`, `MONITOR` and errors.
//!
//! It hides too much rather than too little, since a request may be malformed.

use std::borrow::Cow;

use crate::commands::Command;
use crate::commands::settings::setting_named;
use crate::resp::{REDACTED, Request, announces_password, excerpt, holds_password};

/// An unknown command's name, and the arguments that its error quotes.
const QUOTED_WORDS_MAX: usize = 5;

/// For a request that may have another one among its words, the first word that is to be hidden.
fn first_hidden_within(request: Request) -> usize {
    let find = |(index, word)| match word {
        _ if holds_password(word) => Some(index),
        _ => announces_password(word).then_some(index + 1),
    };
    request
        .words()
        .enumerate()
        .find_map(find)
        .unwrap_or(usize::MAX)
}

/// The arguments of a command that does not exist, for quoting in the error.
pub fn unknown_arguments(request: Request<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    let name = excerpt(request.get(0).unwrap_or_default()).to_ascii_lowercase();
    let resembles = |known: &&str| strsim::damerau_levenshtein(&name, known) <= 1;
    let hidden_from = if ["auth", "hello"].iter().any(resembles) {
        1
    } else {
        first_hidden_within(request.slice(0..request.len().min(QUOTED_WORDS_MAX)))
    };
    let words = request.words().enumerate().take(QUOTED_WORDS_MAX).skip(1);
    words.map(move |(index, word)| {
        if index < hidden_from {
            excerpt(word)
        } else {
            REDACTED.into()
        }
    })
}

/// The words of a request that has run, for `SLOWLOG` and `MONITOR`.
pub fn shown_words<'r>(command: &Command, request: Request<'r>) -> impl Iterator<Item = &'r [u8]> {
    let name = command.name;
    let hidden_from = match name {
        "auth" | "hello" => 1,
        "acl|setuser" | "config|set" => 2,
        "command|getkeys" => first_hidden_within(request).min(3),
        "acl|dryrun" => first_hidden_within(request).min(4),
        "eval" | "eval_ro" | "evalsha" | "evalsha_ro" | "fcall" | "fcall_ro" | "script|load"
        | "function|load" | "config|get" | "command|info" | "command|docs" => {
            first_hidden_within(request)
        }
        _ => usize::MAX,
    };
    let is_harmless = move |index: usize, word: &[u8]| match (name, index) {
        ("hello", 1) => matches!(word, b"2" | b"3"),
        ("hello", 2) => is_hello_option(word),
        ("config|set", _) if index.is_multiple_of(2) => setting_named(word).is_some(),
        ("config|set", _) => {
            let setting = request.get(index - 1).and_then(setting_named);
            setting.is_some_and(|setting| !setting.is_secret())
        }
        _ => false,
    };
    request.words().enumerate().map(move |(index, word)| {
        if index < hidden_from || is_harmless(index, word) {
            word
        } else {
            REDACTED.as_bytes()
        }
    })
}

pub fn is_hello_option(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"auth") || word.eq_ignore_ascii_case(b"setname")
}
