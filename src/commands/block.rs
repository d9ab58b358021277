//! What a command leaves for the shard when it has found nothing, and may wait.

use super::{Args, CommandError, Result, Txn};
use crate::resp::{OwnedRequest, Reply, parse_f64, parse_i64};
use crate::store::Value;

/// The command is run again whenever one of the keys has been written and holds what it awaits.
pub struct BlockedOn {
    pub keys: Vec<Box<[u8]>>,
    awaited: Awaited,
    /// `None` is for ever.
    pub timeout_ms: Option<u64>,
    /// What to run in place of a request that would mean something else by then.
    pub request: Option<OwnedRequest>,
}

pub enum Awaited {
    /// A value of the type with this name.
    Type(&'static str),
    /// A stream entry that is new to the group with this name, or else the loss of that group.
    Group(Box<[u8]>),
    /// A value, or the end of the claim to fill it.
    Fill,
}

/// A key, as those who wait for it see it.
#[derive(Clone, Copy)]
pub struct KeyState<'a> {
    pub value: Option<Value<'a>>,
    /// When the claim to fill it lapses, if there is one.
    pub claimed_until: Option<u64>,
}

impl BlockedOn {
    /// Whether the key's removal, or the mere passing of time, can end the wait.
    pub fn needs_key(&self) -> bool {
        !matches!(self.awaited, Awaited::Type(_))
    }

    /// The Unix millisecond from which the command is worth running again, if the key stays so.
    pub fn ready_at(&self, sight: KeyState) -> Option<u64> {
        match (&self.awaited, sight.value) {
            (Awaited::Type(name), value) => {
                value.filter(|value| value.type_name() == *name).map(|_| 0)
            }
            (Awaited::Group(name), Some(Value::Stream(stream))) => match stream.group(name) {
                Some(group) if !stream.has_entry_after(group.position().last_id) => {
                    group.next_due()
                }
                _ => Some(0),
            },
            (Awaited::Fill, None) => sight.claimed_until.or(Some(0)),
            (Awaited::Group(_) | Awaited::Fill, _) => Some(0),
        }
    }

    pub fn write_timeout(&self, reply: &mut Reply) {
        if let Awaited::Fill = self.awaited {
            reply.array(2);
            reply.bulk("BUSY");
            reply.null();
        } else {
            reply.null_array();
        }
    }
}

/// The limit of a wait. 0 is none.
#[derive(Clone, Copy)]
pub struct Timeout(Option<u64>);

impl Timeout {
    pub fn if_given(word: Option<&[u8]>, now_ms: u64) -> Result<Option<Self>> {
        word.map(|word| Self::parse(word, now_ms)).transpose()
    }

    /// Reads seconds with a fraction.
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
    /// Makes the command wait if it has a timeout. The handler's reply then counts only where it
    /// cannot, as in a transaction.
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

    /// Its ops are committed before the command waits.
    pub fn wait_for<'a>(
        &mut self,
        awaited: Awaited,
        keys: impl IntoIterator<Item = &'a [u8]>,
        Timeout(timeout_ms): Timeout,
        request: Option<OwnedRequest>,
    ) {
        self.draft.block = Some(Box::new(BlockedOn {
            keys: keys.into_iter().map(Box::from).collect(),
            awaited,
            timeout_ms,
            request,
        }));
    }
}
