//! Keeps passwords out of what is shown of a request.

use crate::commands::Command;
use crate::commands::settings::setting_named;
use crate::resp::Request;

/// It hides too much rather than too little, since a request may be malformed.
pub fn shown_words<'r>(command: &Command, request: Request<'r>) -> impl Iterator<Item = &'r [u8]> {
    let hidden_from = match command.name {
        "auth" => 1,
        "hello" | "acl|setuser" | "config|set" => 2,
        "acl|dryrun" => 4,
        _ => usize::MAX,
    };
    let name = command.name;
    let is_harmless = move |index: usize, word: &[u8]| {
        let before = request.get(index - 1).unwrap_or_default();
        match name {
            "hello" => {
                index == 2
                    && (word.eq_ignore_ascii_case(b"auth") || word.eq_ignore_ascii_case(b"setname"))
            }
            "config|set" if index.is_multiple_of(2) => setting_named(word).is_some(),
            "config|set" => setting_named(before).is_some_and(|setting| !setting.is_secret()),
            _ => false,
        }
    };
    request.words().enumerate().map(move |(index, word)| {
        match index < hidden_from || is_harmless(index, word) {
            true => word,
            false => b"(redacted)",
        }
    })
}
