//! A script's commands run in an open transaction, which is rolled back if the script fails.

use super::access::check_access;
use super::admission::check_sizes;
use super::eviction::make_room;
use super::functions::{new_engine, update_functions};
use super::growth::{Growth, stored_bytes};
use super::monitoring::{count_command, tell_monitors};
use super::open_transaction::OpenTransaction;
use super::pending::hold_reply_for_all;
use super::routing::{refuse_merged, serves};
use crate::acl::AccessContext;
use crate::commands::{
    Allowed, Args, Command, CommandError, Flags, Handler, Keys, LookupError, OpAllowance, Result,
    Scope, ScriptVerb, scanned_slot,
};
use crate::record::RECORD_BYTES_MAX;
use crate::resp::{Protocol, Request, excerpt};
use crate::routing::hash_slot;
use crate::script::{CommandExecutor, Engine, Invocation, ScriptFlags};
use crate::shard::db::WriteError;
use crate::shard::sessions::Session;
use crate::shard::state::{ScriptRoute, Shard};

/// A short command can take much memory, as `SETRANGE` does, and nothing is evicted during a script.
const GROWTH_BYTES_MAX: usize = 1 << 30;
/// A script's messages, and its lines for `MONITOR`, are held until it ends.
const PUBLISHED_BYTES_MAX: usize = 128 << 20;

const SCRIPT_LEAVES: CommandError = CommandError::fixed("ERR The script goes to another shard");

/// One run of a script, which serves its calls of `redis.call`.
struct ScriptRun<'r> {
    shard: &'r mut Shard,
    session: Session,
    transaction: OpenTransaction,
    flags: ScriptFlags,
    /// The keys that the script has declared, in sorted order.
    keys: Vec<&'r [u8]>,
    /// The slot of all the script's keys, where they must share one.
    slot: Option<u16>,
    ops_start: usize,
    /// The memory that the script has added. Deletions are not taken off, since the undo log may
    /// hold what they removed.
    added_bytes: usize,
    published_bytes: usize,
    monitored_bytes: usize,
}

/// Runs a script command outside `MULTI`, as a record of its own.
pub fn run_script_command(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    verb: ScriptVerb,
    args: Args,
) -> std::result::Result<(), WriteError> {
    let mut transaction = OpenTransaction::default();
    if command.scope == Scope::Definitions {
        shard.log().admit_writer()?;
        // Shard 0 itself uses a new function at once.
        session.client.has_changed_definitions |= shard.config().has_several_shards();
    }
    if command.runs_writing_script() {
        shard.log().admit_writer()?;
        transaction.is_over_budget = !make_room(shard)?;
        transaction.growth = Growth::begin(shard, session, stored_bytes(args.request()))?;
    }
    if session.client.is_on_server_port && command.keys.of(args.request()).next().is_none() {
        shard.exec.script_route = ScriptRoute::Open;
    }
    run_script(shard, session, verb, args, &mut transaction);
    if shard.exec.script_route == ScriptRoute::Open {
        shard.exec.script_route = ScriptRoute::Fixed;
    }
    let wrote = transaction.commit(shard, session)?;
    // The script may have taken seconds, and the rest of the batch shares one reading of the clock.
    shard.advance_time(shard.context.elapsed_ms());
    hold_reply_for_all(shard, session, wrote)
}

/// Runs a script command. This leaves its reply in the session and its applied ops in `outer`, or
/// else only its error.
pub fn run_script(
    shard: &mut Shard,
    session: &mut Session,
    verb: ScriptVerb,
    args: Args,
    outer: &mut OpenTransaction,
) {
    let mut engine = shard
        .exec
        .engine
        .take()
        .unwrap_or_else(|| new_engine(shard));
    let reply_start = session.reply.len();
    update_functions(shard, &mut engine);
    let ops = &mut shard.exec.pending.ops;
    let ops_start = ops.len();
    let result = match engine.prepare(verb, args, shard.context.config(), &mut session.reply, ops) {
        Ok(Some(invocation)) => invoke(shard, &engine, invocation, session, outer),
        Ok(None) if ops.len() > RECORD_BYTES_MAX => {
            ops.truncate(ops_start);
            Err(CommandError::RECORD_TOO_LARGE)
        }
        Ok(None) => {
            outer.apply_bookkeeping(shard, ops_start);
            Ok(())
        }
        Err(error) => {
            ops.truncate(ops_start);
            Err(error)
        }
    };
    shard.exec.engine = Some(engine);
    let overflow = session
        .reply
        .overflowed()
        .then(|| CommandError::reply_too_large(&session.reply));
    if let Some(error) = result.err().or(overflow) {
        session.reply.truncate(reply_start);
        session.reply.error(error.text());
    }
}

