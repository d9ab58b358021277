//! Each building block is a typed method, written once for the blocking and the async client.

use std::time::Duration;

use redis::{
    FromRedisValue, ParsingError, ToRedisArgs, ToSingleRedisArg, Value, cmd, from_redis_value,
};

use crate::{Client, Result, blocking};

/// A rate limiter answers whether a call may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Allowed { remaining: u64 },
    Refused { retry_after: Duration },
}

/// `idem_begin` answers with the state of a request, and its result if it has completed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attempt {
    Acquired,
    Pending,
    Completed(Vec<u8>),
    Conflict,
}

/// A caller that gets a `token` must load the value, and pass both to `fill_set`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fill {
    Hit(Vec<u8>),
    Fill {
        token: String,
    },
    Busy,
    Stale {
        value: Vec<u8>,
        token: Option<String>,
    },
}

impl FromRedisValue for Allowance {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        let (left, wait): (i64, u64) = from_redis_value(reply)?;
        let refused = Self::Refused {
            retry_after: Duration::from_millis(wait),
        };
        Ok(u64::try_from(left).map_or(refused, |remaining| Self::Allowed { remaining }))
    }
}

/// Returns a reply's first word, and a function that yields each of the other words in turn.
fn tagged(reply: Value) -> Result<(String, impl FnMut() -> Value), ParsingError> {
    let mut words = from_redis_value::<Vec<Value>>(reply)?.into_iter();
    let mut next = move || words.next().unwrap_or(Value::Nil);
    Ok((from_redis_value(next())?, next))
}

impl FromRedisValue for Attempt {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        let (state, mut next) = tagged(reply)?;
        Ok(match state.as_str() {
            "acquired" => Self::Acquired,
            "pending" => Self::Pending,
            "completed" => Self::Completed(from_redis_value(next())?),
            "conflict" => Self::Conflict,
            _ => return Err(format!("unknown state {state:?}").into()),
        })
    }
}

impl FromRedisValue for Fill {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        let (state, mut next) = tagged(reply)?;
        Ok(match state.as_str() {
            "HIT" => Self::Hit(from_redis_value(next())?),
            "FILL" => Self::Fill {
                token: from_redis_value(next())?,
            },
            "BUSY" => Self::Busy,
            "STALE" => Self::Stale {
                value: from_redis_value(next())?,
                token: from_redis_value(next())?,
            },
            _ => return Err(format!("unknown state {state:?}").into()),
        })
    }
}

fn ms(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn px(ttl: Option<Duration>) -> Option<(&'static str, u64)> {
    ttl.map(|ttl| ("PX", ms(ttl)))
}

macro_rules! blocks {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $kind:ty),*) -> $reply:ty = $command:literal $(, $word:expr)*;)*) => {
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, $($arg: $kind),*) -> Result<$reply> {
                let command = cmd($command)$(.arg($word))*.take();
                Ok(command.query_async(&mut self.redis()).await?)
            }
        )*}

        impl blocking::Client {$(
            $(#[$doc])*
            pub fn $name(&self, $($arg: $kind),*) -> Result<$reply> {
                self.runtime.block_on(self.inner.$name($($arg),*))
            }
        )*}
    };
}

