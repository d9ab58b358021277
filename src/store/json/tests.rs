use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::record::JsonStep::{self, Index, Member};
use crate::record::codec;
use crate::store::Entry;
use crate::store::apply::Misfit;

fn view(entry: &Entry) -> &Document {
    match entry.value() {
        crate::store::Value::Json(document) => document,
        _ => panic!("not a document"),
    }
}

fn set<'a>(path: &[JsonStep<'a>], value: &'a [u8]) -> JsonEdit<'a> {
    let path = path.to_vec();
    JsonEdit::Set { path, value }
}

fn holding(text: &str) -> Entry {
    let mut entry = empty(b"key");
    apply(&mut entry, &set(&[], text.as_bytes()), None).unwrap();
    entry
}

fn facts(entry: &Entry) -> Vec<Vec<u8>> {
    let mut facts = Vec::new();
    view(entry).facts(|letter, first, second| facts.push([&[letter], first, second].concat()));
    facts
}

/// Texts are compared, since equal values can differ in order and in the sign of zero.
fn check(entry: &Entry, model: &Value) {
    let document = view(entry);
    assert_eq!(document.root.to_string(), model.to_string());
    assert_eq!(document.text_len(), model.to_string().len());
    assert_eq!(document.memory_bytes(), Size::of(&document.root).heap);
    let mut rebuilt = empty(b"key");
    document.describe(|edit| apply(&mut rebuilt, &edit, None).unwrap());
    assert_eq!(facts(&rebuilt), facts(entry));
}

const NAME: &str = "[a-h\"\\\\\n\u{1}é]{0,2}";

fn values() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        NAME.prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 60, 10, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..10).prop_map(Value::from),
            vec((NAME, inner), 0..10).prop_map(Value::from_iter),
        ]
    })
}

