//! `INFO` describes a shard in sections of text, as Redis does. On the server port it describes all
//! shards together.

mod fields;
mod sections;

use self::fields::Fields;
use self::sections::SECTIONS;
use super::metrics::{Samples, exposition, merge_expositions};
use super::status::Status;
use crate::commands::{Allowed, Args, Merge, Result};
use crate::resp::{Reply, ReplyReader, Request};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("info", -1, info)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
    .merged(Merge::Replies(merge))
    .acl_categories(&["dangerous"])
    .about("Describes the server and the shard's state, in all sections or in the named ones.")];

/// Unlike a read, `INFO` does not wait for the log, because it is needed most when the disk hangs.
fn info(cx: &mut Control, args: Args) -> Result {
    let normalize = |name: &[u8]| -> Vec<u8> {
        name.iter()
            .filter(|byte| **byte != b' ')
            .map(u8::to_ascii_lowercase)
            .collect()
    };
    let wanted: Vec<_> = args.map(normalize).collect();
    let is_wanted = |name: &str| wanted.contains(&normalize(name.as_bytes()));
    let is_merged = cx.client.is_on_server_port;
    if wanted == [b"prometheus"] {
        let text = exposition([Samples::take(cx.shard)]);
        if is_merged {
            cx.reply.bulk(text);
        } else {
            cx.reply.text(&text);
        }
        return Ok(());
    }
    let wants_all =
        wanted.is_empty() || ["all", "default", "everything"].into_iter().any(is_wanted);
    let status = Status::of(cx.shard);
    let mut fields = Fields::default();
    for (name, write) in SECTIONS {
        if wants_all || is_wanted(name) {
            fields.begin_section(name);
            write(&mut fields, &status, cx);
        }
    }
    if is_merged {
        fields.write_for_merging(cx.reply);
    } else {
        cx.reply.text(&fields.to_string());
    }
    Ok(())
}

fn merge(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let readers = replies.iter().map(|reply| ReplyReader::new(reply));
    let text = if replies[0].starts_with(b"$") {
        merge_expositions(readers.map(|mut reader| reader.text()))
    } else {
        let mut fields = Fields::default();
        readers.for_each(|reader| fields.merge(reader));
        fields.to_string()
    };
    out.text(&text);
}
