//! Each command is declared once, as a `Command`. Dispatch, routing, ACL checks, keyspace events
//! and `COMMAND` all derive from that declaration, so no other code looks at a command's name to
//! decide anything.

use super::args::Args;
use super::error::Result;
use super::event_rules::{DeclaredEvent, EventOrder, EventRules, KeyspaceEvent};
use super::flags::{Allowed, Flags, Rights, Traits};
use super::key_positions::Keys;
use super::redaction::Redaction;
use super::txn::Txn;
use super::verbs::{ScriptVerb, TransactionVerb};
use crate::resp::{OwnedRequest, Reply, Request};

/// The declaration of a command or a subcommand.
///
/// `C` stands for the handler of a control command. Those commands are declared above the shard
/// with their functions, and the table replaces each function by a [`ControlId`].
#[derive(Clone, Copy)]
pub struct Command<C: 'static = ControlId> {
    /// The name is in lower case, and is `container|name` for a subcommand.
    pub name: &'static str,
    /// As in Redis, the arity is the number of words including the name, negated if that is a
    /// minimum.
    pub arity: i8,
    /// If this is not empty, only these numbers of words are valid.
    word_counts: &'static [usize],
    pub flags: Flags,
    /// A subcommand is also allowed wherever its container is.
    pub allowed: Allowed,
    pub traits: Traits,
    pub keys: Keys,
    pub channels: Channels,
    /// The word that usually names an element of the first key, which is then prefetched too.
    pub element_at: Option<u8>,
    /// What a user needs on the first key and on the others, if that does not follow from the
    /// flags. A command that names no key needs the first of these on all keys.
    pub rights: Option<[Rights; 2]>,
    pub extra_reads: ExtraReads,
    pub events: EventRules,
    pub invalidation: Invalidation,
    /// The name that Redis gives the command's group. The table fills it in.
    pub group: &'static str,
    /// The ACL categories that replace those of the command's container or group.
    pub own_categories: Option<&'static [&'static str]>,
    pub redaction: Option<Redaction>,
    pub scope: Scope,
    /// How the command covers the whole server on the server port, if it does.
    pub merge: Option<Merge>,
    pub handler: Handler<C>,
    pub summary: &'static str,
}

/// The index of a control command's handler, in the list that the table was built with.
#[derive(Clone, Copy)]
pub struct ControlId(pub usize);

/// The shards on which a command runs, if there are several.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The command runs on the owner of its keys, or without keys where it was received.
    Keys,
    /// The command runs on the owner of the slot that its `SLOT` option names.
    SlotOption,
    /// The command runs on every shard.
    Server,
    /// The command runs on every shard in order, while no other such command is running and no
    /// migration is committing.
    ServerExclusive,
    /// The command runs as with `ServerExclusive`, and empties all shards or none.
    Flush,
    /// The command may change the server's definitions, so it runs on shard 0, whose log has them.
    Definitions,
}

/// Makes one reply out of the shards' replies to a request, none of which is an error.
pub type MergeReplies = fn(Request, &[&[u8]], &mut Reply);

/// What the server port does with a command that sees only one shard on a shard's port.
#[derive(Clone, Copy)]
pub enum Merge {
    /// The replies are about keys, so no slot may migrate while the shards answer.
    Keys(MergeReplies),
    /// The shards may answer at different moments, because the replies do not depend on which shard
    /// owns a slot.
    Replies(MergeReplies),
    /// The command works as with `Replies`. If some shards refuse it, the second function makes
    /// the request that undoes it on the other shards.
    Undoable(MergeReplies, fn(Request) -> OwnedRequest),
    /// The shards accept a subscription, and the connection then reads all their logs.
    Feed,
    /// The command is refused, with this advice.
    Refused(&'static str),
}

impl Scope {
    pub fn is_every_shard(self) -> bool {
        self == Self::Server || self.is_exclusive()
    }

    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::ServerExclusive | Self::Flush)
    }
}

/// The arguments of a command that name pub/sub channels, for which a user needs permission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channels {
    None,
    /// The command publishes to the channel in its first argument.
    Published,
    /// The command subscribes to all its arguments, as channels.
    Subscribed,
    /// The command subscribes to all its arguments, as patterns.
    Patterns,
}