fn children(value: &Value) -> Vec<JsonStep<'_>> {
    match value {
        Value::Array(items) => (0..items.len() as u64).map(Index).collect(),
        Value::Object(members) => members.keys().map(|name| Member(name)).collect(),
        _ => Vec::new(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn edits_match_a_model_and_can_be_described_and_reverted(
        first in vec(values(), 1..6),
        rounds in vec((0..7u8, vec(any::<usize>(), 0..3), any::<u16>(), NAME, values()), 1..30),
    ) {
        let mut model = Value::from(first);
        let (mut entry, mut history) = (holding(&model.to_string()), vec![]);
        for (kind, way, dice, name, new) in rounds {
            let (before, dice) = (model.clone(), usize::from(dice));
            let (mut path, mut old, mut target) = (vec![], &before, &mut model);
            for choice in way {
                let steps = children(old);
                let Some(&step) = steps.get(choice % steps.len().max(1)) else { break };
                path.push(step);
                (old, target) = match step {
                    Member(name) => (&old[name], &mut target[name]),
                    Index(index) => (&old[index as usize], &mut target[index as usize]),
                };
            }
            let is_chosen = |position: usize| dice >> (position % 16) & 1 == 1;
            let chosen = children(old).into_iter().enumerate().filter(|(at, _)| is_chosen(*at));
            let children = Vec::from_iter(chosen.map(|(_, child)| child));
            let texts = [&new, &json!([new, 1]), &json!(name)].map(to_text);
            let mut kept = (0..).map(|position| !is_chosen(position));
            let edit = match (kind, target) {
                (0 | 1, Value::Array(items)) if !children.is_empty() => {
                    items.retain(|_| kept.next().unwrap());
                    JsonEdit::Remove { path, children }
                }
                (0 | 1, Value::Object(members)) if !children.is_empty() => {
                    members.retain(|_, _| kept.next().unwrap());
                    JsonEdit::Remove { path, children }
                }
                (2, Value::Array(items)) => {
                    let start = dice % (items.len() + 1);
                    let end = items.len().min(start + dice / 16 % 4);
                    items.drain(start..end);
                    JsonEdit::Cut { path, start: start as u64, end: end as u64 }
                }
                (..6, Value::Array(items)) => {
                    let index = dice % (items.len() + 1);
                    items.splice(index..index, [new, json!(1)]);
                    JsonEdit::Insert { path, index: index as u64, items: &texts[1] }
                }
                (..6, Value::Object(members)) => {
                    members.insert(name.clone(), new);
                    set(&[path, vec![Member(&name)]].concat(), &texts[0])
                }
                (..6, Value::String(string)) => {
                    string.push_str(&name);
                    JsonEdit::Append { path, suffix: &texts[2] }
                }
                (_, target) => {
                    *target = new;
                    set(&path, &texts[0])
                }
            };
            let (mut bytes, mut steps) = (vec![], vec![]);
            codec::encode(&edit, &mut bytes);
            apply(&mut entry, &codec::decode(&bytes).unwrap(), Some(&mut steps)).unwrap();
            check(&entry, &model);
            history.push((before, steps));
        }
        for (before, steps) in history.into_iter().rev() {
            steps.into_iter().rev().for_each(|step| revert(&mut entry, step));
            check(&entry, &before);
        }
    }

    #[test]
    fn a_double_keeps_its_bits(bits in vec(any::<u64>(), 50)) {
        for double in bits.into_iter().map(f64::from_bits).chain([-0.0, 1e19, 5e-324, f64::MAX]) {
            let read = parse(&to_text(&double.into())).unwrap();
            if double.is_finite() {
                assert!(read.is_f64());
                assert_eq!(read.as_f64().unwrap().to_bits(), double.to_bits());
            }
        }
    }
}

#[test]
fn an_op_that_does_not_fit_is_a_misfit() {
    let text = r#"{"a":[1,2],"s":"x"}"#;
    let (a, s) = (|| vec![Member("a")], || vec![Member("s")]);
    let remove = |path, children| JsonEdit::Remove { path, children };
    let insert = |path, index, items| JsonEdit::Insert { path, index, items };
    let cut = |path, start, end| JsonEdit::Cut { path, start, end };
    let append = |path, suffix| JsonEdit::Append { path, suffix };
    let deep = "[".repeat(DEPTH_MAX) + &"]".repeat(DEPTH_MAX);
    for (edit, misfit) in [
        (set(&[], b"{"), Misfit::OutOfRange),
        (set(&a(), deep.as_bytes()), Misfit::OutOfRange),
        (set(&[Member("b"), Member("c")], b"1"), Misfit::Missing),
        (set(&[Member("a"), Index(2)], b"1"), Misfit::Missing),
        (set(&[Member("a"), Member("b")], b"1"), Misfit::Missing),
        (remove(a(), vec![]), Misfit::Missing),
        (remove(a(), vec![Index(1), Index(0)]), Misfit::OutOfRange),
        (remove(a(), vec![Index(0), Index(0)]), Misfit::OutOfRange),
        (remove(a(), vec![Index(u64::MAX)]), Misfit::OutOfRange),
        (remove(a(), vec![Index(0), Member("a")]), Misfit::WrongType),
        (
            remove(vec![], vec![Member("a"), Member("b")]),
            Misfit::Missing,
        ),
        (insert(a(), u64::MAX, b"[1]"), Misfit::OutOfRange),
        (insert(a(), 0, b"1"), Misfit::WrongType),
        (insert(s(), 0, b"[1]"), Misfit::WrongType),
        (cut(a(), 2, 1), Misfit::OutOfRange),
        (cut(a(), 0, u64::MAX), Misfit::OutOfRange),
        (append(a(), b"\"y\""), Misfit::WrongType),
        (append(s(), b"1"), Misfit::WrongType),
    ] {
        let mut entry = holding(text);
        assert_eq!(apply(&mut entry, &edit, None), Err(misfit), "{edit:?}");
        check(&entry, &parse(text.as_bytes()).unwrap());
        assert!(apply(&mut empty(b"key"), &edit, None).is_err());
    }
}

#[test]
fn the_deepest_text_is_read_as_strictly_as_any() {
    let deep = "[".repeat(DEPTH_MAX - 1) + &"]".repeat(DEPTH_MAX - 1);
    let read = |text: &str| {
        let value = parse(text.replace('D', &deep).as_bytes()).ok()?;
        Some(value.to_string().replace(&deep, "D"))
    };
    assert_eq!(read(" [ 1,D ,true,-2.5] ").unwrap(), "[1,D,true,-2.5]");
    assert_eq!(read(r#"{"b" : D, "a":1}"#).unwrap(), r#"{"b":D,"a":1}"#);
    for text in [
        "[[D]]",
        "[D",
        "[D,]",
        "[D]]",
        "[D 1]",
        "[D}",
        r#"{"a":D,1:2}"#,
        r#"{"a":D,"b"}"#,
    ] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn facts_tell_order_structure_and_kinds_of_number_apart() {
    let texts = [
        "0",
        "0.0",
        "-0.0",
        "[[],1]",
        "[[1]]",
        r#"{"a":1,"b":1}"#,
        r#"{"b":1,"a":1}"#,
    ];
    let distinct = std::collections::BTreeSet::from(texts.map(|text| facts(&holding(text))));
    assert_eq!(distinct.len(), texts.len());
}

#[test]
fn the_bytes_of_each_edit_stay_the_same() {
    let path = || vec![Member("a"), Index(7)];
    let mut bytes = Vec::new();
    for edit in [
        set(&path(), b"1"),
        JsonEdit::Remove {
            path: vec![],
            children: vec![Index(2)],
        },
        JsonEdit::Insert {
            path: vec![],
            index: 3,
            items: b"[1]",
        },
        JsonEdit::Cut {
            path: vec![],
            start: 4,
            end: 5,
        },
        JsonEdit::Append {
            path: vec![],
            suffix: b"\"x\"",
        },
    ] {
        codec::encode(&edit, &mut bytes);
    }
    let expected: [&[u8]; 5] = [
        b"\x00\x02\x00\x01a\x01\x07\x011",
        b"\x01\x00\x01\x01\x02",
        b"\x02\x00\x03\x03[1]",
        b"\x03\x00\x04\x05",
        b"\x04\x00\x03\"x\"",
    ];
    assert_eq!(bytes, expected.concat());
}
