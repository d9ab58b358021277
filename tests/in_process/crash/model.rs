//! The simulation compares the shard with this plain model, which also generates the random writes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use crate::record::End;
use crate::store::{Keyspace, Value};

#[derive(Clone, Debug, PartialEq)]
enum Data {
    String(String),
    List(VecDeque<String>),
    Hash(BTreeMap<String, String>),
    Set(BTreeSet<String>),
}

/// `Model` holds the data that the shard should hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    /// For databases 0 and 1, each key's data and deadline.
    databases: [BTreeMap<String, (Data, Option<u64>)>; 2],
}

pub fn random_string_key(rng: &mut Rng) -> String {
    format!("s{}", rng.u32(..8))
}

fn random_value(rng: &mut Rng) -> String {
    // A value is sometimes larger than a segment, and rarely larger than a frame.
    let len = match rng.u32(..1000) {
        0 => 300_000,
        1..10 => 9000,
        10..200 => rng.usize(..900),
        _ => rng.usize(..20),
    };
    format!("{}{}", rng.u32(..1000), "x".repeat(len))
}

impl Model {
    pub fn of(keyspace: &Keyspace) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut model = Self::default();
        for (db, database) in keyspace.databases() {
            for entry in database.iter() {
                let data = match entry.value() {
                    Value::String(value) => Data::String(text(value)),
                    Value::List(list) => Data::List(list.items(End::Head).map(text).collect()),
                    Value::Hash(hash) => Data::Hash(
                        hash.fields()
                            .map(|field| (text(field.name), text(field.value)))
                            .collect(),
                    ),
                    Value::Set(set) => Data::Set(set.members().map(text).collect()),
                    _ => unreachable!("none is written"),
                };
                model.databases[usize::from(db)]
                    .insert(text(entry.key()), (data, entry.deadline()));
            }
        }
        model
    }

    pub fn at(mut self, now: u64) -> Self {
        for database in &mut self.databases {
            database.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline > now));
        }
        self
    }

    /// Returns what `GET` replies, in script notation.
    pub fn get(&self, key: &str, now: u64) -> String {
        match self.databases[0].get(key) {
            Some((Data::String(value), deadline)) if deadline.is_none_or(|at| at > now) => {
                format!("\"{value}\"")
            }
            _ => "nil".into(),
        }
    }

    fn data(&mut self, key: &str, empty: Data) -> &mut Data {
        &mut self.databases[0]
            .entry(key.into())
            .or_insert((empty, None))
            .0
    }

    /// Applies a random write to database 0, and returns the command that does the same.
    pub fn random_write(&mut self, rng: &mut Rng, now: u64) -> String {
        let string = random_string_key(rng);
        let value = random_value(rng);
        let number = rng.u32(..3);
        let list = format!("l{number}");
        let hash = format!("h{number}");
        let set = format!("e{number}");
        let name = format!("m{}", rng.u32(..6));
        match rng.u32(..100) {
            0..35 => {
                let deadline = (rng.u32(..4) == 0).then(|| now + rng.u64(1..3000));
                let option = deadline.map(|at| format!("PXAT {at}")).unwrap_or_default();
                self.databases[0].insert(string.clone(), (Data::String(value.clone()), deadline));
                format!("SET {string} {value} {option}")
            }
            35..45 => {
                if let Data::String(old) = self.data(&string, Data::String(String::new())) {
                    *old += &name;
                }
                format!("APPEND {string} {name}")
            }
            45..60 => {
                if let Data::List(items) = self.data(&list, Data::List(VecDeque::new())) {
                    items.push_back(value.clone());
                }
                format!("RPUSH {list} {value}")
            }
            60..72 => {
                if let Data::List(items) = self.data(&list, Data::List(VecDeque::new())) {
                    items.pop_front();
                    if items.is_empty() {
                        self.databases[0].remove(&list);
                    }
                }
                format!("LPOP {list}")
            }
            72..82 => {
                if let Data::Hash(fields) = self.data(&hash, Data::Hash(BTreeMap::new())) {
                    fields.insert(name.clone(), value.clone());
                }
                format!("HSET {hash} {name} {value}")
            }
            82..90 => {
                if let Data::Set(members) = self.data(&set, Data::Set(BTreeSet::new())) {
                    members.insert(name.clone());
                }
                format!("SADD {set} {name}")
            }
            90..96 => {
                self.databases[0].retain(|key, _| ![&string, &hash, &set].contains(&key));
                format!("DEL {string} {hash} {set}")
            }
            96..99 => {
                self.databases.swap(0, 1);
                "SWAPDB 0 1".into()
            }
            _ => {
                self.databases[0].clear();
                "FLUSHDB".into()
            }
        }
    }
}
