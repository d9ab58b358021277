//! Runs a script's commands as the steps of one record, and takes them back if it fails.

use super::growth::stored_bytes;
use super::journal::NoRoom;
use super::steps::Steps;
use super::{Session, Shard};
use crate::commands::{
    Args, Command, CommandError, Context, Flags, Handler, Keys, OpAllowance, Result, Scope,
    ScriptVerb, lookup, scanned_slot,
};
use crate::resp::{Protocol, Request, excerpt};
use crate::routing::hash_slot;
use crate::script::{CommandExecutor, Engine, Invocation, ScriptFlags};

/// A short command can take much memory, as `SETRANGE` does, and nothing is evicted during a script.
const GROWTH_BYTES_MAX: usize = 1 << 30;
const PUBLISHED_BYTES_MAX: usize = 128 << 20;

/// Those that a script may call, of the commands that act on no data.
const ALLOWED_CONTROLS: &[&str] = &[
    "ping", "echo", "time", "info", "lastsave", "publish", "spublish", "pubsub", "command",
    "cluster",
];

/// The shard, as one run of a script may use it.
struct Caller<'c> {
    shard: &'c mut Shard,
    session: Session,
    steps: Steps,
    flags: ScriptFlags,
    /// Sorted.
    keys: Vec<&'c [u8]>,
    /// The slot of all its keys, where they must have one.
    slot: Option<u16>,
    ops_start: usize,
    /// What it deletes is not taken off, since the undo log may hold that.
    added_bytes: usize,
    /// Its messages are held until it ends.
    published_bytes: usize,
    monitored_bytes: usize,
}

impl Shard {
    pub(super) fn run_lone_script(
        &mut self,
        session: &mut Session,
        command: &Command,
        args: Args,
    ) -> std::result::Result<(), NoRoom> {
        let mut steps = Steps::default();
        if command.runs_writing_script() {
            self.host.journal.admit_writer()?;
            steps.is_over_budget = !self.make_room()?;
            steps.growth = self.begin_growth(session, stored_bytes(args.request()))?;
        }
        self.run_step(session, command, args, &mut steps);
        let wrote = self.commit_steps(session, steps)?;
        // It may have taken seconds, and the requests in hand share one reading.
        self.move_time_to(self.host.clock.elapsed_ms());
        self.hold_reply(session, self.last_sequence(), wrote)
    }

    /// Leaves its reply in the session and its applied ops in `outer`, or else only its error.
    pub(super) fn run_script(
        &mut self,
        session: &mut Session,
        verb: ScriptVerb,
        args: Args,
        outer: &mut Steps,
    ) {
        let mut engine = self.engine.take().unwrap_or_else(|| self.new_engine());
        let reply_start = session.reply.len();
        let result = match engine.prepare(verb, args, &self.host.config, &mut session.reply) {
            Ok(Some(invocation)) => self.invoke(&engine, invocation, session, outer),
            other => other.map(drop),
        };
        self.engine = Some(engine);
        let overflow = session
            .reply
            .overflowed()
            .then(|| CommandError::reply_too_large(&session.reply));
        if let Some(error) = result.err().or(overflow) {
            session.reply.truncate(reply_start);
            session.reply.error(error.text());
        }
    }

    #[cold]
    fn new_engine(&self) -> Box<Engine> {
        let commons = self.commons();
        let texts = (self.config().is_cluster()).then(|| commons.script_texts.clone());
        let switch = commons.seats[self.index()].kill_switch.clone();
        Box::new(Engine::new(switch, texts))
    }

    fn invoke(
        &mut self,
        engine: &Engine,
        invocation: Invocation,
        session: &mut Session,
        outer: &mut Steps,
    ) -> Result {
        let flags = invocation.flags;
        if flags.contains(ScriptFlags::NO_CLUSTER) && self.config().is_cluster() {
            return Err(CommandError::fixed(
                "ERR Can not run script on cluster, 'no-cluster' flag is set.",
            ));
        }
        if outer.is_over_budget
            && flags.declares_writes()
            && !flags.contains(ScriptFlags::ALLOW_OOM)
        {
            return Err(CommandError::OUT_OF_MEMORY);
        }
        let mut keys: Vec<_> = invocation.keys.clone().collect();
        keys.sort_unstable();
        let start = self.savepoint();
        self.draft.forbids_unnamed_keys = !self.config().script_undeclared_keys;
        let mut caller = Caller {
            session: session.stand_in(),
            steps: outer.nested(),
            flags,
            slot: keys
                .first()
                .filter(|_| self.config().has_one_slot_rule())
                .map(|key| hash_slot(key)),
            keys,
            ops_start: self.draft.ops.len(),
            added_bytes: 0,
            published_bytes: 0,
            monitored_bytes: 0,
            shard: self,
        };
        *caller.protocol() = Protocol::Resp2;
        let result = engine.run(invocation, &mut caller, &mut session.reply);
        // The script may have caught the error, but it cannot stand without the command that failed.
        let result = caller.check_memory().and(result);
        session.reply.inherit_shortage(&caller.session.reply);
        let steps = caller.steps;
        if steps.is_refused() {
            outer.growth = steps.growth;
        }
        self.draft.forbids_unnamed_keys = false;
        match result {
            Ok(()) => outer.absorb(steps, &mut self.keyspace),
            Err(_) => self.roll_back(start, steps),
        }
        result
    }
}

