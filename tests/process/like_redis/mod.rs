//! These tests send the same random commands to Ruvio and to Redis. The replies must be the same
//! bytes.

mod basics;
mod events;
mod hyperloglog;
mod listed;
mod mixed;
mod sort;
mod stream;

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use super::*;
use crate::support::server::FREE_PORT;

type Pools = &'static [(&'static str, &'static str)];

const FAMILIES: &[(&str, Pools)] = &[
    (basics::TEMPLATES, basics::POOLS),
    (hyperloglog::TEMPLATES, hyperloglog::POOLS),
    (mixed::TEMPLATES, mixed::POOLS),
    (sort::TEMPLATES, sort::POOLS),
    (stream::TEMPLATES, stream::POOLS),
];

fn start_redis() -> Result<Server> {
    Server::start(
        "redis-server",
        ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""],
    )
}

fn connect(server: &Server) -> Result<BufReader<TcpStream>> {
    TcpStream::connect(server.address()).map(BufReader::new)
}

fn fill_in(template: &str, pools: Pools, rng: &mut fastrand::Rng) -> String {
    let word = |choices: &str| {
        let choice = rng.choice(Vec::from_iter(choices.split(','))).unwrap();
        let part = |part: &str| match part.split_once('$') {
            Some((front, "digits")) => format!("{front}{}", rng.u32(..)),
            Some((_, "plus")) => "+".into(),
            Some((_, "")) => part.into(),
            Some((_, name)) => fill_in(
                pools.iter().find(|pool| pool.0 == name).unwrap().1,
                pools,
                rng,
            ),
            None => part.into(),
        };
        Vec::from_iter(choice.split('+').map(part)).join(" ")
    };
    Vec::from_iter(template.split_whitespace().map(word)).join(" ")
}

fn raw_reply(connection: &mut BufReader<TcpStream>, command: &str) -> Result<String> {
    let command = command.replace(';', "\r\n");
    const END: &[u8] = b"$7\r\nthe-end\r\n";
    connection
        .get_mut()
        .write_all(format!("{command}\r\nECHO the-end\r\n").as_bytes())?;
    let mut bytes = Vec::new();
    while !bytes.ends_with(END) {
        assert!(connection.read_until(b'\n', &mut bytes)? > 0, "{command}");
    }
    Ok(bytes[..bytes.len() - END.len()].escape_ascii().to_string())
}

/// Normalises the floats in a reply, since Redis sometimes prints one digit more than a round trip
/// needs.
fn with_shortest_floats(reply: &str) -> Vec<String> {
    let line = |line: &str| match line.trim_start_matches(',').parse::<f64>() {
        Ok(number) if line.len() > 15 => format!("{}{number}", &line[..1]),
        _ if line.starts_with('$') && line != "$-1" => "$".into(),
        _ => line.into(),
    };
    reply.split("\\r\\n").map(line).collect()
}

/// Runs `templates`, which are separated by `|`, at random under both protocols. In a template,
/// `a,b` is a choice, `+` is a space, `$plus` is a plus sign, `$name` is a choice from `pools`, and
/// `;` ends a command.
fn compare(templates: &str, pools: Pools) -> Result<()> {
    compare_masked(templates, pools, |_, reply| reply)
}

/// Works like `compare`, after `mask` has removed the parts of each reply that are bound to differ.
fn compare_masked(templates: &str, pools: Pools, mask: fn(&str, String) -> String) -> Result<()> {
    let ruvio = start("")?;
    let redis = start_redis()?;
    let mut ours = connect(&ruvio)?;
    let mut theirs = connect(&redis)?;
    let templates = Vec::from_iter(templates.split('|'));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut differences = Vec::new();
    for protocol in ["HELLO 2", "HELLO 3"] {
        raw_reply(&mut ours, protocol)?;
        raw_reply(&mut theirs, protocol)?;
        for _ in 0..20_000 {
            let command = fill_in(rng.choice(&templates).unwrap(), pools, &mut rng);
            let got = mask(&command, raw_reply(&mut ours, &command)?);
            let expected = mask(&command, raw_reply(&mut theirs, &command)?);
            if got != expected && with_shortest_floats(&got) != with_shortest_floats(&expected) {
                differences.push(format!("{command}\n     got {got}\nexpected {expected}"));
                raw_reply(&mut ours, "FLUSHALL")?;
                raw_reply(&mut theirs, "FLUSHALL")?;
            }
        }
    }
    let count = differences.len();
    let first = &differences[..differences.len().min(20)];
    assert!(count == 0, "{count} differences:\n{}", first.join("\n"));
    Ok(())
}
