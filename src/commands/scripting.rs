//! The commands that run and manage scripts. The shard passes them to the `script` module.

use super::introspection::help;
use super::{Command, CommandError, Control, Flags, Keys, Result, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptVerb {
    Run { source: Source, is_read_only: bool },
    Load,
    Exists,
    Flush,
    Function(FunctionVerb),
}

/// What the first argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Text,
    Sha,
    FunctionName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionVerb {
    Load,
    List,
    Delete,
    Flush,
    Stats,
}

const fn runner(name: &'static str, source: Source, is_read_only: bool) -> Command {
    let verb = ScriptVerb::Run {
        source,
        is_read_only,
    };
    let flags = if is_read_only {
        Flags::READONLY
    } else {
        Flags::empty()
    };
    Command::script(name, -3, Keys::OnlyCounted { count_at: 2 }, verb).with(flags)
}

const fn manager(name: &'static str, arity: i8, verb: ScriptVerb) -> Command {
    Command::script(name, arity, Keys::None, verb)
}

pub static COMMANDS: &[Command] = &[
    runner("eval", Source::Text, false).about("Runs a Lua script as one atomic write."),
    runner("eval_ro", Source::Text, true).about("Runs a Lua script that only reads."),
    runner("evalsha", Source::Sha, false).about("Runs a cached script, named by its SHA-1."),
    runner("evalsha_ro", Source::Sha, true).about("Runs a cached script that only reads."),
    runner("fcall", Source::FunctionName, false).about("Runs a function as one atomic write."),
    runner("fcall_ro", Source::FunctionName, true).about("Runs a function that only reads."),
    Command::container("script", -2, SCRIPT).about("Manages the cache of scripts."),
    Command::container("function", -2, FUNCTION).about("Manages the libraries of functions."),
];

static SCRIPT: &[Command] = &[
    manager("script|load", 3, ScriptVerb::Load)
        .on(Scope::ServerInTurn)
        .about("Caches a script, and returns its SHA-1."),
    manager("script|exists", -3, ScriptVerb::Exists).about("Tells which scripts are cached."),
    manager("script|flush", -2, ScriptVerb::Flush)
        .on(Scope::ServerInTurn)
        .about("Empties the cache."),
    Command::control("script|kill", 2, kill)
        .about("Stops and undoes the scripts that other shards are running."),
    Command::control("script|help", 2, |cx, _| help(cx.reply, "script"))
        .about("Lists the subcommands."),
];

static FUNCTION: &[Command] = &[
    manager(
        "function|load",
        -3,
        ScriptVerb::Function(FunctionVerb::Load),
    )
    .on(Scope::ServerInTurn)
    .filed_under(&["write", "scripting"])
    .about("Loads a library, or a single function from a name and a body."),
    manager(
        "function|list",
        -2,
        ScriptVerb::Function(FunctionVerb::List),
    )
    .about("Describes the libraries."),
    manager(
        "function|delete",
        3,
        ScriptVerb::Function(FunctionVerb::Delete),
    )
    .on(Scope::ServerInTurn)
    .filed_under(&["write", "scripting"])
    .about("Removes a library."),
    manager(
        "function|flush",
        -2,
        ScriptVerb::Function(FunctionVerb::Flush),
    )
    .on(Scope::ServerInTurn)
    .filed_under(&["write", "scripting"])
    .about("Removes all libraries."),
    manager(
        "function|stats",
        2,
        ScriptVerb::Function(FunctionVerb::Stats),
    )
    .about("Counts the libraries and functions."),
    Command::control("function|kill", 2, kill).about("Does what SCRIPT KILL does."),
    Command::control("function|help", 2, |cx, _| help(cx.reply, "function"))
        .about("Lists the subcommands."),
];

/// This shard takes no request while it runs a script, so only the others can be running one.
fn kill(cx: &mut Control, _: super::Args) -> Result {
    if !cx.host.kill_scripts() {
        let text = "NOTBUSY No scripts in execution right now.";
        return Err(CommandError::fixed(text));
    }
    cx.reply.ok();
    Ok(())
}
