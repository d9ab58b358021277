//! The effects in a change feed must rebuild the same consumer groups on a second shard.

use crate::changes::ChangeFeed;
use crate::config::Durability;
use crate::shard::ChangeFeedState;
use crate::tests::commands::blocking::always;
use crate::tests::conversation::{render_next, words};
use crate::tests::rig::{Rig, config};

fn random_command(rng: &mut fastrand::Rng, step: u32) -> String {
    let g = rng.choice(["g", "h"]).unwrap();
    let c = rng.u8(..3);
    let [id, other] = [(); 2].map(|()| step.saturating_sub(rng.u32(..25)));
    match rng.u8(..40) {
        0 => format!("XGROUP DESTROY s {g}"),
        1 => format!("XGROUP DELCONSUMER s {g} {c}"),
        2 => format!("XGROUP CREATECONSUMER s {g} {c}"),
        3 => format!("XGROUP SETID s {g} {id} ENTRIESREAD {}", rng.i8(-1..=0)),
        4 => format!("XSETID s {step} ENTRIESADDED {step}"),
        5 => "XTRIM s MAXLEN 8".into(),
        6 => format!("XREADGROUP GROUP {g} {c} NOACK STREAMS s >"),
        7..10 => format!("XGROUP CREATE s {g} {id} MKSTREAM"),
        10..12 => format!("XDEL s {id}"),
        12..15 => format!("XACK s {g} {id} {other}"),
        15..17 => format!("XCLAIM s {g} {c} 3 {id} {other} FORCE IDLE 9 LASTID {id}"),
        17..19 => format!("XAUTOCLAIM s {g} {c} 5 {id} COUNT 2"),
        19..21 => format!("XREADGROUP GROUP {g} {c} STREAMS s {id}"),
        21..28 => format!("XREADGROUP GROUP {g} {c} COUNT 2 STREAMS s >"),
        _ => format!("XADD s {step} f v"),
    }
}

/// Returns a new shard that has run all the effects from `start` on.
fn mirror_of(source: &mut Rig, start: &str) -> Rig {
    let mut session = source.connect();
    let subscribe = words(&format!("CHANGES SUBSCRIBE FROM {start} EFFECTS"));
    source.call(&mut session, subscribe.borrow());
    let ChangeFeedState::Requested(subscription) = session.client.change_feed else {
        panic!("the subscription was refused");
    };
    let mut feed = ChangeFeed::new(
        source.shard.log().data_dir().unwrap().clone(),
        0,
        *subscription,
    );
    let synced = source.shard.log().synced_sequence();
    let now = source.shard.context.now_ms();
    while feed.has_work(synced) {
        feed.step(synced, now, &mut session.reply);
    }
    let mut mirror = Rig::new(config(Durability::Memory));
    mirror.clock.advance_ms(1_000_000);
    let mut messages = session.reply.bytes();
    while !messages.is_empty() {
        let message = render_next(&mut messages).replace(['"', ','], "");
        let effects = message.split_once("[[").map(|(_, effects)| effects);
        for command in effects.into_iter().flat_map(|all| all.split("] [")) {
            let reply = mirror.ask(command.trim_end_matches(']'));
            assert!(!reply.starts_with('-'), "{command}: {reply}");
        }
    }
    mirror
}

/// Returns the stream's state without the consumers' times, which no command can set.
fn state(rig: &mut Rig) -> Vec<String> {
    let info = rig.ask("XINFO STREAM s FULL COUNT 0");
    let parts = Vec::from_iter(info.split(", "));
    let kept = parts
        .windows(2)
        .filter(|pair| !pair[0].ends_with("-time\""));
    kept.map(|pair| pair[1].into()).collect()
}

#[test]
fn the_effects_of_the_log_and_of_a_snapshot_give_the_same_groups() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut source = always();
        for step in 1..=250 {
            source.ask(&random_command(&mut rng, step));
            source.clock.advance_ms(1);
        }
        assert_eq!(
            state(&mut mirror_of(&mut source, "0:0")),
            state(&mut source)
        );
        // A snapshot's effects cannot make an id pending if its entry is gone.
        for group in ["g", "h"] {
            source.ask(&format!("XAUTOCLAIM s {group} 0 999999 0"));
        }
        source.ask("SAVE");
        assert_eq!(
            state(&mut mirror_of(&mut source, "SNAPSHOT")),
            state(&mut source)
        );
        source.check_replay();
    }
}

#[test]
fn a_stream_without_entries_is_mirrored_with_its_counters() {
    for commands in [
        &["XGROUP CREATE s g 0 MKSTREAM"][..],
        &["XADD s 5 f v", "XDEL s 5"],
    ] {
        let mut source = always();
        for command in commands.iter().chain(&["SAVE"]) {
            source.ask(command);
        }
        assert_eq!(mirror_of(&mut source, "SNAPSHOT").digest(), source.digest());
    }
}
