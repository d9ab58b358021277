//! This test generates `docs/COMMANDS.md` from the command table, or checks that it is current.

use crate::admin::commands;
use crate::commands::{Command, Flags};

const INTRODUCTION: &str = "# Commands

Syntax and replies are those of Redis, apart from what [COMPATIBILITY](COMPATIBILITY.md) lists. *Words* counts the
command's own name too. A command that *adds* is refused past the [memory budget](DATA.md#the-memory-budget).

This page is generated from the command table: `RUVIO_WRITE_MANUAL=1 cargo test --lib the_manual_lists_every_command`.
";

fn add_rows(command: &Command, page: &mut String) {
    if command.choices().is_empty() {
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
            command.summary.replace('|', "\\|")
        );
    }
    for choice in command.choices() {
        add_rows(choice, page);
    }
}

#[test]
fn the_manual_lists_every_command() {
    let mut page = INTRODUCTION.to_owned();
    let mut group = "";
    for command in commands().table.top_level() {
        if command.group != group {
            group = command.group;
            page += &format!(
                "\n## {group}\n\n| Command | Words | Kind | What it does |\n|---|---|---|---|\n"
            );
        }
        add_rows(command, &mut page);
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
