//! A script declares flags in its `#!` line, and a function declares them when it is registered.

bitflags::bitflags! {
    /// What a script or a function declares about itself, such as `no-writes`.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
        /// The script has no `#!` line in which to declare flags, so what it does shows only as it
        /// runs.
        const UNDECLARED = 1 << 5;
    }
}

impl ScriptFlags {
    /// Returns each flag that is set, with the word that declares it.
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
    /// The code after the line. It starts with the line break, so that errors count lines as the
    /// author does.
    pub rest: &'a [u8],
}

impl<'a> Shebang<'a> {
    /// Splits `text`, which is what follows the `#!`. Returns `None` if the line never ends.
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
