//! Handlers parse a timeout, and use it to make their command wait.

use super::blocked_on::{Awaited, BlockedOn};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::{OwnedRequest, parse_f64, parse_i64};

/// The longest that a blocking command waits, in milliseconds. A client's 0 means no limit, and is
/// held as `None`.
#[derive(Clone, Copy)]
pub struct Timeout(Option<u64>);

impl Timeout {
    /// Parses a timeout in seconds, for a handler that also serves a non-blocking command.
    pub fn if_given(word: Option<&[u8]>, now_ms: u64) -> Result<Option<Self>> {
        word.map(|word| Self::parse(word, now_ms)).transpose()
    }

    /// Parses seconds, which may have a fraction.
    fn parse(word: &[u8], now_ms: u64) -> Result<Self> {
        let error = CommandError::fixed("ERR timeout is not a float or out of range");
        Self::new((parse_f64(word).ok_or(error)? * 1000.0).ceil(), now_ms)
    }

    pub fn parse_ms(word: &[u8], now_ms: u64) -> Result<Self> {
        let error = CommandError::fixed("ERR timeout is not an integer or out of range");
        Self::new(parse_i64(word).ok_or(error)? as f64, now_ms)
    }

    fn new(ms: f64, now_ms: u64) -> Result<Self> {
        let refuse = |text| Err(CommandError::fixed(text));
        if ms < 0.0 {
            return refuse("ERR timeout is negative");
        }
        if ms + now_ms as f64 >= i64::MAX as f64 {
            return refuse("ERR timeout is out of range");
        }
        Ok(Self((ms > 0.0).then_some(ms as u64)))
    }

    /// Splits `key [key ...] timeout`.
    pub fn after_keys(mut args: Args<'_>, now_ms: u64) -> Result<(Args<'_>, Self)> {
        let keys = args.split_off(args.len() - 1).ok_or(CommandError::SYNTAX)?;
        Ok((keys, Self::parse(args.bytes()?, now_ms)?))
    }
}

impl Txn<'_> {
    /// Makes the command wait for a value of the type `type_name`, if the command has a timeout.
    /// The handler's reply is then used only where waiting is impossible, as in a transaction.
    pub fn block<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a [u8]>,
        type_name: &'static str,
        timeout: Option<Timeout>,
    ) {
        if let Some(timeout) = timeout {
            self.wait_for(Awaited::Type(type_name), keys, timeout, None);
        }
    }

    /// Makes the command wait for `awaited`. The ops that the command has emitted are committed
    /// before it waits.
    pub fn wait_for<'a>(
        &mut self,
        awaited: Awaited,
        keys: impl IntoIterator<Item = &'a [u8]>,
        Timeout(timeout_ms): Timeout,
        request: Option<OwnedRequest>,
    ) {
        self.pending.block = Some(Box::new(BlockedOn {
            keys: keys.into_iter().map(Box::from).collect(),
            awaited,
            timeout_ms,
            request,
        }));
    }
}
