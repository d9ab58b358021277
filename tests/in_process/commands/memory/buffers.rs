//! These tests cover `maxmemory-clients`, the budget for clients' buffers.

use crate::config::Durability;
use crate::shard::{Outcome, Session};
use crate::tests::conversation::{render, words};
use crate::tests::rig::{Rig, config};

const BUDGET: usize = 1 << 20;
/// Three replies of this size fit the budget, and four do not.
const VALUE_BYTES: usize = 300_000;

/// Returns a rig in which the string `big` has `VALUE_BYTES`, as does the variable `v` in `script`.
fn rig() -> Rig {
    let mut rig = Rig::new(config(Durability::Everysec));
    rig.ask(&format!("CONFIG SET maxmemory-clients {BUDGET}"));
    rig.ask(&format!("SETRANGE big {} x", VALUE_BYTES - 1));
    rig
}

fn script(rig: &mut Rig, call: &str) {
    let text = format!("local v=('v'):rep({VALUE_BYTES}) redis.call({call})");
    assert_eq!(rig.ask(&format!("EVAL \"{text}\" 0")), "nil");
}

fn run(rig: &mut Rig, session: &mut Session, command: &str) -> Outcome {
    let outcome = rig.execute(session, words(command).borrow());
    rig.settle();
    assert!(rig.shard.server().buffer_budget.used_bytes() <= BUDGET);
    outcome
}

/// Returns clients whose unread replies leave no room for another reply of `VALUE_BYTES`.
fn holders(rig: &mut Rig) -> [Session; 3] {
    [(); 3].map(|()| {
        let mut session = rig.connect();
        assert_eq!(run(rig, &mut session, "GET big"), Outcome::Done);
        session
    })
}

fn is_connected(rig: &mut Rig, session: &Session) -> bool {
    rig.shard
        .server()
        .registry_of(session.client.id)
        .get(session.client.id)
        .is_some()
}

#[test]
fn a_reply_may_fill_the_budget_and_one_that_never_fits_disconnects_its_client() {
    let mut rig = rig();
    // Each buffer is counted in whole units of 16 KiB.
    for (len, fits) in [
        (BUDGET + (16 << 10) - 32, true),
        (BUDGET + (16 << 10), false),
    ] {
        rig.ask(&format!("SETRANGE key {} x", len - 1));
        let mut session = rig.connect();
        let outcome = run(&mut rig, &mut session, "GETDEL key");
        assert_eq!(outcome == Outcome::Done, fits);
        assert_eq!(is_connected(&mut rig, &session), fits);
        assert_eq!(rig.ask("EXISTS key"), if fits { "0" } else { "1" });
    }
    assert_eq!(rig.info("evicted_clients"), "1");
    assert_eq!(rig.shard.server().buffer_budget.used_bytes(), 0);
    rig.ask("CONFIG SET maxmemory-clients 0");
    assert!(rig.ask("GET key").len() > BUDGET);
}

#[test]
fn a_request_whose_reply_has_no_room_changes_nothing_and_waits() {
    for commands in [
        &["LPOP list"][..],
        &["BLPOP list 0"],
        &["MULTI", "INCR count", "LPOP list", "INCR count", "EXEC"],
        &["EVAL \"redis.call('INCR','count') return redis.call('LPOP','list')\" 0"],
        &["EVAL \"redis.pcall('LPOP','list') redis.pcall('INCR','count')\" 0"],
        &["EVAL \"redis.call('DEL','list') return {ok=('v'):rep(3e5)}\" 0"],
    ] {
        let mut rig = rig();
        script(&mut rig, "'RPUSH','list',v");
        let mut holders = holders(&mut rig);
        let mut session = rig.connect();
        let (last, earlier) = commands.split_last().unwrap();
        let digest = rig.digest();
        for command in earlier {
            run(&mut rig, &mut session, command);
        }
        session.reply.clear();
        for _ in 0..2 {
            assert_eq!(run(&mut rig, &mut session, last), Outcome::Stalled);
            assert_eq!((session.reply.len(), rig.digest()), (0, digest.clone()));
        }
        assert_eq!(rig.ask("LLEN list"), "1");
        for holder in &mut holders {
            holder.reply.clear();
        }
        assert_eq!(run(&mut rig, &mut session, last), Outcome::Done);
        assert!(!render(session.reply.bytes()).starts_with('-'));
        assert_eq!(rig.ask("LLEN list"), "0");
        assert_eq!(rig.info("evicted_clients"), "0");
        rig.check_replay();
    }
}

#[test]
fn woken_readers_are_all_served_in_order_even_after_their_timeout() {
    for (setup, wait, write) in [
        (
            "PING",
            "XREAD BLOCK 5 STREAMS key $",
            "'XADD','key','*','f',v",
        ),
        (
            "FILLGET key 9000",
            "FILLGET key 9000 WAIT 5",
            "'SET','key',v",
        ),
    ] {
        let mut rig = rig();
        rig.ask(setup);
        let mut readers = Vec::from_iter((0..20).map(|_| rig.connect()));
        for reader in &mut readers {
            assert_eq!(run(&mut rig, reader, wait), Outcome::Blocked);
        }
        script(&mut rig, write);
        assert!(rig.shard.server().buffer_budget.used_bytes() <= BUDGET);
        assert_eq!(rig.ask("SET writers go-on"), "OK");
        rig.clock.advance_ms(10);
        for round in 0..7 {
            let outcomes =
                Vec::from_iter(readers.iter_mut().map(|reader| run(&mut rig, reader, wait)));
            let served = outcomes
                .iter()
                .filter(|outcome| **outcome == Outcome::Done)
                .count();
            assert_eq!(served, if round < 6 { 3 } else { 2 });
            for reader in readers.drain(..served) {
                assert!(render(reader.reply.bytes()).len() > VALUE_BYTES);
                rig.shard.close_session(reader);
            }
        }
        assert_eq!(rig.info("evicted_clients"), "0");
    }
}