/// The read permission that some requests need, beyond the rights that their command declares.
#[derive(Clone, Copy)]
pub enum ExtraReads {
    None,
    /// A request for which the function is true shows or tests what its keys held.
    OwnKeysIf(fn(Request) -> bool),
    /// A request for which the function is true can read keys that it does not name.
    AnyKeyIf(fn(Request) -> bool),
}

/// The keys whose cache fills a command cancels when it succeeds. Except with `WrittenKeys`, that
/// holds even if the command finds nothing to remove and so emits no op, because a client may still
/// be computing the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Invalidation {
    /// The command cancels the fills of the keys that its ops name.
    WrittenKeys,
    /// The command cancels nothing, because its write is the fill.
    None,
    /// The command cancels the fills of the keys that its request names.
    NamedKeys,
    SelectedDatabase,
    /// The command's arguments are the numbers of the databases whose fills it cancels.
    NamedDatabases,
    AllDatabases,
}

/// The function that runs a data command.
pub type DataHandler = fn(&mut Txn, Args) -> Result;

/// The way in which a command is run.
#[derive(Clone, Copy)]
pub enum Handler<C: 'static = ControlId> {
    /// The function reads the keyspace, and may emit ops.
    Data(DataHandler),
    /// The function acts on the connection or on the server.
    Control(C),
    /// The shard carries out the verb itself.
    Transaction(TransactionVerb),
    Script(ScriptVerb),
    /// The reply lists the subcommands of the command's container.
    Help,
    /// The next word picks one of these subcommands. The one named `container|` runs if there is
    /// no next word, or, if it takes an argument, if that word is a number.
    Container(&'static [Command<C>]),
}

/// These functions declare a command.
impl<C: Copy> Command<C> {
    const fn new(name: &'static str, arity: i8, keys: Keys, handler: Handler<C>) -> Self {
        Self {
            name,
            arity,
            word_counts: &[],
            flags: Flags::empty(),
            allowed: Allowed::empty(),
            traits: Traits::empty(),
            keys,
            channels: Channels::None,
            element_at: None,
            rights: None,
            extra_reads: ExtraReads::None,
            events: EventRules::FROM_OPS,
            invalidation: Invalidation::WrittenKeys,
            group: "",
            own_categories: None,
            redaction: None,
            scope: Scope::Keys,
            merge: None,
            handler,
            summary: "",
        }
    }

