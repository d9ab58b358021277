//! The fuzzers start from these seeds. Inputs that once found a fault are kept in
//! `tests/fixtures/fuzz`, and run with them as a test.

use std::fs;
use std::path::Path;

use super::*;
use crate::log::{Position, ReadLimit, Tail, VisitResult};
use crate::replication::wire::Handshake;
use crate::tests::conversation::words;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A target has a name, a function and seeds.
type Target = (&'static str, fn(&[u8]), Vec<Vec<u8>>);

fn targets() -> [Target; 7] {
    let mut rig = with_sample();
    rig.ask("SAVE");
    let dir = rig.shard.log().data_dir().unwrap().clone();
    let files = dir.files(0);
    let mut ops = Vec::new();
    let mut records = Vec::new();
    let read = Tail::after(Position::default()).read_all(
        dir.shard(0, &files),
        ReadLimit::NONE,
        |record| -> VisitResult {
            ops.extend(record.ops);
            codec::encode(&record, &mut records);
            Ok(Ok(()))
        },
    );
    read.unwrap();
    let mut snapshot_ops = record::OpBuffer::default();
    for entry in rig.shard.keyspace().database(0).iter() {
        entry.push_ops(record::Cause::Command, &mut snapshot_ops);
    }

    let mut session = rig.connect();
    let dump = |key| {
        let reply = rig.call(&mut session, words(&format!("DUMP {key}")).borrow());
        reply[memchr::memmem::find(&reply, b"DMP").unwrap() + 4..reply.len() - 6].to_vec()
    };
    let payloads =
        "string versioned list hash set zset stream json bloom hll lease semaphore limit"
            .split(' ')
            .map(dump)
            .collect();
    let handshake = Handshake {
        lineage: dir.manifest().lineage(),
        shard: 0,
        databases: 16,
        is_primary: true,
        client_address: None,
        retained_after: 0,
        synced: 9,
    };
    let snapshot_file = &rig.disk.files()[&rig.disk.paths("snap")[0]];
    let messages = [
        ToReplica::Handshake(handshake),
        ToReplica::Records {
            records: &records,
            status: crate::replication::wire::SenderStatus {
                committed: Some(0),
                probe_ms: Some(1),
                closed_timestamp: Some(Default::default()),
            },
        },
        ToReplica::SnapshotPiece(snapshot_file),
    ];
    let encode = |message| {
        let mut bytes = Vec::new();
        codec::encode(message, &mut bytes);
        bytes
    };
    let both_modes = |content: &[u8]| vec![vec![0, 40, 0, 1, 200, 2, 1], [&[1], content].concat()];
    [
        (
            "resp",
            resp,
            vec![
                b"\x03*2\r\n$3\r\nGET\r\n$1\r\nk\r\nSET 'a' \"\\x41\"\r\n*1\r\n$300\r\nabc"
                    .to_vec(),
            ],
        ),
        (
            "commands",
            commands,
            vec![(SAMPLE.replace('|', "\n") + "\n+9\nBLPOP new 0\nRPUSH new a\n").into()],
        ),
        ("log", |input| log(input, |_, _| {}), both_modes(&ops)),
        (
            "snapshot",
            |input| snapshot(input, |_, _| {}),
            both_modes(snapshot_ops.bytes()),
        ),
        (
            "manifest",
            |input| manifest(input, |_, _| {}),
            both_modes(files::manifest_body()),
        ),
        ("restore", restore, payloads),
        ("link", link, messages.iter().map(encode).collect()),
    ]
}

fn files_in(dir: &Path) -> Vec<Vec<u8>> {
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => files_in(&path),
        path => vec![fs::read(path).unwrap()],
    };
    fs::read_dir(dir).unwrap().flat_map(read).collect()
}

/// Returns the commands of the tests' conversations, in groups of ten lines.
#[cfg(test)]
fn conversations() -> Vec<Vec<u8>> {
    let sources =
        String::from_utf8(files_in(&Path::new(ROOT).join("tests/in_process/commands")).concat())
            .unwrap();
    let lines = Vec::from_iter(
        sources
            .lines()
            .filter_map(|line| Some(line.trim().split_once(" => ")?.0)),
    );
    Vec::from_iter(
        lines
            .chunks(10)
            .map(|lines| (lines.join("\n") + "\n").replace("2> ", ">\n").into()),
    )
}

#[cfg(test)]
fn write_corpus(targets: &[Target]) {
    let corpus = Path::new(ROOT).join("fuzz/corpus");
    let conversations = conversations();
    for (name, _, seeds) in targets {
        fs::create_dir_all(corpus.join(name)).unwrap();
        let more = conversations.iter().filter(|_| *name == "commands");
        for (index, seed) in seeds.iter().chain(more).enumerate() {
            fs::write(corpus.join(name).join(index.to_string()), seed).unwrap();
        }
    }
    let text = String::from_utf8(conversations.concat()).unwrap();
    let is_keyword = |word: &&str| {
        word.len() < 30
            && word
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'.')
    };
    let numbers = [
        "-1",
        "4294967296",
        "9223372036854775807",
        "-9223372036854775808",
        "18446744073709551615",
        "1e308",
        "inf",
    ];
    let words = std::collections::BTreeSet::from_iter(
        text.split_whitespace().filter(is_keyword).chain(numbers),
    );
    fs::write(
        corpus.join("words"),
        String::from_iter(
            words
                .iter()
                .map(|word| format!("\" {word} \"\n\"{word}\"\n")),
        ),
    )
    .unwrap();
}

fn kept_inputs(target: &str) -> Vec<Vec<u8>> {
    let dir = Path::new(ROOT).join("tests/fixtures/fuzz").join(target);
    if dir.exists() {
        files_in(&dir)
    } else {
        Vec::new()
    }
}

/// Returns the seeds of one target, and the inputs in which it has found faults.
pub fn inputs(target: &str) -> Vec<Vec<u8>> {
    let (_, _, seeds) = targets()
        .into_iter()
        .find(|(name, ..)| *name == target)
        .unwrap();
    [seeds, kept_inputs(target)].concat()
}

#[test]
fn every_seed_and_every_kept_input_passes() {
    let targets = targets();
    for (name, run, seeds) in &targets {
        for input in seeds.iter().chain(&kept_inputs(name)) {
            run(input);
        }
    }
    if std::env::var_os("RUVIO_WRITE_CORPUS").is_some() {
        write_corpus(&targets);
    }
}
