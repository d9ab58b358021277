//! The small feed that is kept in memory only.

use std::collections::VecDeque;

use crate::commands::{Args, CommandError, Control, Result};
use crate::record::{Cause, Change, Guard, GuardEdit, OpBuffer, StringEdit};

const KEPT: usize = 1024;

#[derive(Default)]
pub struct Notes {
    is_on: bool,
    latest: usize,
    texts: VecDeque<Vec<u8>>,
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
                    Change::Guard(GuardEdit::Set {
                        guard: Guard::Lease { .. },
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
            self.texts
                .push_back([verb, op.key, ending.as_bytes()].concat());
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
    let Notes { latest, texts, .. } = cx.host.notes();
    let count = latest.saturating_sub(seen).min(texts.len());
    cx.reply.array(count);
    for (number, text) in (*latest - count + 1..).zip(texts.range(texts.len() - count..)) {
        cx.reply.array(2);
        cx.reply.count(number);
        cx.reply.bulk(text);
    }
    Ok(())
}