    /// Declares a command that emits no ops.
    pub const fn read(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, keys, Handler::Data(run)).with(Flags::READONLY)
    }

    /// Declares a write that `maxmemory` never refuses.
    pub const fn write(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, keys, Handler::Data(run)).with(Flags::WRITE)
    }

    /// Declares a write that can add data.
    pub const fn grow(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::write(name, arity, keys, run).with(Flags::DENYOOM)
    }

    pub const fn control(name: &'static str, arity: i8, run: C) -> Self {
        Self::new(name, arity, Keys::None, Handler::Control(run))
    }

    pub const fn transaction(
        name: &'static str,
        arity: i8,
        keys: Keys,
        verb: TransactionVerb,
    ) -> Self {
        Self::new(name, arity, keys, Handler::Transaction(verb))
    }

    pub const fn script(name: &'static str, arity: i8, keys: Keys, verb: ScriptVerb) -> Self {
        Self::new(name, arity, keys, Handler::Script(verb))
    }

    /// Declares a container's `HELP` subcommand.
    pub const fn help(name: &'static str, arity: i8) -> Self {
        Self::new(name, arity, Keys::None, Handler::Help).about("Lists the subcommands.")
    }

    pub const fn container(name: &'static str, arity: i8, subcommands: &'static [Self]) -> Self {
        Self::new(name, arity, Keys::None, Handler::Container(subcommands))
    }

    pub const fn with(mut self, flags: Flags) -> Self {
        self.flags = self.flags.union(flags);
        self
    }

    pub const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    pub const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    pub const fn allowed(mut self, allowed: Allowed) -> Self {
        self.allowed = self.allowed.union(allowed);
        self
    }

    pub const fn traits(mut self, traits: Traits) -> Self {
        self.traits = self.traits.union(traits);
        self
    }

    pub const fn on(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    pub const fn merged(mut self, merge: Merge) -> Self {
        self.merge = Some(merge);
        self
    }

    /// Allows only these numbers of words, among those that the arity allows.
    pub const fn word_counts(mut self, word_counts: &'static [usize]) -> Self {
        self.word_counts = word_counts;
        self
    }

    /// Sets the word that usually names an element of the first key, for prefetching.
    pub const fn element(mut self, word: u8) -> Self {
        self.element_at = Some(word);
        self
    }

    pub const fn channels(mut self, channels: Channels) -> Self {
        self.channels = channels;
        self
    }

    /// Sets what a user needs on the first key, and on the other keys.
    pub const fn needs(mut self, first: Rights, others: Rights) -> Self {
        self.rights = Some([first, others]);
        self
    }

    /// Marks a write that shows nothing of what its keys held.
    pub const fn blind(self) -> Self {
        self.needs(Rights::WRITE, Rights::WRITE)
    }

    /// Marks a command that writes its first key from the other keys.
    pub const fn stores(self) -> Self {
        self.needs(Rights::WRITE, Rights::READ)
    }

    /// Marks a command that writes its other keys from the first key.
    pub const fn copies(self) -> Self {
        self.needs(Rights::READ, Rights::WRITE)
    }

    /// Marks a command that takes from its first key, and writes that to the other keys.
    pub const fn moves(self) -> Self {
        self.needs(Rights::all(), Rights::WRITE)
    }

    /// Marks a blind write that some options turn into a read of its keys as well.
    pub const fn reads_keys_if(mut self, applies: fn(Request) -> bool) -> Self {
        self.extra_reads = ExtraReads::OwnKeysIf(applies);
        self
    }

    /// Marks a command that some options allow to read keys that the request does not name.
    pub const fn reads_any_key_if(mut self, applies: fn(Request) -> bool) -> Self {
        self.extra_reads = ExtraReads::AnyKeyIf(applies);
        self
    }

    /// Sets which cache fills the command cancels, if not those of the keys that it writes.
    pub const fn invalidates(mut self, invalidation: Invalidation) -> Self {
        self.invalidation = invalidation;
        self
    }

    /// Sets the keyspace event for removing elements from a key.
    pub const fn removal_event(mut self, event: KeyspaceEvent) -> Self {
        self.events.removal = Some(DeclaredEvent::Fixed(event));
        self
    }

    /// Sets a removal event that depends on the request.
    pub const fn removal_event_by(mut self, choose: fn(Request) -> KeyspaceEvent) -> Self {
        self.events.removal = Some(DeclaredEvent::ByRequest(choose));
        self
    }

    /// Sets the keyspace event for every op that removes nothing, in place of the op's own event.
    pub const fn edit_event(mut self, event: KeyspaceEvent) -> Self {
        self.events.edit = Some(DeclaredEvent::Fixed(event));
        self
    }

    /// Sets an edit event that depends on the request.
    pub const fn edit_event_by(mut self, choose: fn(Request) -> KeyspaceEvent) -> Self {
        self.events.edit = Some(DeclaredEvent::ByRequest(choose));
        self
    }

    /// Sets the keyspace event for the first key, whose whole value the command moves elsewhere.
    pub const fn source_event(mut self, event: KeyspaceEvent) -> Self {
        self.events.source = Some(event);
        self
    }

    /// Sets the keyspace event for the key under which the command puts a whole value.
    pub const fn target_event(mut self, event: KeyspaceEvent) -> Self {
        self.events.recreates_key = true;
        self.edit_event(event)
    }

    /// Marks a command that repeats its keyspace event for a key that it writes twice in a row.
    pub const fn event_per_op(mut self) -> Self {
        self.events.is_per_op = true;
        self
    }

    pub const fn event_order(mut self, order: EventOrder) -> Self {
        self.events.order = order;
        self
    }

    /// Sets the command's ACL categories, in place of those of its container or group.
    pub const fn acl_categories(mut self, categories: &'static [&'static str]) -> Self {
        self.own_categories = Some(categories);
        self
    }

    /// Marks a command whose arguments may hold a password.
    pub const fn redacted(mut self, redaction: Redaction) -> Self {
        self.redaction = Some(redaction);
        self
    }

    /// Sets the one sentence that says what the command does.
    pub const fn about(mut self, summary: &'static str) -> Self {
        self.summary = summary;
        self
    }

    /// Returns the same declaration with another handler.
    pub(super) fn with_handler(&self, handler: Handler) -> Command {
        Command {
            name: self.name,
            arity: self.arity,
            word_counts: self.word_counts,
            flags: self.flags,
            allowed: self.allowed,
            traits: self.traits,
            keys: self.keys,
            channels: self.channels,
            element_at: self.element_at,
            rights: self.rights,
            extra_reads: self.extra_reads,
            events: self.events,
            invalidation: self.invalidation,
            group: self.group,
            own_categories: self.own_categories,
            redaction: self.redaction,
            scope: self.scope,
            merge: self.merge,
            handler,
            summary: self.summary,
        }
    }
}

