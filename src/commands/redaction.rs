//! Redaction keeps passwords out of what is shown of a request, in `SLOWLOG`, `MONITOR` and errors.
//!
//! It hides too much rather than too little, since a request may be malformed.

use std::borrow::Cow;

use crate::resp::{REDACTED, Request, announces_password, excerpt, holds_password};

/// An unknown command's error quotes this many words, including the name.
const QUOTED_WORDS_MAX: usize = 5;

/// The rule by which a command's arguments are hidden.
#[derive(Clone, Copy)]
pub struct Redaction {
    /// All words from this index on are hidden.
    first_hidden: usize,
    /// Whether earlier words are also hidden, from where they look like a command with a password.
    scans_words: bool,
    /// Tells the words that are shown all the same, by their index.
    is_harmless: fn(Request, usize) -> bool,
}

impl Redaction {
    /// Hides the arguments from where they look like a command with a password, as a script's can.
    pub const EMBEDDED_COMMAND: Self = Self::embedded_command_before(usize::MAX);

    /// Hides all words from this index on.
    pub const fn from_word(first_hidden: usize) -> Self {
        Self {
            first_hidden,
            scans_words: false,
            is_harmless: |_, _| false,
        }
    }

    /// Hides what `EMBEDDED_COMMAND` hides, and in any case all words from this index on.
    pub const fn embedded_command_before(first_hidden: usize) -> Self {
        Self {
            scans_words: true,
            ..Self::from_word(first_hidden)
        }
    }

    pub const fn except(self, is_harmless: fn(Request, usize) -> bool) -> Self {
        Self {
            is_harmless,
            ..self
        }
    }

    pub(super) fn apply(rule: Option<Self>, request: Request<'_>) -> impl Iterator<Item = &[u8]> {
        let rule = rule.unwrap_or(Self::from_word(usize::MAX));
        let mut first_hidden = rule.first_hidden;
        if rule.scans_words {
            first_hidden = first_hidden.min(first_possible_password(request));
        }
        request.words().enumerate().map(move |(index, word)| {
            if index < first_hidden || (rule.is_harmless)(request, index) {
                word
            } else {
                REDACTED.as_bytes()
            }
        })
    }
}

/// Returns the first word to hide in a request that may have another request among its words.
fn first_possible_password(request: Request) -> usize {
    let find = |(index, word)| {
        if holds_password(word) {
            Some(index)
        } else {
            announces_password(word).then_some(index + 1)
        }
    };
    request
        .words()
        .enumerate()
        .find_map(find)
        .unwrap_or(usize::MAX)
}

/// Returns the arguments of a command that does not exist, for quoting in the error.
pub fn unknown_arguments(request: Request<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    let name = excerpt(request.get(0).unwrap_or_default()).to_ascii_lowercase();
    let is_typo_of = |known: &&str| strsim::damerau_levenshtein(&name, known) <= 1;
    let first_hidden = if ["auth", "hello"].iter().any(is_typo_of) {
        1
    } else {
        first_possible_password(request.slice(0..request.len().min(QUOTED_WORDS_MAX)))
    };
    let words = request.words().enumerate().take(QUOTED_WORDS_MAX).skip(1);
    words.map(move |(index, word)| {
        if index < first_hidden {
            excerpt(word)
        } else {
            REDACTED.into()
        }
    })
}
