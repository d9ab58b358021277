//! These checks judge a history whose last operation on each key is a read after all faults.
//!
//! Porcupine decides whether each key's operations are linearizable. The checks before it look for
//! particular ways of failing, so that a failure has a name.

use std::collections::BTreeMap;

use porcupine_rs::{Model, check_operations};

use super::history::{Answer, History, KeyHistory, Operation, Request};

/// The promise that a run has broken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    AcknowledgedWriteIsLost,
    RefusedWriteIsPresent,
    ShownWriteIsTakenBack,
    NotLinearizable,
    PrimariesOverlap,
    NoRecovery,
}

/// A violation is a broken promise, with the evidence.
#[derive(Debug, PartialEq)]
pub struct Violation(pub Broken, pub String);

pub fn check_history(history: &History) -> Vec<Violation> {
    let retractions = history.retractions.iter().cloned();
    let mut violations =
        Vec::from_iter(retractions.map(|text| Violation(Broken::ShownWriteIsTakenBack, text)));
    let overlaps = history.overlapping_leases.iter().cloned();
    violations.extend(overlaps.map(|text| Violation(Broken::PrimariesOverlap, text)));
    for (key, history) in &history.keys {
        if let Err(Violation(broken, text)) =
            check_list(history).and_then(|()| check_order(history))
        {
            violations.push(Violation(broken, format!("{key}: {text}")));
        }
    }
    violations
}

fn final_list(history: &KeyHistory) -> Option<&[u64]> {
    match &history.operations.last()?.answer {
        Answer::List(items) => Some(items),
        _ => None,
    }
}

/// Compares all that was said of a list with what the list holds in the end.
fn check_list(history: &KeyHistory) -> Result<(), Violation> {
    let Some(list) = final_list(history) else {
        return Ok(());
    };
    let fail = |broken, what: &dyn std::fmt::Debug| {
        Err(Violation(
            broken,
            format!("{what:?}, but the list is {list:?}"),
        ))
    };
    for operation in &history.operations {
        match (operation.request, &operation.answer) {
            (Request::Append(item), Answer::Number(_)) if !list.contains(&item) => {
                return fail(Broken::AcknowledgedWriteIsLost, operation);
            }
            (Request::Append(item), Answer::Refused) if list.contains(&item) => {
                return fail(Broken::RefusedWriteIsPresent, operation);
            }
            (_, Answer::List(items)) if !list.starts_with(items) => {
                return fail(Broken::ShownWriteIsTakenBack, operation);
            }
            _ => {}
        }
    }
    for sighting in &history.sightings {
        let items = &sighting.items[..];
        let is_within = || list.windows(items.len()).any(|run| run == items);
        if !list.starts_with(items) && (sighting.is_prefix || !is_within()) {
            return fail(Broken::ShownWriteIsTakenBack, sighting);
        }
    }
    Ok(())
}

fn check_order(history: &KeyHistory) -> Result<(), Violation> {
    // An append has taken effect by the time at which any replica or feed shows it.
    let mut first_sighted = BTreeMap::new();
    for sighting in &history.sightings {
        for item in &sighting.items {
            first_sighted.entry(*item).or_insert(sighting.time);
        }
    }
    let was_read = |value| {
        history
            .operations
            .iter()
            .any(|it| it.answer == Answer::Number(value))
    };
    // Each write without an answer doubles the search. One whose unique value nobody has seen can be
    // left out, since it explains no answer.
    let counts = |operation: &&Operation| match (operation.request, &operation.answer) {
        (_, Answer::Refused) | (Request::Get | Request::Range, Answer::Unknown) => false,
        (Request::Set(value), Answer::Unknown) => was_read(value),
        (Request::Append(item), Answer::Unknown) => {
            final_list(history).is_none_or(|list| list.contains(&item))
        }
        _ => true,
    };
    let convert = |operation: &Operation| {
        let sighted = match operation.request {
            Request::Append(item) => first_sighted.get(&item).copied(),
            _ => None,
        };
        // The final list tells what an unanswered append returned, so its order needs no search.
        let answer = match (operation.request, &operation.answer, final_list(history)) {
            (Request::Append(item), Answer::Unknown, Some(list)) => {
                Answer::Number(list.iter().take_while(|it| **it != item).count() as u64 + 1)
            }
            (_, answer, _) => answer.clone(),
        };
        porcupine_rs::Operation::<KeyModel> {
            client_id: None,
            call_time: operation.called,
            return_time: operation.returned.min(sighted.unwrap_or(i64::MAX)),
            op: (operation.request, answer),
            metadata: None,
        }
    };
    let operations = Vec::from_iter(history.operations.iter().filter(counts).map(convert));
    if operations.is_empty() || check_operations(&operations) {
        return Ok(());
    }
    let describe = |it: &porcupine_rs::Operation<KeyModel>| {
        format!("\n  {}..{} {:?}", it.call_time, it.return_time, it.op)
    };
    Err(Violation(
        Broken::NotLinearizable,
        operations.iter().map(describe).collect(),
    ))
}

