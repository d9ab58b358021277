//! These tests cover the building blocks for queues: capped lists, due members and delayed entries.

use crate::tests::commands::blocking::{Waiting, always};
use crate::tests::conversation::{Conversation, converse};

#[test]
fn a_capped_push_drops_from_the_other_end() {
    converse(
        r#"
        RPUSHCAP l 2 a b c => 2
        RPUSH l d e => 4
        PEXPIRE l 100 => 1
        LPUSHCAP l 3 z => 3
        LRANGE l 0 -1 => ["z", "b", "c"]
        PTTL l => 100
        LPUSHCAP l 0 y => -ERR ... (not logged)
        "#,
    );
}

#[test]
fn due_members_are_popped_or_moved_in_order() {
    converse(
        r#"
        ZADD z 1 a 2 b 3 c 4 d 5 e => 5
        ZPOPBYSCORE z (1 => [] (not logged)
        ZPOPBYSCORE z 9 MIN (1 => ["b"]
        ZPOPBYSCORE z 3 WITHSCORES COUNT 5 => ["a", "1", "c", "3"]
        ZPOPBYSCORE z 9 COUNT 0 => -ERR ... (not logged)
        ZPOPBYSCORE z 9 COUNT 1 COUNT 1 => -ERR syntax error
        ZMOVEDUE z l 3 => 0 (not logged)
        ZMOVEDUE z z 9 => -ERR ...
        SET s v => OK
        ZMOVEDUE z s 0 => -WRONGTYPE... (not logged)
        ZMOVEDUE z l +inf COUNT 99999 => 2
        EXISTS z => 0
        LRANGE l 0 -1 => ["d", "e"]
        "#,
    );
}

#[test]
fn one_call_moves_at_most_ten_thousand_and_serves_those_who_wait() {
    let mut rig = always();
    for part in 0..3 {
        rig.ask(&format!(
            "ZADD z{}",
            String::from_iter((0..4000).map(|n| format!(" {part} {part}:{n}")))
        ));
    }
    let mut waiting = Waiting::on(&mut rig, "BLPOP l 0");
    assert_eq!(rig.ask("ZMOVEDUE z l +inf COUNT 20000"), "10000");
    assert_eq!(waiting.reply(&mut rig).unwrap(), r#"["l", "0:0"]"#);
}

#[test]
fn a_group_skips_a_delayed_entry_and_gets_it_once_it_is_due() {
    converse(
        r#"
        XGROUP CREATE s g 0 MKSTREAM => OK
        XADD s DELAY 200 1 f v => "1-0"
        XADD s MAXLEN 9 DELAY 100 2 f v => "2-0"
        XADD s DELAY 100 3 f v => "3-0"
        XADD s DELAY 0 4 f v => "4-0"
        XADD s DELAY -1 5 f v => -ERR ... (not logged)
        XADD s DELAY 9223372036854775807 5 f v => -ERR ... (not logged)
        XADD s DELAY 1 DELAY 1 5 f v => -ERR ... (not logged)
        XREAD COUNT 1 STREAMS s 0 => [["s", [["1-0", ["f", "v"]]]]]
        XREADGROUP GROUP g c STREAMS s > => [["s", [["4-0", ["f", "v"]]]]]
        XINFO GROUPS s => [["name", "g", "consumers", 1, "pending", 1, "last-delivered-id", "4-0", "entries-read", 4, "lag", 3]]
        +99 ms
        XREADGROUP GROUP g c STREAMS s > => nil[] (not logged)
        XGROUP SETID s g 0 => OK
        XREADGROUP GROUP g c STREAMS s > => [["s", [["4-0", ["f", "v"]]]]]
        RENAME s t => OK
        XDEL t 3 => 1
        +101 ms
        XREADGROUP GROUP g c COUNT 1 STREAMS t > => [["t", [["1-0", ["f", "v"]]]]]
        XREADGROUP GROUP g c STREAMS t t > > => [["t", [["2-0", ["f", "v"]]]]]
        XREADGROUP GROUP g c STREAMS t > => nil[] (not logged)
        XADD t DELAY 10 5 f v => "5-0"
        XADD t DELAY 999 6 f v => "6-0"
        XREADGROUP GROUP g c STREAMS t > => nil[]
        XGROUP SETID t g 4 => OK
        +10 ms
        XREADGROUP GROUP g c COUNT 1 STREAMS t > => [["t", [["5-0", ["f", "v"]]]]]
        XREADGROUP GROUP g c COUNT 1 STREAMS t > => nil[]
        XTRIM t MAXLEN 0 => 5
        XINFO GROUPS t => [["name", "g", "consumers", 1, "pending", 4, "last-delivered-id", "6-0", "entries-read", 6, "lag", 0]]
        "#,
    );
}

#[test]
fn each_group_gets_each_entry_once_and_never_early_across_restarts() {
    let mut rig = Conversation::new().rig;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut due = Vec::new();
    let mut delivered = [Vec::new(), Vec::new()];
    rig.ask("XGROUP CREATE s 0 0 MKSTREAM");
    rig.ask("XGROUP CREATE s 1 0");
    for now in 0..900 {
        if now < 600 && rng.bool() {
            let delay = rng.i64(0..100);
            due.push(now + delay);
            rig.ask(&format!("XADD s DELAY {delay} {} f v", due.len()));
        }
        let group = rng.usize(..2);
        let reply = rig.ask(&format!("XREADGROUP GROUP {group} c COUNT 2 STREAMS s >"));
        for number in reply
            .split('"')
            .filter_map(|word| word.strip_suffix("-0")?.parse::<usize>().ok())
        {
            assert!(due[number - 1] <= now, "{number} is early");
            delivered[group].push(number);
        }
        rig.clock.advance_ms(1);
        match now % 200 {
            50 => _ = rig.ask("SAVE"),
            99 => rig = rig.kill_and_restart(),
            _ => {}
        }
    }
    for mut numbers in delivered {
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(1..=due.len()));
    }
    rig.check_replay();
}

#[test]
fn a_waiting_reader_wakes_when_an_entry_is_due_even_if_another_skipped_it() {
    let mut rig = always();
    rig.ask("XGROUP CREATE s g 0 MKSTREAM");
    let mut leaving = Waiting::on(&mut rig, "XREADGROUP GROUP g ann BLOCK 5 STREAMS s >");
    let mut staying = Waiting::on(&mut rig, "XREADGROUP GROUP g bob BLOCK 0 STREAMS s >");
    rig.ask("XADD s DELAY 100 1 f v");
    rig.ask("XADD s DELAY 200 2 f v");
    rig.clock.advance_ms(99);
    rig.end_iteration();
    assert_eq!(leaving.reply(&mut rig).unwrap(), "nil[]");
    assert_eq!(staying.reply(&mut rig), None);
    rig.clock.advance_ms(1);
    rig.end_iteration();
    assert!(staying.reply(&mut rig).unwrap().contains("1-0"));
    let mut later = Waiting::on(&mut rig, "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
    rig.clock.advance_ms(100);
    rig.end_iteration();
    assert!(later.reply(&mut rig).unwrap().contains("2-0"));
}
