//! The key reader fetches each key in a transaction of its own, so that each value is consistent.

use redis::{Cmd, Value};

use super::connection::{RedisConnection, command, parse};
use super::values::{FIELD_MISSING, KeyValue, REDIS_TYPES, RedisType};
use crate::error::{Error, Result};

const FIELDS_PER_COMMAND: usize = 1000;
/// The number of commands that read one key, from `MULTI` through `EXEC`.
const TRANSACTION_COMMANDS: usize = 6;

/// The key reader knows which commands the source's version has.
pub struct KeyReader {
    pub connection: RedisConnection,
    /// Whether the source has `PEXPIRETIME`, as Redis does from 7.0 on.
    has_exact_deadlines: bool,
    /// Whether the source has `HPEXPIRETIME`, as Redis does from 7.4 on and Valkey from 9 on.
    has_field_deadlines: bool,
}

/// Reading one key has one of these outcomes.
pub enum KeyOutcome {
    /// The key has this value and this deadline.
    Found(KeyValue, Option<u64>),
    /// The key has changed its type since `TYPE` was asked.
    Changed,
    /// The key cannot be copied, for this reason.
    LeftOut(String),
}

impl KeyReader {
    pub fn new(mut connection: RedisConnection) -> Result<Self> {
        Ok(Self {
            has_exact_deadlines: connection.has_command("pexpiretime")?,
            has_field_deadlines: connection.has_command("hpexpiretime")?,
            connection,
        })
    }

    /// Reads the keys, and calls `found` for each key that still exists.
    pub fn read(
        &mut self,
        keys: &[Vec<u8>],
        mut found: impl FnMut(&[u8], KeyOutcome) -> Result,
    ) -> Result {
        let types = self
            .connection
            .pipeline(keys.iter().map(|key| command(&[b"TYPE", key])))?;
        let mut typed = Vec::new();
        for (key, reply) in keys.iter().zip(types) {
            if matches!(&reply, Value::ServerError(error) if error.code() == "NOPERM") {
                found(key, KeyOutcome::LeftOut("the user may not read it".into()))?;
                continue;
            }
            let name: String = parse(reply)?;
            match REDIS_TYPES.iter().find(|kind| kind.name == name) {
                Some(kind) => typed.push((&key[..], kind)),
                None if name == "none" => {}
                None => found(key, KeyOutcome::LeftOut(format!("its type is {name}")))?,
            }
        }
        // The source holds a batch's replies in its memory, so a large key gets a batch to itself.
        let lens = self.connection.pipeline(
            typed
                .iter()
                .map(|(key, kind)| command(&[kind.len_command.as_bytes(), key])),
        )?;
        let mut small = Vec::new();
        for ((key, kind), len) in typed.into_iter().zip(lens) {
            match len {
                Value::Int(len) if len.cast_unsigned() <= kind.small_len => small.push((key, kind)),
                _ => self.read_batch(&[(key, kind)], &mut found)?,
            }
        }
        self.read_batch(&small, &mut found)
    }

    fn transaction(&self, key: &[u8], kind: &RedisType) -> [Cmd; TRANSACTION_COMMANDS] {
        let [before, after] = kind
            .read
            .map(|words| words.split_whitespace().map(str::as_bytes));
        let deadline = if self.has_exact_deadlines {
            "PEXPIRETIME"
        } else {
            "PTTL"
        };
        [
            command(&[b"MULTI"]),
            command(&[b"TYPE", key]),
            command(&Vec::from_iter(before.chain([key]).chain(after))),
            command(&[deadline.as_bytes(), key]),
            command(&[b"TIME"]),
            command(&[b"EXEC"]),
        ]
    }

    fn read_batch(
        &mut self,
        keys: &[(&[u8], &RedisType)],
        found: &mut impl FnMut(&[u8], KeyOutcome) -> Result,
    ) -> Result {
        let commands = Vec::from_iter(
            keys.iter()
                .flat_map(|(key, kind)| self.transaction(key, kind)),
        );
        let mut replies = self.connection.pipeline(commands)?.into_iter();
        let mut values = Vec::new();
        for (key, kind) in keys {
            // The commands before `EXEC` reply only with `OK` or `QUEUED`.
            for reply in replies.by_ref().take(TRANSACTION_COMMANDS - 1) {
                parse::<()>(reply)?;
            }
            let parts = replies.next().and_then(|reply| reply.into_sequence().ok());
            let Some([name, contents, deadline, time]) =
                parts.and_then(|parts| <[_; 4]>::try_from(parts).ok())
            else {
                return Err(Error::Refused(
                    "the source has refused a transaction".into(),
                ));
            };
            match &*parse::<String>(name)? {
                "none" => {}
                name if name != kind.name => found(key, KeyOutcome::Changed)?,
                _ => {
                    let (seconds, micros): (u64, u64) = parse(time)?;
                    let origin = if self.has_exact_deadlines {
                        0
                    } else {
                        seconds * 1000 + micros / 1000
                    };
                    let deadline = u64::try_from(parse::<i64>(deadline)?)
                        .ok()
                        .map(|ms| origin + ms);
                    values.push((*key, (kind.parse)(contents)?, deadline));
                }
            }
        }
        if self.has_field_deadlines {
            self.add_field_deadlines(&mut values)?;
        }
        for (key, contents, deadline) in values {
            found(key, KeyOutcome::Found(contents, deadline))?;
        }
        Ok(())
    }

    /// Reads the deadlines of hash fields. `HPEXPIRETIME` has to name the fields, so it cannot be
    /// part of the transaction that reads them.
    fn add_field_deadlines(&mut self, values: &mut [(&[u8], KeyValue, Option<u64>)]) -> Result {
        let mut commands = Vec::new();
        let mut queries = Vec::new();
        for (index, (key, contents, _)) in values.iter().enumerate() {
            let KeyValue::Hash(pairs, _) = contents else {
                continue;
            };
            for pairs in pairs.chunks(FIELDS_PER_COMMAND) {
                let mut question = command(&[b"HPEXPIRETIME", key, b"FIELDS"]);
                question
                    .arg(pairs.len())
                    .arg(Vec::from_iter(pairs.iter().map(|(field, _)| field)));
                commands.push(question);
                queries.push((index, pairs.len()));
            }
        }
        for ((index, count), reply) in queries.into_iter().zip(self.connection.pipeline(commands)?)
        {
            if let KeyValue::Hash(_, deadlines) = &mut values[index].1 {
                let is_replaced =
                    matches!(&reply, Value::ServerError(error) if error.code() == "WRONGTYPE");
                let mut answers = if is_replaced {
                    Vec::new()
                } else {
                    parse(reply)?
                };
                answers.resize(count, FIELD_MISSING);
                deadlines.append(&mut answers);
            }
        }
        Ok(())
    }
}