/// The model is what one key does on a single server that never fails.
#[derive(Clone, Debug)]
struct KeyModel;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct KeyState {
    number: Option<u64>,
    items: Vec<u64>,
    /// The token of the lease's holder, or 0 if no client has learnt that token.
    holder: Option<u64>,
    highest_token: u64,
}

impl Model for KeyModel {
    type State = KeyState;
    type Op = (Request, Answer);
    type Metadata = ();

    fn init() -> KeyState {
        KeyState::default()
    }

    fn step(old: &KeyState, (request, answer): &Self::Op) -> (bool, KeyState) {
        let mut new = old.clone();
        let expected = match (*request, answer) {
            (Request::Get, _) => old.number.map_or(Answer::Nil, Answer::Number),
            (Request::Set(value), _) => {
                new.number = Some(value);
                Answer::Ok
            }
            (Request::Increment, _) => {
                Answer::Number(*new.number.insert(old.number.unwrap_or(0) + 1))
            }
            (Request::Range, _) => Answer::List(old.items.clone()),
            (Request::Append(item), _) => {
                new.items.push(item);
                Answer::Number(new.items.len() as u64)
            }
            (Request::Lease, _) if old.holder.is_some() => Answer::Nil,
            (Request::Lease, &Answer::Number(token)) => {
                new.holder = Some(token);
                new.highest_token = token;
                return (token > old.highest_token, new);
            }
            (Request::Lease, _) => {
                new.holder = Some(0);
                Answer::Unknown
            }
            (Request::Release(token), _) => {
                Answer::Number(new.holder.take_if(|held| *held == token).is_some().into())
            }
            (Request::Delete, _) => Answer::Number(new.holder.take().is_some().into()),
        };
        (*answer == expected || *answer == Answer::Unknown, new)
    }
}

#[test]
fn each_check_rejects_a_history_that_breaks_its_promise() {
    use Answer::{List, Nil, Number, Refused, Unknown};
    use Broken::*;
    use Request::*;
    let cases = [
        (
            vec![(Append(1), Number(1)), (Range, List(vec![]))],
            Some(AcknowledgedWriteIsLost),
        ),
        (
            vec![(Append(1), Refused), (Range, List(vec![1]))],
            Some(RefusedWriteIsPresent),
        ),
        (
            vec![
                (Append(1), Unknown),
                (Range, List(vec![1])),
                (Range, List(vec![])),
            ],
            Some(ShownWriteIsTakenBack),
        ),
        (
            vec![
                (Append(1), Unknown),
                (Range, List(vec![])),
                (Range, List(vec![1])),
            ],
            None,
        ),
        (
            vec![(Set(1), Answer::Ok), (Get, Nil)],
            Some(NotLinearizable),
        ),
        (
            vec![(Set(1), Refused), (Get, Number(1))],
            Some(NotLinearizable),
        ),
        (vec![(Increment, Unknown), (Increment, Number(2))], None),
        (
            vec![(Increment, Number(1)), (Increment, Number(1))],
            Some(NotLinearizable),
        ),
        (
            vec![(Lease, Number(5)), (Lease, Number(6))],
            Some(NotLinearizable),
        ),
        (
            vec![
                (Lease, Number(5)),
                (Release(5), Number(1)),
                (Lease, Number(5)),
            ],
            Some(NotLinearizable),
        ),
        (
            vec![
                (Lease, Unknown),
                (Lease, Nil),
                (Delete, Number(1)),
                (Lease, Number(6)),
            ],
            None,
        ),
    ];
    for (operations, expected) in cases {
        let mut history = History::default();
        for (request, answer) in &operations {
            let index = history.begin("key", *request);
            if *answer != Unknown {
                history.finish("key", index, answer.clone());
            }
        }
        let broken = check_history(&history).first().map(|violation| violation.0);
        assert_eq!(broken, expected, "{operations:?}");
    }
}
