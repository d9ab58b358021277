//! This table compares what each type is charged against the memory budget with its real size.

use std::io::{Error, Result};
use std::time::Duration;

use crate::contender::RUVIO;
use crate::lines::{memory_field, repeat};
use crate::support::server::Server;
use crate::usage::anonymous_bytes;

pub const NAME: &str = "memory";
const CHARGED_BYTES: f64 = 100e6;
/// The allocator keeps freed pages for a second.
const SETTLING_TIME: Duration = Duration::from_millis(1200);

/// A layout is a name, the number of elements per key, and the commands that add an element. What
/// stands before ` | ` runs only for a key's first element. `{k}` is the key, `{i}` a number that
/// no other element has, and `{v}` a value of 32 bytes.
type Layout = (&'static str, usize, &'static str);

/// One key gets all the elements.
const ALL: usize = usize::MAX;

const LAYOUTS: &[Layout] = &[
    ("Strings of 32 bytes", 1, "SET {k} {v}"),
    (
        "Strings of 32 bytes with deadlines",
        1,
        "SET {k} {v} EX 9000",
    ),
    ("Strings of 1000 bytes", 1, "SETRANGE {k} 968 {v}"),
    ("Strings of 100 kB", 1, "SETRANGE {k} 99968 {v}"),
    ("Strings of 10 kB, appended to", 300, "APPEND {k} {v}"),
    ("Lists of 10", 10, "RPUSH {k} {v}"),
    ("One list", ALL, "RPUSH {k} {v}"),
    ("Hashes of 10", 10, "HSET {k} field:{i} {v}"),
    ("Hashes of 200", 200, "HSET {k} field:{i} {v}"),
    ("One hash", ALL, "HSET {k} field:{i} {v}"),
    ("Hashes of 10 with field deadlines", 10, HSET_WITH_DEADLINE),
    ("One hash with field deadlines", ALL, HSET_WITH_DEADLINE),
    ("Sets of 10", 10, "SADD {k} {v}{i}"),
    ("One set", ALL, "SADD {k} {v}{i}"),
    ("Sorted sets of 10", 10, "ZADD {k} {i} {v}{i}"),
    ("Sorted sets of 200", 200, "ZADD {k} {i} {v}{i}"),
    ("One sorted set", ALL, "ZADD {k} {i} {v}{i}"),
    ("Streams of 10", 10, "XADD {k} * field {v}"),
    ("One stream", ALL, "XADD {k} * field {v}"),
    ("Streams of 10 with pending lists", 10, XADD_AND_DELIVER),
    ("One stream with a pending list", ALL, XADD_AND_DELIVER),
    (
        "Small JSON documents",
        1,
        r#"JSON.SET {k} $ '{"id":{i},"name":"{v}","tags":["a","b"]}'"#,
    ),
    (
        "One JSON array",
        ALL,
        r#"JSON.SET {k} $ [] | JSON.ARRAPPEND {k} $ '"{v}"'"#,
    ),
    (
        "One JSON object",
        ALL,
        r#"JSON.SET {k} $ {} | JSON.SET {k} $.m{i} '"{v}"'"#,
    ),
    ("Bloom filters for 100 items", 1, "BF.ADD {k} {i}"),
    // These items are enough to touch every page.
    (
        "Bloom filters for 5 million items",
        5000,
        "BF.RESERVE {k} 0.01 5000000 | BF.ADD {k} {i}",
    ),
];

const HSET_WITH_DEADLINE: &str = "HSET {k} field:{i} {v}; HEXPIRE {k} 9000 FIELDS 1 field:{i}";
const XADD_AND_DELIVER: &str = "XGROUP CREATE {k} group 0 MKSTREAM | XADD {k} * field {v}; \
    XREADGROUP GROUP group consumer STREAMS {k} >";

/// The figures hardly vary, so one round is enough.
pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    println!("\n| Data | Elements | Charged MB | Anonymous MB | Charged against anonymous |");
    println!("|---|--:|--:|--:|--:|");
    for layout @ (name, ..) in LAYOUTS {
        let (elements, charged, taken) = measure(layout, CHARGED_BYTES * scale)
            .map_err(|error| Error::other(format!("{NAME}, {name}: {error}")))?;
        let ratio = charged / taken;
        let [charged, taken] = [charged, taken].map(|bytes| bytes / 1e6);
        println!("| {name} | {elements} | {charged:.1} | {taken:.1} | {ratio:.2}× |");
    }
    Ok(())
}

/// Returns the number of elements, and the growth in charged and in anonymous bytes.
fn measure(&(_, per_key, commands): &Layout, bytes: f64) -> Result<(usize, f64, f64)> {
    let flags = "--address 127.0.0.1:0 --durability memory --max-value-bytes 512mb";
    let server = Server::start(RUVIO, flags.split(' '))?;
    let mut client = server.connect()?;
    let charged_before = memory_field(&mut client, "used_memory_dataset")?;
    let taken_before = anonymous_bytes(&server)?;

    let commands = commands.replace("{v}", &"x".repeat(32));
    let first = commands.replace(" | ", "; ");
    let later = commands
        .split_once(" | ")
        .map_or(&*commands, |(_, add)| add);
    let mut elements = 0;
    let mut charged = 0.0;
    let taken = || Ok::<_, Error>(anonymous_bytes(&server)? - taken_before);
    // Data that is not charged would otherwise grow for ever.
    while charged < bytes && taken()? < 3.0 * bytes {
        let whole_key = if per_key == ALL { 1 } else { per_key };
        let end = (elements + elements / 30 + 1_usize).next_multiple_of(whole_key);
        repeat(&mut client, elements..end, |number| {
            (if number % per_key == 0 { &first } else { later })
                .replace("{k}", &format!("key:{:012}", number / per_key))
                .replace("{i}", &number.to_string())
        })?;
        elements = end;
        charged = (memory_field(&mut client, "used_memory_dataset")? - charged_before) as f64;
    }
    std::thread::sleep(SETTLING_TIME);
    Ok((elements, charged, taken()?))
}
