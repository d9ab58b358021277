//! The builder makes one Redis command, word by word.

use std::borrow::Cow;

use crate::record::StreamId;
use crate::resp::format_f64;

/// A Redis command, as its name followed by its arguments.
pub type EffectCommand<'a> = Vec<Cow<'a, [u8]>>;

/// A command under construction. Each method appends one word or several.
pub struct CommandBuilder<'a>(pub EffectCommand<'a>);

impl<'a> CommandBuilder<'a> {
    pub fn new(name: &'static str) -> Self {
        Self(Vec::with_capacity(5)).text(name)
    }

    pub fn bytes(mut self, word: &'a [u8]) -> Self {
        self.0.push(word.into());
        self
    }

    pub fn text(self, word: &'static str) -> Self {
        self.bytes(word.as_bytes())
    }

    pub fn display(mut self, word: impl ToString) -> Self {
        self.0.push(word.to_string().into_bytes().into());
        self
    }

    pub fn score(mut self, score: f64) -> Self {
        self.0.push(format_f64(score, &mut [0; 48]).to_vec().into());
        self
    }

    pub fn id(self, StreamId { ms, seq }: StreamId) -> Self {
        self.display(format_args!("{ms}-{seq}"))
    }

    pub fn all(self, words: &[&'a [u8]]) -> Self {
        words.iter().copied().fold(self, Self::bytes)
    }

    pub fn pairs(self, pairs: &[(&'a [u8], &'a [u8])]) -> Self {
        pairs
            .iter()
            .fold(self, |words, (name, value)| words.bytes(name).bytes(value))
    }
}
