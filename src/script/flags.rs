//! What a script declares about itself, in its `#!` line or when it is registered.

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
        /// It has no place to declare anything, so what it does shows only as it runs.
        const UNDECLARED = 1 << 5;
    }
}

impl ScriptFlags {
    pub fn words(self) -> impl Iterator<Item = (String, Self)> {
        let flags = (self - Self::UNDECLARED).iter_names();
        flags.map(|(name, flag)| (name.to_lowercase().replace('_', "-"), flag))
    }

    pub fn named(word: &[u8]) -> Option<Self> {
        let found = Self::all()
            .words()
            .find(|(name, _)| name.as_bytes() == word);
        found.map(|(_, flag)| flag)
    }

    pub fn declares_writes(self) -> bool {
        !self.intersects(Self::NO_WRITES | Self::UNDECLARED)
    }
}

/// The first line of a text that starts with `#!`.
pub struct Shebang<'a> {
    pub engine: &'a [u8],
    pub options: Vec<&'a [u8]>,
    /// It starts with the line break, so that errors count lines as the author does.
    pub rest: &'a [u8],
}

impl<'a> Shebang<'a> {
    /// `text` is what follows the `#!`. `None` if the line never ends.
    pub fn split(text: &'a [u8]) -> Option<Self> {
        let (line, rest) = text.split_at(memchr::memchr(b'\n', text)?);
        let mut words = line.split(u8::is_ascii_whitespace);
        Some(Self {
            engine: words.next()?,
            options: words.filter(|word| !word.is_empty()).collect(),
            rest,
        })
    }
}
