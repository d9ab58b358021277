//! The reply to `COMMAND` tells which words of a command are keys, and so which slots it uses.

use std::collections::HashMap;

use redis::{Arg, Cmd, FromRedisValue, RedisResult, Value, from_redis_value};

/// Returns a key's hash slot, from 0 to 16383. Keys with the same `{tag}` share a slot.
pub fn hash_slot(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    });
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % 16384
}

/// Routing sees a command as these words. A cursor that redis-rs fills in counts as an empty word.
pub struct Words<'a> {
    /// The command's name, in lower case.
    pub name: String,
    pub all: Vec<&'a [u8]>,
}

impl<'a> Words<'a> {
    pub fn of(command: &'a Cmd) -> Self {
        let word = |arg| {
            if let Arg::Simple(word) = arg {
                word
            } else {
                &[][..]
            }
        };
        let mut words = Self {
            name: String::new(),
            all: command.args_iter().map(word).collect(),
        };
        words.name = words.text(0);
        words
    }

    pub fn text(&self, index: usize) -> String {
        String::from_utf8_lossy(self.all.get(index).unwrap_or(&&[][..])).to_lowercase()
    }
}

struct Description {
    first: usize,
    last: isize,
    step: usize,
    /// The index of the argument that counts the keys after it, as in `EVAL`.
    count_at: Option<usize>,
    is_read: bool,
}

/// This table describes the keys of each of the server's commands.
#[derive(Default)]
pub struct Commands(HashMap<String, Description>);

impl Commands {
    pub fn learn(&mut self, entries: Vec<Vec<Value>>) -> RedisResult<()> {
        for entry in entries {
            let flags: Vec<String> = part(&entry, 2)?;
            let specs: Vec<Value> = part(&entry, 8)?;
            let description = Description {
                first: part(&entry, 3)?,
                last: part(&entry, 4)?,
                step: part(&entry, 5)?,
                count_at: specs.iter().find_map(key_count_index),
                is_read: flags.iter().any(|flag| flag == "readonly"),
            };
            self.0.insert(part(&entry, 0)?, description);
            self.learn(part(&entry, 9)?)?;
        }
        Ok(())
    }

    /// Returns whether a replica may answer. A scan's cursor is valid only where it was issued.
    pub fn is_read(&self, words: &Words) -> bool {
        let description = self.0.get(&words.name);
        description.is_some_and(|found| found.is_read && found.first > 0)
            && !words.name.ends_with("scan")
    }

    /// Returns the slot of each of the command's keys.
    pub fn slots(&self, words: &Words) -> Vec<u16> {
        let places = self.key_indexes(words).into_iter();
        places
            .filter_map(|place| words.all.get(place))
            .map(hash_slot)
            .collect()
    }

    fn key_indexes(&self, words: &Words) -> Vec<usize> {
        let length = words.all.len();
        if words.name == "xread" || words.name == "xreadgroup" {
            // The group or the consumer can be named `streams` too.
            let options = if words.name == "xread" { 1 } else { 4 };
            let at = (options..length).find(|&at| words.all[at].eq_ignore_ascii_case(b"streams"));
            let first = at.map_or(length, |at| at + 1);
            return (first..first + (length - first) / 2).collect();
        }
        let Some(mut found) = self.0.get(&words.name) else {
            return Vec::new();
        };
        if found.first == 0 {
            found = self
                .0
                .get(&format!("{}|{}", words.name, words.text(1)))
                .unwrap_or(found);
        }
        let mut places = Vec::new();
        if found.first > 0 {
            let last =
                usize::try_from(found.last).unwrap_or(length.saturating_add_signed(found.last));
            places.extend((found.first..=last).step_by(found.step.max(1)));
        }
        if let Some(at) = found.count_at {
            places.extend((at + 1..length).take(words.text(at).parse().unwrap_or(0)));
        }
        places
    }
}

fn part<T: FromRedisValue>(entry: &[Value], index: usize) -> RedisResult<T> {
    Ok(from_redis_value(
        entry.get(index).cloned().unwrap_or(Value::Nil),
    )?)
}

fn key_count_index(spec: &Value) -> Option<usize> {
    let number = |path: [&str; 3]| {
        let field = |map: Value, name| {
            from_redis_value::<HashMap<String, Value>>(map)
                .ok()?
                .remove(name)
        };
        from_redis_value::<usize>(path.into_iter().try_fold(spec.clone(), field)?).ok()
    };
    Some(number(["begin_search", "spec", "index"])? + number(["find_keys", "spec", "keynumidx"])?)
}