impl Caller<'_> {
    /// Fails once a command has found no memory for its data or its reply. The client never sees
    /// this error, since the whole request is then refused or run again.
    fn check_memory(&self) -> Result {
        if self.steps.is_refused() || self.session.reply.lacks_memory() {
            return Err(OpAllowance::EXCEEDED);
        }
        Ok(())
    }

    fn admit(&mut self, command: &Command, request: Request) -> Result {
        let writes = command.flags.contains(Flags::WRITE);
        let is_allowed = match command.handler {
            // A write without keys is a flush or a swap.
            Handler::Data(_) => !writes || command.keys != Keys::None,
            _ => command
                .name
                .split('|')
                .next()
                .is_some_and(|name| ALLOWED_CONTROLS.contains(&name)),
        };
        if !is_allowed {
            return Err(CommandError::fixed(
                "ERR This Redis command is not allowed from script",
            ));
        }
        (self.shard).check_access(&self.session, Context::Script, command, request)?;
        let publishes = command.publishes();
        if (writes || publishes) && self.flags.contains(ScriptFlags::NO_WRITES) {
            return Err(CommandError::fixed(
                "ERR Write commands are not allowed from read-only scripts.",
            ));
        }
        if let Some(ban) = self.shard.host.journal.ban.as_ref().filter(|_| writes) {
            return Err(ban.clone());
        }
        let config = self.shard.config();
        super::admission::check_sizes(config, command, request)?;
        let has_one_slot =
            config.has_one_slot_rule() && !self.flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS);
        for key in command.keys.of(request) {
            if !config.script_undeclared_keys && self.keys.binary_search(&key).is_err() {
                return Err(CommandError::undeclared_key(key));
            }
            if has_one_slot && *self.slot.get_or_insert(hash_slot(key)) != hash_slot(key) {
                return Err(CommandError::CROSS_SLOT);
            }
            if config.is_cluster() && self.shard.divert_slot(hash_slot(key)) != Ok(None) {
                return Err(CommandError::new(format!(
                    "ERR Script used the key '{}', which is on another shard: pass it in KEYS",
                    excerpt(key)
                )));
            }
        }
        let scanned = (command.scope == Scope::SlotOption).then(|| scanned_slot(request));
        if let Some(slot) = scanned.flatten()
            && self.shard.divert_slot(slot) != Ok(None)
        {
            let text = format!("ERR Script scanned slot {slot}, which is on another shard");
            return Err(CommandError::new(text));
        }
        if publishes {
            self.published_bytes += request.words().map(|word| word.len() + 32).sum::<usize>();
            if self.published_bytes > PUBLISHED_BYTES_MAX {
                return Err(CommandError::fixed(
                    "ERR the script has published more than 128 MiB",
                ));
            }
        }
        if !command.flags.contains(Flags::DENYOOM) {
            return Ok(());
        }
        if self.added_bytes > GROWTH_BYTES_MAX {
            return Err(CommandError::fixed(
                "ERR the script has added more than 1 GiB of data",
            ));
        }
        // As in Redis, a script that has begun to write may go on: it may be one that frees memory.
        let has_written = self.shard.draft.ops.len() > self.ops_start;
        if self.steps.is_over_budget && !has_written && !self.flags.contains(ScriptFlags::ALLOW_OOM)
        {
            return Err(CommandError::OUT_OF_MEMORY);
        }
        Ok(())
    }
}

impl CommandExecutor for Caller<'_> {
    fn call(&mut self, request: Request) -> Result<&[u8]> {
        let (command, args) = lookup(request).map_err(|error| {
            CommandError::fixed(match error.text().starts_with("ERR unknown") {
                true => "ERR Unknown Redis command called from script",
                false => "ERR Wrong number of args calling Redis command from script",
            })
        })?;
        self.check_memory()?;
        self.admit(command, request)?;
        if self.monitored_bytes < PUBLISHED_BYTES_MAX {
            self.monitored_bytes += self
                .shard
                .tell_monitors(&self.session, true, command, request);
        }
        self.session.reply.clear();
        let bytes_before = self.shard.charged_bytes();
        self.shard
            .run_step(&mut self.session, command, args, &mut self.steps);
        self.added_bytes += self.shard.charged_bytes().saturating_sub(bytes_before);
        self.shard.count(command);
        self.check_memory()?;
        Ok(self.session.reply.bytes())
    }

    fn protocol(&mut self) -> &mut Protocol {
        &mut self.session.reply.protocol
    }
}
