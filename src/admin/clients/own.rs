//! These subcommands of `CLIENT` read and change the state of the connection that sends them.

use std::sync::Arc;

use crate::commands::{Args, CommandError, Result};
use crate::resp::excerpt;
use crate::shard::{Control, Replies};

pub fn id(cx: &mut Control, _: Args) -> Result {
    cx.reply.integer(cx.client.id as i64);
    Ok(())
}

pub fn reply(cx: &mut Control, mut args: Args) -> Result {
    let choices = [
        ("ON", Replies::On),
        ("OFF", Replies::Off),
        ("SKIP", Replies::SkipNext),
    ];
    let choice = args.one_of(&choices).ok_or(CommandError::SYNTAX)?;
    // `SKIP` does not turn on replies that are off.
    if choice != Replies::SkipNext || cx.client.replies != Replies::Off {
        cx.client.replies = choice;
    }
    if choice == Replies::On {
        cx.reply.ok();
    }
    Ok(())
}

pub fn getname(cx: &mut Control, _: Args) -> Result {
    let name = Some(&cx.client.labels.name).filter(|name| !name.is_empty());
    cx.reply.bulk_or_null(name);
    Ok(())
}

pub fn setname(cx: &mut Control, mut args: Args) -> Result {
    Arc::make_mut(&mut cx.client.labels).name = parse_name(args.bytes()?)?;
    cx.reply.ok();
    Ok(())
}

pub fn setinfo(cx: &mut Control, mut args: Args) -> Result {
    let attribute = excerpt(args.bytes()?);
    let labels = Arc::make_mut(&mut cx.client.labels);
    let field = if attribute.eq_ignore_ascii_case("LIB-NAME") {
        &mut labels.library_name
    } else if attribute.eq_ignore_ascii_case("LIB-VER") {
        &mut labels.library_version
    } else {
        let text = format!("ERR Unrecognized option '{attribute}'");
        return Err(CommandError::new(text));
    };
    *field = parse_label(args.bytes()?, &attribute)?;
    cx.reply.ok();
    Ok(())
}

pub fn parse_name(word: &[u8]) -> Result<String> {
    parse_label(word, "Client names")
}

/// Accepts only characters that cannot break up the line of `CLIENT INFO`.
fn parse_label(word: &[u8], what: &str) -> Result<String> {
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(CommandError::new(format!(
            "ERR {what} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(String::from_utf8_lossy(word).into())
}
