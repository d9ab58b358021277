//! What a command leaves for the shard when it has found nothing, and may wait.

use super::{Args, CommandError, Result, Txn};
use crate::resp::parse_f64;

/// The command is run again whenever one of the keys has been written and holds such a value.
pub struct Block {
    pub keys: Vec<Box<[u8]>>,
    pub type_name: &'static str,
    /// `None` is for ever.
    pub timeout_ms: Option<u64>,
}

/// The limit of a wait, in seconds with a fraction. 0 is none.
#[derive(Clone, Copy)]
pub struct Timeout(Option<u64>);

impl Timeout {
    pub fn if_given(word: Option<&[u8]>, now_ms: u64) -> Result<Option<Self>> {
        word.map(|word| Self::parse(word, now_ms)).transpose()
    }

    fn parse(word: &[u8], now_ms: u64) -> Result<Self> {
        let refuse = |text| Err(CommandError::fixed(text));
        let Some(ms) = parse_f64(word).map(|seconds| (seconds * 1000.0).ceil()) else {
            return refuse("ERR timeout is not a float or out of range");
        };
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
    /// Makes the command wait if it has a timeout. The handler's reply then counts only where it
    /// cannot, as in a transaction.
    pub fn block<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a [u8]>,
        type_name: &'static str,
        timeout: Option<Timeout>,
    ) {
        self.draft.block = timeout.map(|Timeout(timeout_ms)| {
            Box::new(Block {
                keys: keys.into_iter().map(Box::from).collect(),
                type_name,
                timeout_ms,
            })
        });
    }
}
