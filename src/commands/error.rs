//! A command that fails returns a `CommandError`, which becomes the client's error reply.

use std::borrow::Cow;

use crate::config::{Endpoint, size_in_words};
use crate::glob::TooComplex;
use crate::resp::{Reply, excerpt};

/// The result of a handler, or of a step in one.
pub type Result<T = ()> = std::result::Result<T, CommandError>;

/// The whole text of an error reply, starting with its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CommandError(Cow<'static, str>);

impl CommandError {
    pub const SYNTAX: Self = Self::fixed("ERR syntax error");
    pub const WRONG_TYPE: Self =
        Self::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_AN_INTEGER: Self = Self::fixed("ERR value is not an integer or out of range");
    pub const NOT_A_FLOAT: Self = Self::fixed("ERR value is not a valid float");
    pub const NOT_POSITIVE: Self = Self::fixed("ERR value is out of range, must be positive");
    pub const OVERFLOW: Self = Self::fixed("ERR increment or decrement would overflow");
    pub const NOT_FINITE: Self = Self::fixed("ERR increment would produce NaN or Infinity");
    pub const NO_SUCH_KEY: Self = Self::fixed("ERR no such key");
    pub const NO_AUTH: Self = Self::fixed("NOAUTH Authentication required.");
    pub const CROSS_SLOT: Self =
        Self::fixed("CROSSSLOT Keys in request do not hash to the same slot");
    pub const RECORD_TOO_LARGE: Self = Self::fixed("ERR the write would be larger than 1 GiB");
    pub const OUT_OF_MEMORY: Self =
        Self::fixed("OOM command not allowed when used memory > 'maxmemory'.");

    pub const fn fixed(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    pub fn new(text: String) -> Self {
        Self(Cow::Owned(text))
    }

    pub fn moved(slot: u16, Endpoint { host, port }: &Endpoint) -> Self {
        Self::new(format!("MOVED {slot} {host}:{port}"))
    }

    pub fn wrong_arity(command: &str) -> Self {
        Self::new(format!(
            "ERR wrong number of arguments for '{command}' command"
        ))
    }

    /// The text lacks a "be" on purpose, because it is word for word that of Redis.
    pub fn not_between(min: i64, max: i64) -> Self {
        Self::new(format!(
            "ERR value is out of range, value must between {min} and {max}"
        ))
    }

    pub fn value_too_large(limit: usize) -> Self {
        Self::new(format!(
            "ERR string exceeds maximum allowed size (max-value-bytes is {limit})"
        ))
    }

    pub fn reply_too_large(reply: &Reply) -> Self {
        let limit = size_in_words(reply.bytes_max());
        Self::new(format!(
            "ERR the reply would be larger than {limit} (max-reply-bytes)"
        ))
    }

    pub fn undeclared_key(key: &[u8]) -> Self {
        Self::new(format!(
            "ERR Script used the undeclared key '{}': pass it in KEYS, or turn on script-undeclared-keys",
            excerpt(key)
        ))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Returns the text for use inside another message. The generic code `ERR` is left out, and
    /// any other code is kept.
    pub fn message(&self) -> &str {
        self.0.strip_prefix("ERR ").unwrap_or(&self.0)
    }
}

impl From<TooComplex> for CommandError {
    fn from(error: TooComplex) -> Self {
        Self::new(format!("ERR {error}"))
    }
}
