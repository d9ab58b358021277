//! These tests check what JSON writes log, and that the commands made from those ops give a mirror
//! the same data.

use crate::admin::commands;
use crate::changes::effects;
use crate::commands::{Args, FencingTokens, Handler, PendingRecord, Txn};
use crate::config::Durability;
use crate::record::OpBuffer;
use crate::resp::{OwnedRequest, Reply};
use crate::tests::conversation::{Conversation, render};
use crate::tests::rig::{Rig, config};

struct Mirrored {
    source: Conversation,
    mirror: Rig,
}

impl Mirrored {
    fn new() -> Self {
        Self {
            source: Conversation::new(),
            mirror: Rig::new(config(Durability::Memory)),
        }
    }

    /// Returns the ops that a command would log.
    fn ops_of(&self, words: &[&str]) -> OpBuffer {
        let request = OwnedRequest::from_iter(words);
        let Handler::Data(run) = commands().table.lookup(request.borrow()).unwrap().0.handler
        else {
            panic!("not a data command");
        };
        let shard = &self.source.rig.shard;
        let mut pending = PendingRecord::default();
        let mut tx = Txn {
            shard: 0,
            keyspace: shard.keyspace(),
            config: shard.config(),
            now: 0,
            db: 0,
            reply: &mut Reply::default(),
            rng: &mut fastrand::Rng::with_seed(0),
            pending: &mut pending,
            tokens: &mut FencingTokens::above(0),
            fills: &mut Default::default(),
            may_wait: false,
        };
        let result = run(&mut tx, Args::new(request.borrow(), 1));
        result.map(|()| pending.ops).unwrap_or_default()
    }

    /// Runs a command on the source and its effects on the mirror. Returns the number of bytes
    /// logged.
    fn run(&mut self, words: &[&str]) -> usize {
        let ops = self.ops_of(words);
        let mut session = self.mirror.connect();
        self.source.ask_words(words);
        for command in ops.since(0).flat_map(|op| effects(&op.decode().unwrap())) {
            let request = OwnedRequest::from_iter(command);
            let reply = render(&self.mirror.call(&mut session, request.borrow()));
            assert!(!reply.starts_with('-'), "{words:?}: {reply}");
        }
        self.mirror.shard.close_session(session);
        assert_eq!(self.mirror.digest(), self.source.rig.digest(), "{words:?}");
        ops.len()
    }
}

#[test]
fn the_effects_of_random_writes_give_the_same_data() {
    let values = [
        r#"{"a":[[1,2],{"a":[3,true],"b":"s"},4.5],"b":{"a":{"b":-0.0},"\"'\\\u001f\u007f😀":1,"":[]}}"#,
        r#"[{"b":false,"a":{"a":1}},[0,[1,2],"t"],1e-7]"#,
        r#"{"b":null,"a":{"a":null,"c":[5]}}"#,
        "null",
    ];
    let segments = [
        ".a", ".b", "[0]", "[-1]", ".*", "..*", "..a", "..[0,1]", "[::2]", "..[?@>0]",
    ];
    let commands = [
        "SET j P V",
        "SET j $ V",
        "MSET j P V j P V",
        "MSET j $.a V j $.c V",
        "MERGE j P V",
        "DEL j P",
        "CLEAR j P",
        "TOGGLE j P",
        "NUMINCRBY j P 0.1",
        "NUMMULTBY j P 3",
        r#"STRAPPEND j P "\t""#,
        "ARRAPPEND j P V V",
        "ARRINSERT j P 0 V",
        "ARRPOP j P 0",
        "ARRTRIM j P 1 1",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pair = Mirrored::new();
    let mut logged = vec![0; commands.len()];
    for _ in 0..2000 {
        let kind = rng.usize(..commands.len());
        let command = format!("JSON.{}", commands[kind]);
        let words = Vec::from_iter(command.split(' ').map(|word| match word {
            "P" => (0..rng.u8(1..3)).fold("$".into(), |path: String, _| {
                path + rng.choice(segments).unwrap()
            }),
            "V" => rng.choice(values).unwrap().into(),
            word => word.into(),
        }));
        logged[kind] += pair.run(&Vec::from_iter(words.iter().map(String::as_str)));
    }
    assert!(!logged.contains(&0), "{logged:?}");
    pair.source.finish();
}

#[test]
fn a_removal_of_many_children_or_odd_names_reaches_the_mirror() {
    let mut pair = Mirrored::new();
    let names = (0..=0xa0)
        .map(|code| char::from(code).to_string())
        .chain(["n".repeat(70_000)]);
    let object = serde_json::Value::from_iter(names.map(|name| (name, 1)));
    let document = serde_json::json!({"o": object, "a": Vec::from_iter(0..50_000)});
    pair.run(&["JSON.SET", "j", "$", &document.to_string()]);
    assert!(pair.run(&["JSON.ARRTRIM", "j", "a", "34000", "-2"]) > 0);
    assert!(pair.run(&["JSON.DEL", "j", "$.a[::2]"]) > 8000);
    assert!(pair.run(&["JSON.DEL", "j", "$.o.*"]) > 70_000);
}

#[test]
fn a_small_edit_of_a_large_document_logs_little() {
    let mut pair = Mirrored::new();
    let document = serde_json::json!({"a": vec![1; 1000], "s": "x".repeat(1000), "o": {"x": 1}});
    pair.run(&["JSON.SET", "j", "$", &document.to_string()]);
    for command in [
        "JSON.SET j a[5] 2",
        "JSON.MSET j o.y 1 j o.y 2",
        r#"JSON.MERGE j $ {"o":{"x":null}}"#,
        r#"JSON.STRAPPEND j s "y""#,
        "JSON.ARRINSERT j a 1 3",
        "JSON.ARRTRIM j a 100 900",
        "JSON.DEL j $.a[1,5]",
    ] {
        let logged = pair.run(&Vec::from_iter(command.split(' ')));
        assert!((1..50).contains(&logged), "{command}: {logged}");
    }
}