#[test]
fn an_element_stays_in_its_list_while_its_waiter_has_no_room_or_is_disconnected() {
    let mut rig = rig();
    let mut waiter = rig.connect();
    assert_eq!(run(&mut rig, &mut waiter, "BLPOP list 0"), Outcome::Blocked);
    rig.ask("CONFIG SET maxmemory-clients 200000");
    script(&mut rig, "'RPUSH','list',v");
    assert_eq!(run(&mut rig, &mut waiter, "BLPOP list 0"), Outcome::Stalled);
    assert!(!is_connected(&mut rig, &waiter));
    assert_eq!(rig.ask("LLEN list"), "1");
}

#[test]
fn a_client_that_reads_nothing_for_three_seconds_is_evicted_when_memory_is_needed() {
    let mut rig = rig();
    let holders = holders(&mut rig);
    let mut session = rig.connect();
    // Nobody is disconnected as long as nobody else needs the memory.
    rig.shard
        .buffer_limiter
        .evict_stalled(&mut rig.shard.context);
    rig.clock.advance_ms(60_000);
    for (waited_ms, expected) in [(0, [true; 3]), (2999, [true; 3]), (1, [true, false, true])] {
        rig.clock.advance_ms(waited_ms);
        holders[2].account.note_progress();
        assert_eq!(run(&mut rig, &mut session, "GET big"), Outcome::Stalled);
        rig.shard
            .buffer_limiter
            .evict_stalled(&mut rig.shard.context);
        assert_eq!(
            holders
                .each_ref()
                .map(|holder| is_connected(&mut rig, holder)),
            expected
        );
    }
    let [_first, evicted, _reading] = holders;
    rig.shard.close_session(evicted);
    assert_eq!(run(&mut rig, &mut session, "GET big"), Outcome::Done);
}

#[test]
fn after_thirty_seconds_of_waiting_the_larger_client_is_disconnected() {
    for (held, wanted, is_holder_closed) in [
        ("MGET big big big", "GET big", true),
        ("GET big", "MGET big big big", false),
    ] {
        let mut rig = rig();
        let mut holder = rig.connect();
        let mut session = rig.connect();
        run(&mut rig, &mut holder, held);
        for waited_ms in [0, 29_999, 1] {
            assert!(is_connected(&mut rig, &holder) && is_connected(&mut rig, &session));
            rig.clock.advance_ms(waited_ms);
            holder.account.note_progress();
            assert_eq!(run(&mut rig, &mut session, wanted), Outcome::Stalled);
            rig.shard
                .buffer_limiter
                .evict_stalled(&mut rig.shard.context);
        }
        assert_eq!(is_connected(&mut rig, &holder), !is_holder_closed);
        assert_eq!(is_connected(&mut rig, &session), is_holder_closed);
    }
}

#[test]
fn messages_and_monitor_lines_are_counted_before_they_are_copied() {
    // A line of `MONITOR` is cut at 64 KiB.
    for (listen, count) in [
        ("SUBSCRIBE news", 10),
        ("PSUBSCRIBE n*", 10),
        ("MONITOR", 23),
    ] {
        let mut rig = rig();
        let mut subscribers = Vec::from_iter((0..count).map(|_| rig.connect()));
        for subscriber in &mut subscribers {
            rig.call(subscriber, words(listen).borrow());
        }
        script(&mut rig, "'PUBLISH','news',v");
        assert!(rig.shard.server().buffer_budget.used_bytes() <= BUDGET);
        assert_eq!(rig.info("evicted_clients"), "7", "{listen}");
        rig.shard.fetch_messages(&mut subscribers[0]);
        assert!(subscribers[0].reply.len() > 60_000);
        assert!(rig.shard.server().buffer_budget.used_bytes() <= BUDGET);
    }
}

#[test]
fn input_past_the_budget_disconnects_whoever_holds_most_of_it() {
    let mut rig = rig();
    let [small, large, mut blocked] = [(); 3].map(|()| rig.connect());
    rig.shard.update_client_info(&small, BUDGET / 4, false);
    rig.shard.update_client_info(&large, BUDGET / 4 * 3, false);
    assert!(is_connected(&mut rig, &large) && !rig.shard.must_pause_input(BUDGET));
    let keys = String::from_iter((0..500).map(|key| format!("{key} ")));
    run(&mut rig, &mut blocked, &format!("BLPOP {keys}0"));
    let connected = [&small, &large, &blocked].map(|session| is_connected(&mut rig, session));
    assert_eq!(connected, [true, false, true]);

    // Replies free their memory once they are sent, so input waits for them.
    rig.shard.update_client_info(&small, 0, false);
    let _holders = holders(&mut rig);
    rig.shard.update_client_info(&small, BUDGET / 2, false);
    assert!(is_connected(&mut rig, &small) && rig.shard.must_pause_input(BUDGET / 2));
    assert_eq!(rig.info("evicted_clients"), "1");
}
