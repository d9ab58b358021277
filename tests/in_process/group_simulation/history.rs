//! The history is all that the clients have asked and have been shown, in the order of true time.

use std::collections::BTreeMap;

/// A request on one key. Every value that is written is unique within the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Get,
    Set(u64),
    Increment,
    Range,
    Append(u64),
    Lease,
    Release(u64),
    Delete,
}

impl Request {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::Range)
    }
}

/// What a client has learnt of its request.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// No reply has arrived, so a write may take effect at any later time, or never.
    Unknown,
    Refused,
    Ok,
    Nil,
    Number(u64),
    List(Vec<u64>),
}

/// An operation is a request to what the client took for a primary. Its times count the history's
/// events, so no two are equal.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub request: Request,
    pub answer: Answer,
    pub called: i64,
    pub returned: i64,
}

/// A sighting is a part of a list that a replica or a change feed has shown. It may be stale.
#[derive(Debug, PartialEq)]
pub struct Sighting {
    pub items: Vec<u64>,
    /// Whether the items are the start of the list, or may be any run within it.
    pub is_prefix: bool,
    pub time: i64,
}

/// The history of one key.
#[derive(Debug, Default, PartialEq)]
pub struct KeyHistory {
    pub operations: Vec<Operation>,
    pub sightings: Vec<Sighting>,
}

/// The history of a run.
#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub keys: BTreeMap<String, KeyHistory>,
    /// The feeds' messages that have taken a change back.
    pub retractions: Vec<String>,
    /// The primaries that still had a lease when their successor had been chosen.
    pub overlapping_leases: Vec<String>,
    time: i64,
}

impl History {
    fn tick(&mut self) -> i64 {
        self.time += 1;
        self.time
    }

    /// Returns a number that no other call returns.
    pub fn unique_value(&mut self) -> u64 {
        self.tick() as u64
    }

    /// Notes a request that is about to be sent, and returns its index for `finish`.
    pub fn begin(&mut self, key: &str, request: Request) -> usize {
        let called = self.tick();
        let operations = &mut self.keys.entry(key.into()).or_default().operations;
        operations.push(Operation {
            request,
            answer: Answer::Unknown,
            called,
            returned: i64::MAX,
        });
        operations.len() - 1
    }

    pub fn finish(&mut self, key: &str, index: usize, answer: Answer) {
        let returned = self.tick();
        let operation = &mut self.keys.get_mut(key).unwrap().operations[index];
        operation.answer = answer;
        operation.returned = returned;
    }

    pub fn note_sighting(&mut self, key: &str, items: Vec<u64>, is_prefix: bool) {
        let time = self.tick();
        self.keys
            .entry(key.into())
            .or_default()
            .sightings
            .push(Sighting {
                items,
                is_prefix,
                time,
            });
    }

    /// Returns how many writes to the key have no answer.
    pub fn unknown_writes(&self, key: &str) -> usize {
        let operations = self.keys.get(key).into_iter().flat_map(|it| &it.operations);
        operations
            .filter(|it| it.answer == Answer::Unknown && !it.request.is_read())
            .count()
    }
}