fn invoke(
    shard: &mut Shard,
    engine: &Engine,
    invocation: Invocation,
    session: &mut Session,
    outer: &mut OpenTransaction,
) -> Result {
    let flags = invocation.flags;
    if flags.contains(ScriptFlags::NO_CLUSTER) && shard.config().is_cluster() {
        return Err(CommandError::fixed(
            "ERR Can not run script on cluster, 'no-cluster' flag is set.",
        ));
    }
    if outer.is_over_budget && flags.declares_writes() && !flags.contains(ScriptFlags::ALLOW_OOM) {
        return Err(CommandError::OUT_OF_MEMORY);
    }
    let mut keys: Vec<_> = invocation.keys.clone().collect();
    keys.sort_unstable();
    let (transaction, start) = outer.begin_nested(shard);
    shard.exec.pending.forbids_unnamed_keys = !shard.config().script_undeclared_keys;
    let mut run = ScriptRun {
        session: session.detached(),
        transaction,
        flags,
        slot: keys
            .first()
            .filter(|_| shard.config().has_one_slot_rule())
            .map(|key| hash_slot(key)),
        keys,
        ops_start: shard.exec.pending.ops.len(),
        added_bytes: 0,
        published_bytes: 0,
        monitored_bytes: 0,
        shard,
    };
    *run.protocol() = Protocol::Resp2;
    let result = engine.run(invocation, &mut run, &mut session.reply);
    // The script may have caught the error, but it cannot stand without the command that failed.
    let result = run.check_may_go_on().and(result);
    session.reply.inherit_shortage(&run.session.reply);
    let nested = run.transaction;
    if nested.is_refused() {
        outer.growth = nested.growth;
    }
    shard.exec.pending.forbids_unnamed_keys = false;
    match result {
        Ok(()) => outer.merge(shard, nested),
        Err(_) => nested.roll_back(shard, start),
    }
    result
}

