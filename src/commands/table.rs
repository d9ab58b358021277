//! The command table holds all commands, and finds the one that a request names.

use std::collections::HashMap;

use super::args::Args;
use super::command::{Command, ControlId, Handler};
use super::error::{CommandError, Result};
use super::families::{DATA_FAMILIES, Family};
use super::redaction::unknown_arguments;
use crate::resp::{Reply, Request, parse_i64, quotable};

const NAME_BYTES_MAX: usize = 24;

/// All commands of the server. It is built once, and its commands live as long as the process.
pub struct CommandTable {
    /// The top-level commands, with those of one group side by side.
    commands: &'static [Command],
    by_digest: HashMap<u64, &'static Command, foldhash::fast::FixedState>,
}

/// The reason why a request names no command that can be run.
pub enum LookupError {
    UnknownCommand,
    UnknownSubcommand { container: &'static Command },
    WrongArity(&'static Command),
}

impl CommandTable {
    /// Builds the table of the data commands and `control_families`. It also returns the control
    /// commands' handlers, which the table's [`ControlId`]s index.
    pub fn new<C: Copy>(control_families: &[Family<C>]) -> (Self, Vec<C>) {
        let mut handlers = Vec::new();
        let mut register = |handler| {
            handlers.push(handler);
            ControlId(handlers.len() - 1)
        };
        let mut declared = Vec::new();
        for family in DATA_FAMILIES {
            declared.extend(
                family
                    .commands
                    .iter()
                    .map(|command| convert(command, family.group, &mut |id| id)),
            );
        }
        for family in control_families {
            declared.extend(
                family
                    .commands
                    .iter()
                    .map(|command| convert(command, family.group, &mut register)),
            );
        }
        let groups: Vec<_> = declared.iter().map(|command| command.group).collect();
        declared.sort_by_key(|command| groups.iter().position(|group| *group == command.group));
        let (added, top_level): (Vec<_>, Vec<_>) = declared
            .into_iter()
            .partition(|command| command.name.contains('|'));
        let top_level = top_level
            .into_iter()
            .map(|command| complete(command, &added));
        let commands: &[Command] = top_level.collect::<Vec<_>>().leak();
        let by_digest = commands
            .iter()
            .map(|command| (digest(command.name.as_bytes()), command))
            .collect();
        (
            Self {
                commands,
                by_digest,
            },
            handlers,
        )
    }

    /// Returns the commands that are not subcommands.
    pub fn top_level(&self) -> &'static [Command] {
        self.commands
    }

    /// Returns all commands and subcommands that are not containers.
    pub fn runnable(&self) -> Vec<&'static Command> {
        fn add(commands: &'static [Command], found: &mut Vec<&'static Command>) {
            for command in commands {
                match command.choices() {
                    [] => found.push(command),
                    choices => add(choices, found),
                }
            }
        }
        let mut found = Vec::new();
        add(self.commands, &mut found);
        found
    }

    /// Returns the top-level command with this name, in any case.
    #[inline]
    pub fn by_name(&self, name: &[u8]) -> Option<&'static Command> {
        if name.len() > NAME_BYTES_MAX {
            return None;
        }
        let command = self.by_digest.get(&digest(name))?;
        name.eq_ignore_ascii_case(command.name.as_bytes())
            .then_some(command)
    }

    /// Returns the command that is called `command` or `container|subcommand`, in any case.
    pub fn by_full_name(&self, name: &[u8]) -> Option<&'static Command> {
        match memchr::memchr(b'|', name) {
            Some(bar) => self.by_name(&name[..bar])?.subcommand(&name[bar + 1..]),
            None => self.by_name(name),
        }
    }

    /// Finds the command or subcommand that a request names, checks its arity, and returns it with
    /// its arguments.
    #[inline(always)]
    pub fn find<'r>(
        &self,
        request: Request<'r>,
    ) -> std::result::Result<(&'static Command, Args<'r>), LookupError> {
        let mut args = Args::new(request, 0);
        let name = args.next().unwrap_or_default();
        let mut command = self.by_name(name).ok_or(LookupError::UnknownCommand)?;
        if matches!(command.handler, Handler::Container(_)) {
            command = descend(command, request, &mut args)?;
        }
        if !command.accepts_word_count(request.len()) {
            return Err(LookupError::WrongArity(command));
        }
        Ok((command, args))
    }

    /// Does what `find` does, and turns a failure into the client's error.
    #[inline(always)]
    pub fn lookup<'r>(&self, request: Request<'r>) -> Result<(&'static Command, Args<'r>)> {
        self.find(request).map_err(|error| error.to_reply(request))
    }

    /// Writes the reply to a container's `HELP` subcommand.
    pub fn write_help(&self, help: &Command, reply: &mut Reply) {
        let (name, _) = help.name.rsplit_once('|').expect("HELP is a subcommand");
        let container = self.by_full_name(name.as_bytes());
        let subcommands = container.expect("the container is in the table").choices();
        reply.array(1 + 2 * subcommands.len());
        reply.simple(&format!(
            "{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
            name.to_uppercase().replace('|', " ")
        ));
        for subcommand in subcommands {
            match subcommand.own_name() {
                "" => reply.simple("(no subcommand)"),
                name => reply.simple(&name.to_uppercase()),
            }
            reply.simple(&format!("    {}", subcommand.summary));
        }
    }
}

