//! These tests compare documents with `serde_json`'s values, and pin the bytes of each edit.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::size::JsonSize;
use super::*;
use crate::record::JsonStep::{self, Index, Member};
use crate::record::{JsonEdit, codec};
use crate::store::Entry;
use crate::store::error::ApplyError;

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

/// Compares a document with its model. Texts are compared, since equal values can differ in order
/// and in the sign of zero.
fn check(entry: &Entry, model: &Value) {
    let document = view(entry);
    assert_eq!(document.root.to_string(), model.to_string());
    assert_eq!(document.text_len(), model.to_string().len());
    assert_eq!(document.memory_bytes(), JsonSize::of(&document.root).heap);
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
        let mut entry = holding(&model.to_string());
        let mut history = vec![];
        for (kind, way, dice, name, new) in rounds {
            let before = model.clone();
            let dice = usize::from(dice);
            let mut path = vec![];
            let mut old = &before;
            let mut target = &mut model;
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
            let mut bytes = vec![];
            let mut steps = vec![];
            codec::encode(&edit, &mut bytes);
            apply(&mut entry, &codec::decode(&bytes).unwrap(), Some(&mut steps)).unwrap();
            check(&entry, &model);
            history.push((before, steps));
        }
        for (before, steps) in history.into_iter().rev() {
            for step in steps.into_iter().rev() {
                revert(&mut entry, step);
            }
            check(&entry, &before);
        }
    }

    #[test]
    fn a_double_keeps_its_bits(bits in vec(any::<u64>(), 50)) {
        for double in bits.into_iter().map(f64::from_bits).chain([-0.0, 1e19, 5e-324, f64::MAX]) {
            let read = parse(&to_text(&double)).unwrap();
            if double.is_finite() {
                let read = read.as_number().unwrap();
                assert!(read.is_f64());
                assert_eq!(read.as_f64().unwrap().to_bits(), double.to_bits());
            }
        }
    }
}

/// Applies seeded edits to a collection that grows and shrinks past the sizes at which its layout
/// changes, and undoes runs of them.
fn edit_a_large_collection(empty: Value) {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut entry = holding(&empty.to_string());
    let mut model = empty;
    let mut history = Vec::new();
    for round in 0..1500 {
        let before = model.clone();
        let name = format!("{round:0width$}", width = round % 40);
        let grows = rng.u8(..10) < if round / 250 % 2 == 0 { 9 } else { 4 };
        let mut children = children(&before);
        let len = children.len();
        let share = rng.choice([1, 1, 1, 1, 1, 1, 2, 12]).unwrap();
        rng.shuffle(&mut children);
        children.truncate(share);
        let path = Vec::new();
        let added = to_text(&[round, 0]);
        let edit = match &mut model {
            Value::Array(items) if grows || len == 0 => {
                let index = [0, len, rng.usize(..=len)][round % 3];
                items.splice(index..index, [json!(round), json!(0)]);
                JsonEdit::Insert {
                    path,
                    index: index as u64,
                    items: &added,
                }
            }
            Value::Array(items) => {
                children.sort();
                let mut indexes = (0..).map(Index);
                items.retain(|_| !children.contains(&indexes.next().unwrap()));
                JsonEdit::Remove { path, children }
            }
            Value::Object(members) if grows || len == 0 => {
                members.insert(name.clone(), json!(1));
                set(&[Member(&name)], b"1")
            }
            Value::Object(members) => {
                members.retain(|name, _| !children.contains(&Member(name)));
                JsonEdit::Remove { path, children }
            }
            _ => unreachable!(),
        };
        let mut steps = Vec::new();
        apply(&mut entry, &edit, Some(&mut steps)).unwrap();
        history.push((before.clone(), steps));
        let undone = if round % 50 == 49 { rng.usize(..30) } else { 0 };
        for (earlier, mut steps) in history.drain(history.len() - undone..).rev() {
            revert(&mut entry, steps.pop().unwrap());
            model = earlier;
        }
        assert_eq!(view(&entry).root.to_string(), model.to_string());
    }
    for (earlier, mut steps) in history.into_iter().rev() {
        assert_eq!(view(&entry).size, JsonSize::of(&view(&entry).root));
        revert(&mut entry, steps.pop().unwrap());
        assert_eq!(view(&entry).root.to_string(), earlier.to_string());
    }
}

#[test]
fn large_arrays_and_objects_match_a_model() {
    edit_a_large_collection(json!([]));
    edit_a_large_collection(json!({}));
}