impl ScriptRun<'_> {
    /// Fails once a command has found no memory for its data or its reply, or the script has to go
    /// to another shard. The client never sees this error, since the whole request is then refused
    /// or run again.
    fn check_may_go_on(&self) -> Result {
        if let ScriptRoute::ToSlot(_) = self.shard.exec.script_route {
            return Err(SCRIPT_LEAVES);
        }
        if self.transaction.is_refused() || self.session.reply.lacks_memory() {
            return Err(OpAllowance::EXCEEDED);
        }
        Ok(())
    }

    fn admit(&mut self, command: &Command, request: Request) -> Result {
        let writes = command.flags.contains(Flags::WRITE);
        let is_allowed = match command.handler {
            // A write without keys is a flush or a swap of databases.
            Handler::Data(_) => !writes || command.keys != Keys::None,
            _ => command.allowed.contains(Allowed::IN_SCRIPTS),
        };
        if !is_allowed {
            return Err(CommandError::fixed(
                "ERR This Redis command is not allowed from script",
            ));
        }
        let client = &self.session.client;
        check_access(
            &self.shard.context,
            client,
            AccessContext::Script,
            command,
            request,
        )?;
        if (writes || command.publishes()) && self.flags.contains(ScriptFlags::NO_WRITES) {
            return Err(CommandError::fixed(
                "ERR Write commands are not allowed from read-only scripts.",
            ));
        }
        if let Some(error) = self.shard.db.write_block().filter(|_| writes) {
            return Err(error.clone());
        }
        refuse_merged(client, command, request, Some("script"))?;
        check_sizes(self.shard.config(), command, request)?;
        self.check_keys(command, request)?;
        if command.publishes() {
            self.published_bytes += request.words().map(|word| word.len() + 32).sum::<usize>();
            if self.published_bytes > PUBLISHED_BYTES_MAX {
                return Err(CommandError::fixed(
                    "ERR the script has published more than 128 MiB",
                ));
            }
        }
        if command.flags.contains(Flags::DENYOOM) {
            self.check_growth()?;
        }
        Ok(())
    }

    /// Returns the slot that a command needs, if the script may use it without having declared a key.
    fn first_slot(&self, command: &Command, request: Request) -> Option<u16> {
        if command.scope == Scope::SlotOption {
            return scanned_slot(request);
        }
        let may_use_keys = self.shard.config().script_undeclared_keys;
        command
            .keys
            .of(request)
            .next()
            .filter(|_| may_use_keys)
            .map(hash_slot)
    }

    /// Fails if the command uses a key that the script may not use, or that lies on another shard.
    fn check_keys(&mut self, command: &Command, request: Request) -> Result {
        if self.shard.exec.script_route == ScriptRoute::Open
            && let Some(slot) = self.first_slot(command, request)
        {
            let routes = &self.shard.routes;
            if !serves(self.shard, slot)
                && routes.check_group_has(&self.shard.context, slot).is_ok()
            {
                self.shard.exec.script_route = ScriptRoute::ToSlot(slot);
                return Err(SCRIPT_LEAVES);
            }
            self.shard.exec.script_route = ScriptRoute::Fixed;
        }
        let config = self.shard.config();
        let has_one_slot =
            config.has_one_slot_rule() && !self.flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS);
        for key in command.keys.of(request) {
            if !config.script_undeclared_keys && self.keys.binary_search(&key).is_err() {
                return Err(CommandError::undeclared_key(key));
            }
            if has_one_slot && *self.slot.get_or_insert(hash_slot(key)) != hash_slot(key) {
                return Err(CommandError::CROSS_SLOT);
            }
            if config.is_cluster() && !serves(self.shard, hash_slot(key)) {
                return Err(CommandError::new(format!(
                    "ERR Script used the key '{}', which is on another shard: pass it in KEYS",
                    excerpt(key)
                )));
            }
        }
        if command.scope == Scope::SlotOption
            && let Some(slot) = scanned_slot(request)
            && !serves(self.shard, slot)
        {
            let text = format!("ERR Script scanned slot {slot}, which is on another shard");
            return Err(CommandError::new(text));
        }
        Ok(())
    }

    /// Fails if the script may add no more data.
    fn check_growth(&self) -> Result {
        if self.added_bytes > GROWTH_BYTES_MAX {
            return Err(CommandError::fixed(
                "ERR the script has added more than 1 GiB of data",
            ));
        }
        // As in Redis, a script that has begun to write may go on: it may be one that frees memory.
        let has_written = self.shard.exec.pending.ops.len() > self.ops_start;
        if self.transaction.is_over_budget
            && !has_written
            && !self.flags.contains(ScriptFlags::ALLOW_OOM)
        {
            return Err(CommandError::OUT_OF_MEMORY);
        }
        Ok(())
    }
}

impl CommandExecutor for ScriptRun<'_> {
    fn call(&mut self, request: Request) -> Result<&[u8]> {
        let found = self.shard.commands().find(request);
        let (command, args) = found.map_err(|error| match error {
            LookupError::UnknownCommand | LookupError::UnknownSubcommand { .. } => {
                CommandError::fixed("ERR Unknown Redis command called from script")
            }
            LookupError::WrongArity(_) => {
                CommandError::fixed("ERR Wrong number of args calling Redis command from script")
            }
        })?;
        self.check_may_go_on()?;
        self.admit(command, request)?;
        let shard = &mut *self.shard;
        if self.monitored_bytes < PUBLISHED_BYTES_MAX {
            self.monitored_bytes +=
                tell_monitors(shard, &self.session.client, true, command, request);
        }
        self.session.reply.clear();
        let bytes_before = shard.charged_bytes();
        self.transaction
            .run(shard, &mut self.session, command, args);
        self.added_bytes += shard.charged_bytes().saturating_sub(bytes_before);
        count_command(shard, command);
        self.check_may_go_on()?;
        Ok(self.session.reply.bytes())
    }

    fn protocol(&mut self) -> &mut Protocol {
        &mut self.session.reply.protocol
    }
}
