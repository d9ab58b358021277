//! After `CHANGES START`, a shard keeps a short list of its string and lease writes in memory.

use std::collections::VecDeque;
use std::ops::Range;

use crate::record::{Cause, Change, CoordinationEdit, CoordinationValue, Op, StringEdit};

const KEPT_WRITES: usize = 1024;

/// The latest writes as lines of text, numbered from 1.
#[derive(Default)]
pub struct RecentWrites {
    is_on: bool,
    latest_number: usize,
    /// Each line comes with the place of its key, which decides who may read it.
    lines: VecDeque<(Vec<u8>, Range<usize>)>,
}

impl RecentWrites {
    /// Begins to keep writes, and returns the number of the latest one.
    pub fn start(&mut self) -> usize {
        self.is_on = true;
        self.latest_number
    }

    /// Returns the number, the line and the key of each kept write after number `seen`.
    pub fn after(&self, seen: usize) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
        let count = self
            .latest_number
            .saturating_sub(seen)
            .min(self.lines.len());
        let numbers = self.latest_number - count + 1..;
        let lines = self.lines.range(self.lines.len() - count..);
        numbers
            .zip(lines)
            .map(|(number, (line, key))| (number, &line[..], &line[key.clone()]))
    }

    #[inline]
    pub(super) fn on_write<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        if self.is_on {
            self.add_lines(ops);
        }
    }

    #[inline(never)]
    fn add_lines<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        for op in ops {
            let (verb, ending): (&[u8], _) = match (op.cause, op.change) {
                (Cause::Release, _) => (b"RELEASE ", String::new()),
                (
                    _,
                    Change::Coordination(CoordinationEdit::Set {
                        value: CoordinationValue::Lease { .. },
                        ..
                    }),
                ) => (b"LEASE ", String::new()),
                (_, Change::String(StringEdit::Set { .. })) => (b"SET ", String::new()),
                (_, Change::String(StringEdit::SetVersioned { version, .. })) => {
                    (b"SETV ", format!(" {version}"))
                }
                _ => continue,
            };
            if self.lines.len() == KEPT_WRITES {
                self.lines.pop_front();
            }
            let line = [verb, op.key, ending.as_bytes()].concat();
            let key = verb.len()..verb.len() + op.key.len();
            self.lines.push_back((line, key));
            self.latest_number += 1;
        }
    }
}