impl Command {
    #[inline]
    pub fn accepts_word_count(&self, words: usize) -> bool {
        let stated = usize::from(self.arity.unsigned_abs());
        words == stated
            || (self.arity < 0
                && words > stated
                && (self.word_counts.is_empty() || self.word_counts.contains(&words)))
    }

    pub fn may_write(&self) -> bool {
        self.flags.contains(Flags::WRITE) || self.runs_writing_script() || self.is_exec()
    }

    /// Whether the command reads or writes stored data, and not only its connection or the server.
    pub fn uses_data(&self) -> bool {
        match self.handler {
            Handler::Data(_) | Handler::Script(_) => true,
            Handler::Transaction(verb) => {
                matches!(verb, TransactionVerb::Exec | TransactionVerb::Watch)
            }
            _ => self.flags.intersects(Flags::READONLY | Flags::WRITE),
        }
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.handler, Handler::Transaction(TransactionVerb::Exec))
    }

    pub fn publishes(&self) -> bool {
        self.channels == Channels::Published
    }

    /// Whether the command publishes a message, or runs commands that may.
    #[inline]
    pub fn may_publish(&self) -> bool {
        let runs_script = matches!(self.handler, Handler::Script(ScriptVerb::Run { .. }));
        self.publishes() || self.is_exec() || runs_script
    }

    /// Whether the command runs a script that may write.
    pub fn runs_writing_script(&self) -> bool {
        matches!(
            self.handler,
            Handler::Script(ScriptVerb::Run {
                is_read_only: false,
                ..
            })
        )
    }

    /// Returns the channels or patterns that a request needs a permission for.
    pub fn channels_of<'r>(&self, request: Request<'r>) -> Request<'r> {
        request.slice(match self.channels {
            Channels::None => 1..1,
            Channels::Published => 1..2,
            Channels::Subscribed | Channels::Patterns => 1..request.len(),
        })
    }

    /// Returns the words of a request without its passwords, for `SLOWLOG` and `MONITOR`.
    pub fn shown_words<'r>(&self, request: Request<'r>) -> impl Iterator<Item = &'r [u8]> {
        Redaction::apply(self.redaction, request)
    }

    /// Returns the name without that of the container.
    pub fn own_name(&self) -> &'static str {
        self.name.rsplit('|').next().unwrap_or(self.name)
    }

    /// Returns all that a container can run, including its nameless subcommand. Other commands have
    /// none.
    pub fn choices(&self) -> &'static [Command] {
        match self.handler {
            Handler::Container(choices) => choices,
            _ => &[],
        }
    }

    /// Returns a container's named subcommands.
    pub fn subcommands(&self) -> impl Iterator<Item = &'static Command> + use<> {
        let choices = self.choices().iter();
        choices.filter(|command| !command.own_name().is_empty())
    }

    /// Returns the subcommand with this name, in any case.
    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        self.subcommands()
            .find(|command| name.eq_ignore_ascii_case(command.own_name().as_bytes()))
    }
}
