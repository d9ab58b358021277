//! These functions convert between the client's values and the JSON that the tests use.

use ruvio_client::redis::{Cmd, RedisError, Value};
use ruvio_client::{Allowance, Attempt, Change, Error, Event, EventKind, Fill};
use serde_json::{Value as Json, json};

/// A failed call, as the JSON object that the test receives.
pub struct Failure(pub Json);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let variant = format!("{error:?}");
        Self(json!({ "error": variant.split('(').next(), "text": error.to_string() }))
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Error::from(error).into()
    }
}

pub fn produce(result: &Json) -> Result<Vec<u8>, Failure> {
    let failure = || Failure(json!({ "error": "Work", "text": "" }));
    result.as_str().map(Vec::from).ok_or_else(failure)
}

pub fn command(words: &[Json]) -> Cmd {
    let word = |word: &Json| word.as_str().map_or(word.to_string(), String::from);
    Cmd::new()
        .arg(words.iter().map(word).collect::<Vec<_>>())
        .take()
}

pub fn text(bytes: &[u8]) -> Json {
    json!(String::from_utf8_lossy(bytes))
}

pub fn reply(value: Value) -> Json {
    match value {
        Value::Nil => Json::Null,
        Value::Int(number) => json!(number),
        Value::BulkString(bytes) => text(&bytes),
        Value::Array(values) => values.into_iter().map(reply).collect(),
        other => json!(format!("{other:?}")),
    }
}

pub fn left(allowance: Allowance) -> Json {
    match allowance {
        Allowance::Allowed { remaining } => json!(remaining),
        Allowance::Refused { retry_after } => json!(-i32::from(!retry_after.is_zero())),
    }
}

pub fn attempt(attempt: Attempt) -> Json {
    match attempt {
        Attempt::Completed(result) => json!(["completed", text(&result)]),
        other => json!([format!("{other:?}").to_lowercase(), null]),
    }
}

pub fn fill(fill: Fill) -> Json {
    match fill {
        Fill::Hit(value) => json!(["hit", text(&value)]),
        Fill::Stale { value, .. } => json!(["stale", text(&value)]),
        Fill::Fill { .. } => json!(["fill", null]),
        Fill::Busy => json!(["busy", null]),
    }
}

pub fn event(Event { kind, position }: Event) -> Json {
    let change = |change: &Change| {
        json!([
            change.kind,
            change.key.as_deref().map(text),
            change.value.as_deref().map(text)
        ])
    };
    let changes = match &kind {
        EventKind::Transaction { changes, .. } => changes.iter().map(change).collect(),
        _ => Vec::new(),
    };
    let variant = format!("{kind:?}").to_lowercase();
    json!({ "kind": variant.split(' ').next(), "changes": changes, "position": position })
}
