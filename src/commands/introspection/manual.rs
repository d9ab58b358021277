//! Makes `docs/COMMANDS.md` from the command table.

use super::listing::Listing;
use crate::commands::Flags;

const INTRODUCTION: &str = "# Commands

Syntax and replies are those of Redis, apart from what [COMPATIBILITY](COMPATIBILITY.md) lists. *Words* counts the
command's own name too. A command that *adds* is refused past the [memory budget](DATA.md#the-memory-budget).

This page is made from the command table: `RUVIO_WRITE_MANUAL=1 cargo test --lib the_manual_lists_every_command`.
";

fn add_rows(listing: Listing, page: &mut String) {
    let command = listing.command;
    if listing.choices().is_empty() {
        let name = command.name.to_uppercase().replace('|', " ");
        let more = if command.arity < 0 { "+" } else { "" };
        let has = |flag| command.flags.contains(flag);
        let traits = [
            ("reads", has(Flags::READONLY)),
            ("writes", command.may_write() && !has(Flags::DENYOOM)),
            ("adds", has(Flags::DENYOOM)),
            ("blocks", has(Flags::BLOCKING)),
            ("admin", has(Flags::ADMIN)),
            ("not in `MULTI`", has(Flags::NO_MULTI)),
        ];
        let traits = traits.iter().filter(|(_, applies)| *applies);
        *page += &format!(
            "| `{}` | {}{more} | {} | {} |\n",
            name.trim_end(),
            command.arity.unsigned_abs(),
            Vec::from_iter(traits.map(|(word, _)| *word)).join(", "),
            command.summary
        );
    }
    for command in listing.choices() {
        add_rows(listing.inner(command), page);
    }
}

#[test]
fn the_manual_lists_every_command() {
    let (mut page, mut group) = (INTRODUCTION.to_owned(), "");
    for listing in Listing::all() {
        if std::mem::replace(&mut group, listing.group) != group {
            page += &format!(
                "\n## {group}\n\n| Command | Words | Kind | What it does |\n|---|---|---|---|\n"
            );
        }
        add_rows(listing, &mut page);
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/COMMANDS.md");
    if std::env::var_os("RUVIO_WRITE_MANUAL").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(
        is_current,
        "{path} is out of date: run this test with RUVIO_WRITE_MANUAL=1"
    );
}