#[test]
fn edits_at_the_ends_of_an_array_and_among_members_move_nothing_else() {
    let members = Value::from_iter((0..1000).map(|index| (index.to_string(), index)));
    let mut entry = holding(&json!([Vec::from_iter(0..1000), members]).to_string());
    // A child is paired with its address, which changes if the child is moved.
    let places = |entry: &Entry| {
        let children = view(entry)
            .root
            .children()
            .flat_map(|(_, child)| child.children());
        HashSet::<_>::from_iter(
            children.map(|(_, child)| (std::ptr::from_ref(child), child.to_string())),
        )
    };
    let cut = |start| JsonEdit::Cut {
        path: vec![Index(0)],
        start,
        end: start + 1,
    };
    let insert = |index| JsonEdit::Insert {
        path: vec![Index(0)],
        index,
        items: b"[1]",
    };
    let remove = |parent, child| JsonEdit::Remove {
        path: vec![Index(parent)],
        children: vec![child],
    };
    let mut steps = Vec::new();
    for edit in [
        cut(0),
        insert(0),
        cut(999),
        insert(999),
        remove(0, Index(0)),
        remove(1, Member("0")),
        remove(1, Member("500")),
    ] {
        let text = view(&entry).root.to_string();
        let old_places = places(&entry);
        apply(&mut entry, &edit, Some(&mut steps)).unwrap();
        assert!(
            places(&entry).difference(&old_places).count() <= 2,
            "{edit:?}"
        );
        revert(&mut entry, steps.pop().unwrap());
        assert!(
            places(&entry).difference(&old_places).count() <= 2,
            "{edit:?}"
        );
        assert_eq!(view(&entry).root.to_string(), text);
        apply(&mut entry, &edit, None).unwrap();
    }
}

#[test]
fn text_is_read_as_serde_json_reads_it() {
    let many = String::from_iter((0..40).map(|index| format!(r#""{}":{index},"#, index % 25)));
    for text in [
        r#" { "a" : [ 1 , "],\"[{" , [ ] , { } ] , "\u00e9\\" : -0 , "a" : 1e400 } "#,
        r#"{"a":[1,"],\"[{",[],{}],"b":[18446744073709551615,18446744073709551616,-0],"a":2}"#,
        &format!(r#"{{{many}"z":[[]]}}"#),
        "[1,,2]",
        "[1]]",
        r#"{"a":1,}"#,
        r#"{1:2}"#,
        r#"["\"#,
        "",
    ] {
        let ours = parse(text.as_bytes()).map(|value| value.to_string());
        let theirs = text.parse::<Value>().map(|value| value.to_string());
        assert_eq!(
            ours.map_err(|error| error.to_string()),
            theirs.map_err(|error| error.to_string())
        );
    }
}

#[test]
fn ops_that_do_not_fit_are_refused() {
    let text = r#"{"a":[1,2],"s":"x"}"#;
    let (a, s) = (|| vec![Member("a")], || vec![Member("s")]);
    let remove = |path, children| JsonEdit::Remove { path, children };
    let insert = |path, index, items| JsonEdit::Insert { path, index, items };
    let cut = |path, start, end| JsonEdit::Cut { path, start, end };
    let append = |path, suffix| JsonEdit::Append { path, suffix };
    let deep = "[".repeat(DEPTH_MAX) + &"]".repeat(DEPTH_MAX);
    for (edit, error) in [
        (set(&[], b"{"), ApplyError::OutOfRange),
        (set(&a(), deep.as_bytes()), ApplyError::OutOfRange),
        (set(&[Member("b"), Member("c")], b"1"), ApplyError::Missing),
        (set(&[Member("a"), Index(2)], b"1"), ApplyError::Missing),
        (set(&[Member("a"), Member("b")], b"1"), ApplyError::Missing),
        (remove(a(), vec![]), ApplyError::Missing),
        (
            remove(a(), vec![Index(1), Index(0)]),
            ApplyError::OutOfRange,
        ),
        (
            remove(a(), vec![Index(0), Index(0)]),
            ApplyError::OutOfRange,
        ),
        (remove(a(), vec![Index(u64::MAX)]), ApplyError::OutOfRange),
        (
            remove(a(), vec![Index(0), Member("a")]),
            ApplyError::WrongType,
        ),
        (
            remove(vec![], vec![Member("a"), Member("b")]),
            ApplyError::Missing,
        ),
        (insert(a(), u64::MAX, b"[1]"), ApplyError::OutOfRange),
        (insert(a(), 0, b"1"), ApplyError::WrongType),
        (insert(s(), 0, b"[1]"), ApplyError::WrongType),
        (cut(a(), 2, 1), ApplyError::OutOfRange),
        (cut(a(), 0, u64::MAX), ApplyError::OutOfRange),
        (append(a(), b"\"y\""), ApplyError::WrongType),
        (append(s(), b"1"), ApplyError::WrongType),
    ] {
        let mut entry = holding(text);
        assert_eq!(apply(&mut entry, &edit, None), Err(error), "{edit:?}");
        check(&entry, &text.parse().unwrap());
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
