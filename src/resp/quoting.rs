//! These functions quote a client's words in an error reply, cut short and without passwords.

use std::borrow::Cow;
use std::sync::LazyLock;

use crate::config::SETTINGS;

/// This text is shown in place of a word that may be a password.
pub const REDACTED: &str = "(redacted)";
const EXCERPT_BYTES_MAX: usize = 128;

/// Returns the start of a client's word, for quoting in an error.
pub fn excerpt(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(EXCERPT_BYTES_MAX)])
}

/// Returns whether a password may follow this word, in a command of Ruvio's or of Redis's.
pub fn announces_password(word: &[u8]) -> bool {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let secrets = SETTINGS.iter().filter(|setting| setting.is_secret());
        let others = ["auth", "auth2", "setuser", "masterauth"];
        secrets.map(|setting| setting.name).chain(others).collect()
    });
    NAMES
        .iter()
        .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Returns whether the word holds a whole command with a password: as the strings of a script, or
/// because a client has sent a line as one word.
pub fn holds_password(word: &[u8]) -> bool {
    let mut strings = word.split(|byte| b"'\"[]".contains(byte)).skip(1);
    let mut line = word.split(u8::is_ascii_whitespace).rev().skip(1);
    strings.any(announces_password) || line.any(announces_password)
}

/// Returns the start of a word that the server does not recognise, for quoting in an error. A word
/// that may hold a password is redacted.
pub fn quotable(word: &[u8]) -> Cow<'_, str> {
    if holds_password(word) {
        REDACTED.into()
    } else {
        excerpt(word)
    }
}