/// Returns a declaration with its control handlers replaced by ids.
fn convert<C: Copy>(
    declared: &Command<C>,
    group: &'static str,
    register: &mut impl FnMut(C) -> ControlId,
) -> Command {
    let mut command = declared.with_handler(match declared.handler {
        Handler::Data(run) => Handler::Data(run),
        Handler::Control(run) => Handler::Control(register(run)),
        Handler::Transaction(verb) => Handler::Transaction(verb),
        Handler::Script(verb) => Handler::Script(verb),
        Handler::Help => Handler::Help,
        Handler::Container(choices) => {
            let choices = choices
                .iter()
                .map(|choice| convert(choice, group, register));
            Handler::Container(choices.collect::<Vec<_>>().leak())
        }
    });
    command.group = group;
    command
}

/// Gives a container those of the `added` subcommands that name it, and passes its group, its
/// categories and its `Allowed` flags down to all its subcommands.
fn complete(mut command: Command, added: &[Command]) -> Command {
    let Handler::Container(declared) = command.handler else {
        return command;
    };
    let is_own = |sub: &&Command| {
        sub.name
            .rsplit_once('|')
            .is_some_and(|(name, _)| name == command.name)
    };
    let mut choices = Vec::new();
    for mut choice in declared.iter().chain(added.iter().filter(is_own)).copied() {
        choice.group = command.group;
        choice.own_categories = choice.own_categories.or(command.own_categories);
        choice.allowed |= command.allowed;
        choices.push(complete(choice, added));
    }
    choices.sort_by_key(|choice| matches!(choice.handler, Handler::Help));
    command.handler = Handler::Container(choices.leak());
    command
}

/// Returns a hash that is the same for a name in any case, and differs for each command.
#[inline]
fn digest(name: &[u8]) -> u64 {
    name.iter().fold(0, |digest, byte| {
        digest.rotate_left(7) ^ u64::from(byte | 0x20)
    })
}

/// Follows the words of a request from a container down to a subcommand.
#[cold]
fn descend(
    mut command: &'static Command,
    request: Request,
    args: &mut Args,
) -> std::result::Result<&'static Command, LookupError> {
    while let Handler::Container(subcommands) = command.handler
        && command.accepts_word_count(request.len())
    {
        // The subcommand with an empty name stands for the bare container, or for one with a number.
        let name = args.clone().next();
        let is_named = |sub: &&Command| match (sub.own_name(), name) {
            ("", None) => true,
            ("", Some(word)) => sub.arity > 1 && parse_i64(word).is_some(),
            (own, name) => name.is_some_and(|name| name.eq_ignore_ascii_case(own.as_bytes())),
        };
        let found = subcommands.iter().find(is_named);
        command = found.ok_or(LookupError::UnknownSubcommand { container: command })?;
        if !command.own_name().is_empty() {
            args.next();
        }
    }
    Ok(command)
}

impl LookupError {
    #[cold]
    fn to_reply(&self, request: Request) -> CommandError {
        let word = |index| quotable(request.get(index).unwrap_or_default());
        match self {
            Self::UnknownCommand => {
                let mut text = format!("ERR unknown command '{}'", word(0));
                for (index, arg) in unknown_arguments(request).enumerate() {
                    if index == 0 {
                        text += ", with args beginning with: ";
                    }
                    text += &format!("'{arg}' ");
                }
                CommandError::new(text)
            }
            Self::UnknownSubcommand { container } => CommandError::new(format!(
                "ERR unknown subcommand '{}'. Try {} HELP.",
                word(container.name.split('|').count()),
                container.name.to_uppercase().replace('|', " ")
            )),
            Self::WrongArity(command) => CommandError::wrong_arity(command.name),
        }
    }
}
