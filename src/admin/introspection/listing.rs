//! These functions write commands in the shapes that Redis 7 gives them in `COMMAND` replies.

use crate::commands::{Command, Keys};
use crate::resp::Reply;

/// Writes one element of the reply to `COMMAND INFO`.
pub fn write_info(command: &Command, reply: &mut Reply) {
    let (fixed_keys, count_at) = split_keys(command.keys);
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());

    let flags = command.flags.iter_names();
    let flags = flags.map(|(name, _)| name.to_lowercase());
    let is_movable =
        count_at.is_some() || matches!(command.keys, Keys::FirstAndAfter { .. } | Keys::Streams);
    let is_pubsub = command.categories().any(|name| name == "pubsub");
    let derived = [("pubsub", is_pubsub), ("movablekeys", is_movable)];
    let derived = derived.into_iter().filter(|(_, applies)| *applies);
    write_words(flags.chain(derived.map(|(name, _)| name.into())), reply);
    for position in fixed_keys.unwrap_or_default() {
        reply.integer(position);
    }
    write_words(command.categories().map(|name| format!("@{name}")), reply);
    // The server has no command tips for proxies.
    reply.set(0);

    reply.set(usize::from(fixed_keys.is_some()) + usize::from(count_at.is_some()));
    if let Some([first, last, step]) = fixed_keys {
        // A key specification counts the last key from the first key. A negative position counts
        // from the end of the request.
        let last = if last < 0 { last } else { last - first };
        let range = [("lastkey", last), ("keystep", step), ("limit", 0)];
        write_key_spec(command, first, "range", &range, reply);
    }
    if let Some(count_at) = count_at {
        let counted = [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)];
        write_key_spec(command, count_at, "keynum", &counted, reply);
    }

    match command.subcommands().count() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    for subcommand in command.subcommands() {
        write_info(subcommand, reply);
    }
}

fn write_key_spec(
    command: &Command,
    start: i64,
    method: &str,
    fields: &[(&str, i64)],
    reply: &mut Reply,
) {
    reply.map(3);
    // The table has no flags for each key, so all keys of a command that may write are `RW`.
    let writes = command.may_write();
    reply.bulk("flags");
    reply.set(1);
    reply.simple(if writes { "RW" } else { "RO" });
    for (step, method, fields) in [
        ("begin_search", "index", &[("index", start)][..]),
        ("find_keys", method, fields),
    ] {
        reply.bulk(step);
        reply.map(2);
        reply.bulk("type");
        reply.bulk(method);
        reply.bulk("spec");
        reply.map(fields.len());
        for (name, value) in fields {
            reply.bulk(name);
            reply.integer(*value);
        }
    }
}

/// Returns the first position, last position and step of the keys at fixed positions, and the
/// position of the word that counts the remaining keys.
fn split_keys(keys: Keys) -> (Option<[i64; 3]>, Option<i64>) {
    match keys {
        Keys::None | Keys::Streams => (None, None),
        Keys::Range { first, last, step } => (Some([first.into(), last.into(), step.into()]), None),
        Keys::FirstAndAfter { .. } => (Some([1, 1, 1]), None),
        Keys::OnlyCounted { count_at } => (None, Some(count_at.into())),
        Keys::Counted { count_at } => {
            let at = i64::from(count_at);
            ((at > 1).then_some([1, at - 1, 1]), Some(at))
        }
    }
}

fn write_words(words: impl Iterator<Item = String>, reply: &mut Reply) {
    let words: Vec<_> = words.collect();
    reply.set(words.len());
    for word in &words {
        reply.simple(word);
    }
}

/// Writes the reply to `COMMAND DOCS`.
pub fn write_docs(commands: &[&Command], reply: &mut Reply) {
    reply.map(commands.len());
    for command in commands {
        if reply.overflowed() {
            break;
        }
        let subcommands: Vec<_> = command.subcommands().collect();
        reply.bulk(command.name);
        reply.map(2 + usize::from(!subcommands.is_empty()));
        reply.bulk("summary");
        reply.bulk(command.summary);
        reply.bulk("group");
        reply.bulk(command.group);
        if !subcommands.is_empty() {
            reply.bulk("subcommands");
            write_docs(&subcommands, reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the strings and integers of `COMMAND INFO` for a write command with these keys.
    fn info_words(keys: Keys) -> String {
        let mut reply = Reply::default();
        write_info(&Command::write("x", -2, keys, |_, _| Ok(())), &mut reply);
        let lines = str::from_utf8(reply.bytes()).unwrap().lines();
        let words = lines.filter(|line| !line.starts_with(['*', '$']));
        words.collect::<Vec<_>>().join(" ").replace(['+', ':'], "")
    }

    #[test]
    fn a_range_of_keys_ends_relative_to_its_first() {
        assert_eq!(
            info_words(Keys::FIRST_TWO),
            "x -2 write 1 2 1 @write @slow flags RW begin_search type index spec index 1 \
             find_keys type range spec lastkey 1 keystep 1 limit 0"
        );
    }

    #[test]
    fn counted_keys_are_movable_and_only_those_before_the_count_have_positions() {
        let counted = "find_keys type keynum spec keynumidx 0 firstkey 1 keystep 1";
        assert_eq!(
            info_words(Keys::Counted { count_at: 1 }),
            format!(
                "x -2 write movablekeys 0 0 0 @write @slow \
                 flags RW begin_search type index spec index 1 {counted}"
            )
        );
        assert_eq!(
            info_words(Keys::Counted { count_at: 2 }),
            format!(
                "x -2 write movablekeys 1 1 1 @write @slow \
                 flags RW begin_search type index spec index 1 \
                 find_keys type range spec lastkey 0 keystep 1 limit 0 \
                 flags RW begin_search type index spec index 2 {counted}"
            )
        );
    }
}
