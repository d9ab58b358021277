//! What the table knows of a command. Dispatch, key checks and `COMMAND` all derive from it.

use super::{Args, Control, Keys, Result, ScriptVerb, TransactionVerb, Txn};

pub struct Command {
    /// In lower case; `container|name` for a subcommand.
    pub name: &'static str,
    /// As in Redis: the number of words including the name, negated if that is only a minimum.
    pub arity: i8,
    /// If there are any, only these numbers of words are valid.
    word_counts: &'static [usize],
    pub flags: Flags,
    pub keys: Keys,
    /// The word that usually names an element of its first key, which is then prefetched too.
    pub element_at: Option<u8>,
    /// What a user needs on its first key and on the others, if that does not follow from the
    /// flags. For a command that names no key, on all keys.
    pub rights: Option<[Rights; 2]>,
    /// The ACL categories in place of its container's or its group's.
    pub topics: Option<&'static [&'static str]>,
    pub scope: Scope,
    pub handler: Handler,
    pub summary: &'static str,
}

/// Where a command runs, if there are several shards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// On the owner of its keys, or else where it was received.
    Keys,
    /// On the owner of the slot that its `SLOT` option names.
    SlotOption,
    /// On every shard.
    Server,
    /// The same, while no other such command and no hand-over is under way.
    ServerInTurn,
}

pub type DataHandler = fn(&mut Txn, Args) -> Result;
pub type ControlHandler = fn(&mut Control, Args) -> Result;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Reads the keyspace, and may emit ops.
    Data(DataHandler),
    /// Acts on the connection or the server.
    Control(ControlHandler),
    /// Carried out by the shard.
    Transaction(TransactionVerb),
    Script(ScriptVerb),
    /// Picks one of these by the second word. A subcommand named `container|` runs if there is none,
    /// or, if it takes an argument, if that word is a number.
    Container(&'static [Command]),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Flags: u8 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// It can add data.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        /// It takes constant or logarithmic time.
        const FAST = 1 << 4;
        const NO_AUTH = 1 << 5;
        const NO_MULTI = 1 << 6;
        const BLOCKING = 1 << 7;
    }
}

bitflags::bitflags! {
    /// On a key.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Rights: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

impl Command {
    const fn new(
        name: &'static str,
        arity: i8,
        flags: Flags,
        keys: Keys,
        handler: Handler,
    ) -> Self {
        Self {
            name,
            arity,
            flags,
            keys,
            handler,
            element_at: None,
            rights: None,
            topics: None,
            scope: Scope::Keys,
            word_counts: &[],
            summary: "",
        }
    }

    /// A command that emits no ops.
    pub const fn read(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, Flags::READONLY, keys, Handler::Data(run))
    }

    pub const fn write(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, Flags::WRITE, keys, Handler::Data(run))
    }

    /// A write that can add data.
    pub const fn grow(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::write(name, arity, keys, run).with(Flags::DENYOOM)
    }

    pub const fn control(name: &'static str, arity: i8, run: ControlHandler) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            Keys::None,
            Handler::Control(run),
        )
    }

    pub const fn transaction(
        name: &'static str,
        arity: i8,
        keys: Keys,
        verb: TransactionVerb,
    ) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            keys,
            Handler::Transaction(verb),
        )
    }

    pub const fn script(name: &'static str, arity: i8, keys: Keys, verb: ScriptVerb) -> Self {
        Self::new(name, arity, Flags::empty(), keys, Handler::Script(verb))
    }

    pub const fn container(name: &'static str, arity: i8, subcommands: &'static [Command]) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            Keys::None,
            Handler::Container(subcommands),
        )
    }

    pub const fn with(mut self, flags: Flags) -> Self {
        self.flags = self.flags.union(flags);
        self
    }

    pub const fn on(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    pub const fn only_with(mut self, word_counts: &'static [usize]) -> Self {
        self.word_counts = word_counts;
        self
    }

    pub const fn element(mut self, word: u8) -> Self {
        self.element_at = Some(word);
        self
    }

    pub const fn needs(mut self, first: Rights, others: Rights) -> Self {
        self.rights = Some([first, others]);
        self
    }

    /// A write that shows nothing of what the keys held.
    pub const fn blind(self) -> Self {
        self.needs(Rights::WRITE, Rights::WRITE)
    }

    /// It writes its first key from the others.
    pub const fn stores(self) -> Self {
        self.needs(Rights::WRITE, Rights::READ)
    }

    /// It writes its other keys from the first.
    pub const fn copies(self) -> Self {
        self.needs(Rights::READ, Rights::WRITE)
    }

    /// The same, and takes from the first.
    pub const fn moves(self) -> Self {
        self.needs(Rights::all(), Rights::WRITE)
    }

    pub const fn filed_under(mut self, topics: &'static [&'static str]) -> Self {
        self.topics = Some(topics);
        self
    }

    pub const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    pub const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    /// One sentence on what it does.
    pub const fn about(mut self, summary: &'static str) -> Self {
        self.summary = summary;
        self
    }

    #[inline]
    pub fn accepts_word_count(&self, words: usize) -> bool {
        let stated = usize::from(self.arity.unsigned_abs());
        words == stated
            || (self.arity < 0
                && words > stated
                && (self.word_counts.is_empty() || self.word_counts.contains(&words)))
    }

    pub fn may_write(&self) -> bool {
        self.flags.contains(Flags::WRITE)
            || self.runs_writing_script()
            || matches!(self.handler, Handler::Transaction(TransactionVerb::Exec))
    }

    pub fn publishes(&self) -> bool {
        matches!(self.name, "publish" | "spublish")
    }

    /// Whether it runs a script that may write.
    pub fn runs_writing_script(&self) -> bool {
        matches!(
            self.handler,
            Handler::Script(ScriptVerb::Run {
                is_read_only: false,
                ..
            })
        )
    }

    /// The name without its container's.
    pub fn own_name(&self) -> &'static str {
        self.name.rsplit('|').next().unwrap_or(self.name)
    }
}
