//! `COMMAND` describes the command table.

mod listing;
#[cfg(test)]
mod manual;

use crate::commands::{
    Allowed, Args, Command, CommandError, CommandTable, Keys, Redaction, Result,
};
use crate::glob::Glob;
use crate::resp::OwnedRequest;
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("command", -1, COMMAND)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
    .acl_categories(&["connection"])
    .about("Describes the server's commands.")];

static COMMAND: &[ControlCommand] = &[
    ControlCommand::control("command|", 1, info)
        .about("Returns the arity, flags and key positions of all commands."),
    ControlCommand::control("command|count", 2, count).about("Returns the number of commands."),
    ControlCommand::control("command|info", -2, info)
        .redacted(Redaction::EMBEDDED_COMMAND)
        .about(
            "Returns the arity, flags and key positions of the named commands, or of all commands.",
        ),
    ControlCommand::control("command|docs", -2, docs)
        .redacted(Redaction::EMBEDDED_COMMAND)
        .about("Returns the summaries of the named commands, or of all commands."),
    ControlCommand::control("command|list", -2, list)
        .about("Returns the commands' names. FILTERBY selects them by PATTERN, ACLCAT or MODULE."),
    ControlCommand::control("command|getkeys", -3, getkeys)
        .redacted(Redaction::embedded_command_before(3))
        .about("Returns the keys of the command that is given as its arguments."),
    ControlCommand::help("command|help", 2),
];

fn count(cx: &mut Control, _: Args) -> Result {
    cx.reply.count(cx.shard.commands().top_level().len());
    Ok(())
}

/// Looks up each of `names`, or returns all commands if there are no names.
fn requested(table: &CommandTable, names: Args) -> Vec<Option<&'static Command>> {
    if names.is_empty() {
        table.top_level().iter().map(Some).collect()
    } else {
        names.map(|name| table.by_full_name(name)).collect()
    }
}

fn info(cx: &mut Control, names: Args) -> Result {
    let commands = requested(cx.shard.commands(), names);
    cx.reply.array(commands.len());
    for command in commands {
        if cx.reply.overflowed() {
            break;
        }
        match command {
            Some(command) => listing::write_info(command, cx.reply),
            None => cx.reply.null(),
        }
    }
    Ok(())
}

fn docs(cx: &mut Control, names: Args) -> Result {
    let commands: Vec<_> = requested(cx.shard.commands(), names)
        .into_iter()
        .flatten()
        .collect();
    listing::write_docs(&commands, cx.reply);
    Ok(())
}

fn list(cx: &mut Control, mut args: Args) -> Result {
    #[derive(Clone, Copy)]
    enum Filter {
        Module,
        Category,
        Pattern,
    }
    const FILTERS: &[(&str, Filter)] = &[
        ("MODULE", Filter::Module),
        ("ACLCAT", Filter::Category),
        ("PATTERN", Filter::Pattern),
    ];
    let table = cx.shard.commands();
    let mut commands: Vec<_> = table
        .top_level()
        .iter()
        .flat_map(|command| std::iter::once(command).chain(command.subcommands()))
        .collect();
    if args.keyword("FILTERBY") {
        let filter = args.one_of(FILTERS).ok_or(CommandError::SYNTAX)?;
        let wanted = args.bytes()?.to_ascii_lowercase();
        match filter {
            Filter::Module => commands.clear(),
            Filter::Category => {
                commands
                    .retain(|command| command.categories().any(|name| name.as_bytes() == wanted));
            }
            Filter::Pattern => {
                let glob = Glob::new(&wanted)?;
                commands.retain(|command| glob.matches(command.name.as_bytes()));
            }
        }
    }
    args.finish()?;
    let names = commands.iter().map(|command| command.name);
    cx.reply.bulks(names);
    Ok(())
}

fn getkeys(cx: &mut Control, mut args: Args) -> Result {
    let request: OwnedRequest = args.clone().collect();
    let request = request.borrow();
    let top_level = cx.shard.commands().by_name(args.bytes()?);
    let command = top_level.and_then(|command| match args.next() {
        Some(name) if !command.choices().is_empty() => command.subcommand(name),
        _ => Some(command),
    });
    let command = command.ok_or(CommandError::fixed("ERR Invalid command specified"))?;
    let keys: Vec<_> = command.keys.of(request).collect();
    let refusal = if command.keys == Keys::None {
        "ERR The command has no key arguments"
    } else if !command.accepts_word_count(request.len()) {
        "ERR Invalid number of arguments specified for command"
    } else if keys.is_empty() {
        "ERR Invalid arguments specified for command"
    } else {
        cx.reply.bulks(keys);
        return Ok(());
    };
    Err(CommandError::fixed(refusal))
}