blocks! {
    /// Returns a fencing token, or nothing while another client holds the lease.
    lease(key: impl ToSingleRedisArg, ttl: Duration) -> Option<u64> = "LEASE", key, ms(ttl);
    /// Returns a fencing token, or nothing while all places are taken.
    semaphore(key: impl ToSingleRedisArg, holders: u32, ttl: Duration) -> Option<u64>
        = "SEMAPHORE", key, holders, ms(ttl);
    renew(key: impl ToSingleRedisArg, token: u64, ttl: Duration) -> bool
        = "RENEW", key, token, ms(ttl);
    release(key: impl ToSingleRedisArg, token: u64) -> bool = "RELEASE", key, token;
    /// Returns true for the first caller only.
    once(key: impl ToSingleRedisArg, ttl: Duration) -> bool = "ONCE", key, ms(ttl);

    limit_fixed(key: impl ToSingleRedisArg, most: u64, window: Duration) -> Allowance
        = "LIMIT", key, most, ms(window), "WITHRETRY";
    limit_sliding(key: impl ToSingleRedisArg, most: u64, window: Duration) -> Allowance
        = "LIMIT", key, most, ms(window), "SLIDING", "WITHRETRY";
    limit_tokens(key: impl ToSingleRedisArg, capacity: u64, refill: Duration, cost: u64)
        -> Allowance = "LIMIT", key, capacity, ms(refill), "TOKENS", "COST", cost, "WITHRETRY";

    idem_begin(key: impl ToSingleRedisArg, fingerprint: &str, owner: &str, ttl: Duration)
        -> Attempt = "IDEM", key, "BEGIN", fingerprint, owner, ms(ttl);
    idem_complete(key: impl ToSingleRedisArg, fingerprint: &str, owner: &str, result: &[u8])
        -> bool = "IDEM", key, "COMPLETE", fingerprint, owner, result;
    idem_abort(key: impl ToSingleRedisArg, fingerprint: &str, owner: &str) -> bool
        = "IDEM", key, "ABORT", fingerprint, owner;

    set_if_equal(
        key: impl ToSingleRedisArg,
        value: impl ToSingleRedisArg,
        expected: impl ToSingleRedisArg,
        ttl: Option<Duration>
    ) -> bool = "SET", key, value, "IFEQ", expected, px(ttl);
    set_if_greater(key: impl ToSingleRedisArg, value: i64, ttl: Option<Duration>) -> bool
        = "SET", key, value, "IFGT", px(ttl);
    set_if_less(key: impl ToSingleRedisArg, value: i64, ttl: Option<Duration>) -> bool
        = "SET", key, value, "IFLT", px(ttl);
    delete_if_equal(key: impl ToSingleRedisArg, expected: impl ToSingleRedisArg) -> bool
        = "DELEX", key, "IFEQ", expected;
    /// Returns the sum, or nothing if it would be above the limit.
    incr_up_to(key: impl ToSingleRedisArg, amount: i64, limit: i64) -> Option<i64>
        = "INCRBY", key, amount, "MAX", limit;
    /// Returns what is left, or nothing if there is too little.
    take(key: impl ToSingleRedisArg, amount: i64) -> Option<i64> = "TAKE", key, amount;
    /// Returns both new values, or nothing if the source has too little or the target no room.
    transfer(
        source: impl ToSingleRedisArg,
        target: impl ToSingleRedisArg,
        amount: i64,
        limit: Option<i64>
    ) -> Option<(i64, i64)> = "TRANSFER", source, target, amount, limit.map(|max| ("MAX", max));
    /// Returns the new version, or [`Error::VersionMismatch`](crate::Error::VersionMismatch).
    set_versioned(key: impl ToSingleRedisArg, value: impl ToSingleRedisArg, version: Option<u64>)
        -> u64 = "SETV", key, value, version;

    fill_get(key: impl ToSingleRedisArg, fill: Duration) -> Fill = "FILLGET", key, ms(fill);
    fill_set(
        key: impl ToSingleRedisArg,
        value: impl ToSingleRedisArg,
        ttl: Duration,
        token: &str,
        stale: Option<Duration>
    ) -> bool = "FILLSET", key, value, ms(ttl), token, stale.map(|swr| ("SWR", ms(swr)));

    lpush_capped(key: impl ToSingleRedisArg, cap: u64, values: impl ToRedisArgs) -> u64
        = "LPUSHCAP", key, cap, values;
    rpush_capped(key: impl ToSingleRedisArg, cap: u64, values: impl ToRedisArgs) -> u64
        = "RPUSHCAP", key, cap, values;
    zpop_by_score(key: impl ToSingleRedisArg, highest: f64, count: u64, lowest: Option<f64>)
        -> Vec<(Vec<u8>, f64)>
        = "ZPOPBYSCORE", key, highest, lowest.map(|min| ("MIN", min)),
            "COUNT", count, "WITHSCORES";
    zmove_due(key: impl ToSingleRedisArg, target: impl ToSingleRedisArg, highest: f64, count: u64)
        -> u64 = "ZMOVEDUE", key, target, highest, "COUNT", count;
    /// Adds an entry that consumer groups get only after the delay, and returns its id.
    xadd_delayed(
        key: impl ToSingleRedisArg,
        delay: Duration,
        fields: &[(&str, impl ToSingleRedisArg)]
    ) -> String = "XADD", key, "DELAY", ms(delay), "*", fields;
}
