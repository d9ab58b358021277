//! Reads keys from the source, each in a transaction of its own, so that each is whole.

use redis::{Cmd, Value};

use super::source::{Source, command, parse};
use super::values::{Contents, GONE, KINDS, Kind};
use crate::{Error, Result};

const FIELDS_PER_COMMAND: usize = 1000;

pub struct Reader {
    pub source: Source,
    /// From Redis 7.0 on.
    has_exact_deadlines: bool,
    /// From Redis 7.4 and Valkey 9 on.
    has_field_deadlines: bool,
}

pub enum Finding {
    /// With its deadline.
    Found(Contents, Option<u64>),
    /// It has been replaced by one of another type.
    Changed,
    /// With the reason.
    LeftOut(String),
}

impl Reader {
    pub fn new(mut source: Source) -> Result<Self> {
        Ok(Self {
            has_exact_deadlines: source.knows("pexpiretime")?,
            has_field_deadlines: source.knows("hpexpiretime")?,
            source,
        })
    }

    /// It says nothing of keys that have gone.
    pub fn read(
        &mut self,
        keys: &[Vec<u8>],
        mut found: impl FnMut(&[u8], Finding) -> Result,
    ) -> Result {
        let types = (self.source).ask_all(keys.iter().map(|key| command(&[b"TYPE", key])))?;
        let mut typed = Vec::new();
        for (key, reply) in keys.iter().zip(types) {
            if matches!(&reply, Value::ServerError(error) if error.code() == "NOPERM") {
                found(key, Finding::LeftOut("the user may not read it".into()))?;
                continue;
            }
            let name: String = parse(reply)?;
            match KINDS.iter().find(|kind| kind.name == name) {
                Some(kind) => typed.push((&key[..], kind)),
                None if name == "none" => {}
                None => found(key, Finding::LeftOut(format!("its type is {name}")))?,
            }
        }
        // The source holds a round's replies in its memory, so a large key gets a round to itself.
        let lens = (self.source).ask_all(
            typed
                .iter()
                .map(|(key, kind)| command(&[kind.measure.as_bytes(), key])),
        )?;
        let mut small = Vec::new();
        for ((key, kind), len) in typed.into_iter().zip(lens) {
            match len {
                Value::Int(len) if len.cast_unsigned() <= kind.small_len => small.push((key, kind)),
                _ => self.read_round(&[(key, kind)], &mut found)?,
            }
        }
        self.read_round(&small, &mut found)
    }

    fn transaction(&self, key: &[u8], kind: &Kind) -> [Cmd; 6] {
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

    fn read_round(
        &mut self,
        keys: &[(&[u8], &Kind)],
        found: &mut impl FnMut(&[u8], Finding) -> Result,
    ) -> Result {
        let commands = Vec::from_iter(
            keys.iter()
                .flat_map(|(key, kind)| self.transaction(key, kind)),
        );
        let mut replies = self.source.ask_all(commands)?.into_iter();
        let mut values = Vec::new();
        for (key, kind) in keys {
            replies.by_ref().take(5).try_for_each(parse::<()>)?;
            let parts = replies.next().and_then(|reply| reply.into_sequence().ok());
            let Some([name, contents, deadline, time]) =
                parts.and_then(|it| <[_; 4]>::try_from(it).ok())
            else {
                return Err(Error::Refused(
                    "the source has refused a transaction".into(),
                ));
            };
            match &*parse::<String>(name)? {
                "none" => {}
                name if name != kind.name => found(key, Finding::Changed)?,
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
        (values.into_iter()).try_for_each(|(key, contents, deadline)| {
            found(key, Finding::Found(contents, deadline))
        })
    }

    /// The question has to name the fields, so it cannot be part of the transaction.
    fn add_field_deadlines(&mut self, values: &mut [(&[u8], Contents, Option<u64>)]) -> Result {
        let (mut commands, mut askers) = (Vec::new(), Vec::new());
        for (index, (key, contents, _)) in values.iter().enumerate() {
            let Contents::Hash(pairs, _) = contents else {
                continue;
            };
            for pairs in pairs.chunks(FIELDS_PER_COMMAND) {
                let mut question = command(&[b"HPEXPIRETIME", key, b"FIELDS"]);
                question
                    .arg(pairs.len())
                    .arg(Vec::from_iter(pairs.iter().map(|(field, _)| field)));
                commands.push(question);
                askers.push((index, pairs.len()));
            }
        }
        for ((index, count), reply) in askers.into_iter().zip(self.source.ask_all(commands)?) {
            if let Contents::Hash(_, deadlines) = &mut values[index].1 {
                let is_replaced =
                    matches!(&reply, Value::ServerError(error) if error.code() == "WRONGTYPE");
                let mut answers = if is_replaced {
                    Vec::new()
                } else {
                    parse(reply)?
                };
                answers.resize(count, GONE);
                deadlines.append(&mut answers);
            }
        }
        Ok(())
    }
}
