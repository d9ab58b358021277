//! The small feed that is kept in memory only.

use std::collections::VecDeque;
use std::ops::Range;

use super::Filter;
use crate::commands::{Args, CommandError, Control, Result};
use crate::record::{Cause, Change, CoordinationEdit, CoordinationValue, OpBuffer, StringEdit};

const KEPT: usize = 1024;

#[derive(Default)]
pub struct Notes {
    is_on: bool,
    latest: usize,
    /// Each with the place of its key.
    texts: VecDeque<(Vec<u8>, Range<usize>)>,
}

impl Notes {
    /// Takes the ops of a command that has been committed.
    #[inline]
    pub fn note_writes(&mut self, ops: &OpBuffer) {
        if self.is_on {
            self.note_each(ops);
        }
    }

    #[inline(never)]
    fn note_each(&mut self, ops: &OpBuffer) {
        for op in ops.since(0) {
            let op = op.decode().expect("it was just encoded");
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
            if self.texts.len() == KEPT {
                self.texts.pop_front();
            }
            let text = [verb, op.key, ending.as_bytes()].concat();
            (self.texts).push_back((text, verb.len()..verb.len() + op.key.len()));
            self.latest += 1;
        }
    }
}

pub fn start(cx: &mut Control, _: Args) -> Result {
    let notes = cx.host.notes();
    notes.is_on = true;
    cx.reply.count(notes.latest);
    Ok(())
}

pub fn after(cx: &mut Control, mut args: Args) -> Result {
    let seen = args.at_least(0, CommandError::NOT_POSITIVE)?;
    let filter = Filter::for_client(cx, "changes|");
    let Notes { latest, texts, .. } = cx.host.notes();
    let count = latest.saturating_sub(seen).min(texts.len());
    let mut notes = Vec::from_iter((*latest - count + 1..).zip(texts.range(texts.len() - count..)));
    notes.retain(|(_, (text, key))| filter.may_read(&text[key.clone()]));
    cx.reply.array(notes.len());
    for (number, (text, _)) in notes {
        cx.reply.array(2);
        cx.reply.count(number);
        cx.reply.bulk(text);
    }
    Ok(())
}
