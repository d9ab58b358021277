//! What the server tells of itself: its commands and its clock.

mod listing;
#[cfg(test)]
mod manual;

pub use self::listing::{CATEGORIES, Listing};
use super::{Args, Command, CommandError, Control, Keys, Result};
use crate::glob::Glob;
use crate::resp::{OwnedRequest, Reply};

pub static COMMANDS: &[Command] = &[
    Command::container("command", -1, COMMAND)
        .filed_under(&["connection"])
        .about("Describes the server's commands."),
    Command::control("time", 1, time)
        .fast()
        .about("Returns the server's clock, in seconds and microseconds."),
];

static COMMAND: &[Command] = &[
    Command::control("command|", 1, info).about("Does what INFO does for all commands."),
    Command::control("command|count", 2, count).about("Returns how many commands there are."),
    Command::control("command|info", -2, info)
        .about("Returns the arity, flags and key positions of the commands named, or of all."),
    Command::control("command|docs", -2, docs)
        .about("Returns the summaries of the commands named, or of all."),
    Command::control("command|list", -2, list)
        .about("Returns command names: all, or FILTERBY a PATTERN, ACLCAT or MODULE."),
    Command::control("command|getkeys", -3, getkeys)
        .about("Returns the keys in the command that follows."),
    Command::control("command|help", 2, |control, _| {
        help(control.reply, "command")
    })
    .about("Lists the subcommands of COMMAND."),
];

/// The reply to `container HELP`.
pub fn help(reply: &mut Reply, container: &str) -> Result {
    let listing = Listing::named(container.as_bytes()).expect("the container is in the table");
    let subcommands = listing.choices();
    reply.array(1 + 2 * subcommands.len());
    reply.simple(&format!(
        "{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
        container.to_uppercase().replace('|', " ")
    ));
    for subcommand in subcommands {
        match subcommand.own_name() {
            "" => reply.simple("(no subcommand)"),
            name => reply.simple(&name.to_uppercase()),
        }
        reply.simple(&format!("    {}", subcommand.summary));
    }
    Ok(())
}

fn time(control: &mut Control, _: Args) -> Result {
    let micros = control.host.now_micros();
    let parts = [micros / 1_000_000, micros % 1_000_000];
    control.reply.bulks(parts.map(|part| part.to_string()));
    Ok(())
}

fn count(control: &mut Control, _: Args) -> Result {
    control.reply.count(Listing::all().count());
    Ok(())
}

/// The commands that `names` asks for, which is all of them if it is empty.
fn requested(names: Args) -> Vec<Option<Listing>> {
    match names.is_empty() {
        true => Listing::all().map(Some).collect(),
        false => names.map(Listing::named).collect(),
    }
}

fn info(control: &mut Control, names: Args) -> Result {
    let listings = requested(names);
    control.reply.array(listings.len());
    for listing in listings {
        match listing {
            _ if control.reply.overflowed() => break,
            Some(listing) => listing.write_info(control.reply),
            None => control.reply.null(),
        }
    }
    Ok(())
}

fn docs(control: &mut Control, names: Args) -> Result {
    let listings: Vec<_> = requested(names).into_iter().flatten().collect();
    listing::write_docs(&listings, control.reply);
    Ok(())
}

fn list(control: &mut Control, mut args: Args) -> Result {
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
    let mut listings: Vec<_> = Listing::all()
        .flat_map(|listing| std::iter::once(listing).chain(listing.subcommands()))
        .collect();
    if args.keyword("FILTERBY") {
        let filter = args.one_of(FILTERS).ok_or(CommandError::SYNTAX)?;
        let wanted = args.bytes()?.to_ascii_lowercase();
        match filter {
            Filter::Module => listings.clear(),
            Filter::Category => {
                listings.retain(|it| it.categories().any(|name| name.as_bytes() == wanted));
            }
            Filter::Pattern => {
                let glob = Glob::new(&wanted)?;
                listings.retain(|it| glob.matches(it.command.name.as_bytes()));
            }
        }
    }
    args.finish()?;
    let names = listings.iter().map(|listing| listing.command.name);
    control.reply.bulks(names);
    Ok(())
}

fn getkeys(control: &mut Control, mut args: Args) -> Result {
    let request: OwnedRequest = args.clone().collect();
    let request = request.borrow();
    let listing = Listing::top_level(args.bytes()?).and_then(|listing| match args.next() {
        Some(name) if !listing.choices().is_empty() => listing.subcommand(name),
        _ => Some(listing),
    });
    let command = listing
        .ok_or(CommandError::fixed("ERR Invalid command specified"))?
        .command;
    let keys: Vec<_> = command.keys.of(request).collect();
    let refusal = if command.keys == Keys::None {
        "ERR The command has no key arguments"
    } else if !command.accepts_word_count(request.len()) {
        "ERR Invalid number of arguments specified for command"
    } else if keys.is_empty() {
        "ERR Invalid arguments specified for command"
    } else {
        control.reply.bulks(keys);
        return Ok(());
    };
    Err(CommandError::fixed(refusal))
}
