//! These tests migrate slots between the shards of a real server while clients use those slots.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;
use std::time::Duration;

use super::*;
use crate::changes::next_but_heartbeats;

const PIPELINE: i64 = 20;

/// Writes rising numbers to a list and to a string, as commands, transactions and scripts, until it
/// is told to stop or the server dies. Returns the last number that was acknowledged for both keys.
fn push_numbers(mut client: Client, name: &str, mut last: i64, stop: &AtomicBool) -> i64 {
    let mut round = |last: i64| -> Result<()> {
        let numbers = last + 1..=last + PIPELINE;
        for number in numbers.clone() {
            let push = format!("RPUSH {{b}}{name} {number}");
            let script = "\"return redis.call('RPUSH', KEYS[1], ARGV[1])\"";
            let command = match number % 7 {
                0 => format!("MULTI\r\n{push}\r\nEXEC"),
                1 => format!("EVAL {script} 1 {{b}}{name} {number}"),
                _ => push,
            };
            send(
                &mut client,
                &format!("{command}\r\nSET {{a}}{name} {number}"),
            )?;
        }
        for number in numbers {
            let expected = match number % 7 {
                0 => format!("OK QUEUED [{number}] OK"),
                _ => format!("{number} OK"),
            };
            for expected in expected.split(' ') {
                assert_eq!(show(client.receive()?), expected);
            }
        }
        Ok(())
    };
    while !stop.load(Relaxed) && round(last).is_ok() {
        last += PIPELINE;
    }
    last
}

/// Checks that the list is 1, 2, 3 and so on, and returns its length.
fn length_of_list(client: &mut Client, name: &str) -> Result<i64> {
    let Reply::Array(items) = ask(client, &format!("LRANGE {{b}}{name} 0 -1"))? else {
        panic!("the reply is not an array");
    };
    let numbers = (1..=items.len()).map(|number| Reply::bulk(number.to_string()));
    assert!(items.iter().cloned().eq(numbers));
    Ok(items.len() as i64)
}

/// Runs `work` while a writer is busy on each port. Returns each writer's last acknowledged number.
fn under_load(server: &mut Server, lasts: [i64; 2], work: impl FnOnce(&mut Server)) -> [i64; 2] {
    let stop = &AtomicBool::new(false);
    scope(|scope| {
        let writers = [0, 1].map(|shard| {
            let client = server.connect_to(shard).unwrap();
            let last = lasts[usize::from(shard)];
            scope.spawn(move || push_numbers(client, &shard.to_string(), last, stop))
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(server)));
        stop.store(true, Relaxed);
        worked.unwrap();
        writers.map(|writer| writer.join().unwrap())
    })
}

#[test]
fn pipelines_on_both_ports_keep_their_order_through_repeated_migrations() -> Result<()> {
    for durability in ["always", "everysec", "memory"] {
        let (mut server, [mut client, _]) = two_shards(&format!("--durability {durability}"))?;
        let lasts = under_load(&mut server, [0, 0], |_| {
            for round in 1..=20 {
                move_slots(&mut client, RANGE, round % 2).unwrap();
            }
        });
        assert!(lasts.iter().all(|last| *last > 0));
        assert_eq!(
            [
                length_of_list(&mut client, "0")?,
                length_of_list(&mut client, "1")?
            ],
            lasts
        );
    }
    Ok(())
}

#[test]
fn a_kill_during_migrations_under_load_loses_no_acknowledged_write() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for durability in ["always", "everysec"] {
        let (mut server, _) = two_shards(&format!("--durability {durability}"))?;
        let mut lasts = [0, 0];
        let mut owner = 0;
        for _ in 0..12 {
            let acknowledged = under_load(&mut server, lasts, |server| {
                let mut client = server.connect().unwrap();
                scope(|scope| {
                    let mut targets = (1..).map(move |round| (owner + round) % 2);
                    scope.spawn(move || {
                        targets.try_for_each(|to| move_slots(&mut client, RANGE, to).map(drop))
                    });
                    std::thread::sleep(Duration::from_micros(rng.u64(..200_000)));
                    server.kill().unwrap();
                });
            });
            server.restart()?;
            let mut client = server.connect()?;
            lasts = [
                length_of_list(&mut client, "0")?,
                length_of_list(&mut client, "1")?,
            ];
            assert!(lasts[0] >= acknowledged[0] && lasts[1] >= acknowledged[1]);
            let first_run = format!("[[0 4999 [127.0.0.1 {}", server.address_of(1).port());
            owner = show(ask(&mut client, "CLUSTER SLOTS")?)
                .starts_with(&first_run)
                .into();
            expect(&mut server.connect_to(1 - owner)?, "KEYS {b}* => []");
        }
    }
    Ok(())
}

#[test]
fn blocked_clients_go_on_waiting_at_the_new_owner_and_watches_abort() -> Result<()> {
    let (server, [mut first, mut second]) = two_shards("")?;
    let [mut popper, mut reader, mut watcher] = [
        server.connect_to(0)?,
        server.connect_to(1)?,
        server.connect_to(0)?,
    ];
    expect(
        &mut watcher,
        "XADD {b}log 1-1 f old => 1-1\nWATCH {b}watched => OK",
    );
    block(&mut popper, "BLPOP {b} 0", &mut first)?;
    send(&mut reader, "PING\r\nXREAD BLOCK 0 STREAMS {b}log $")?;
    reader.receive()?;
    await_blocked(&mut first, 2)?;
    move_slots(&mut first, RANGE, 1)?;
    expect(
        &mut first,
        "XADD {b}log 2-1 f new => 2-1\nSET {b}watched 1 => OK",
    );
    assert_eq!(show(reader.receive()?), "[[{b}log [[2-1 [f new]]]]]");
    await_blocked(&mut second, 1)?;
    move_slots(&mut first, RANGE, 0)?;
    expect(&mut second, "RPUSH {b} x => 1");
    assert_eq!(show(popper.receive()?), "[{b} x]");
    expect(
        &mut watcher,
        "MULTI => OK\nSET {b}watched 2 => QUEUED\nEXEC => nil",
    );
    Ok(())
}

#[test]
fn a_consumer_that_follows_moved_misses_and_repeats_nothing() -> Result<()> {
    let (mut server, [mut client, _]) = two_shards("")?;
    let [last, _] = under_load(&mut server, [0, 0], |_| {
        for round in 1..=6 {
            move_slots(&mut client, RANGE, round % 2).unwrap();
        }
    });
    expect(&mut client, "DEL {b}0 => 1");
    let mut cursor = "0:0:0".to_string();
    let mut pushes = 0;
    let mut migrations = 0;
    loop {
        let mut consumer = server.connect_to(migrations % 2)?;
        ask(
            &mut consumer,
            &format!("CHANGES SUBSCRIBE FROM {cursor} MATCH {{b}}0"),
        )?;
        let mut message = next_but_heartbeats(&mut consumer)?;
        while message[3] == "list" {
            message = next_but_heartbeats(&mut consumer)?;
            pushes += 1;
        }
        if message[3] == "del" {
            break;
        }
        assert_eq!(message[3..5], ["moved", RANGE]);
        cursor = message.remove(5);
        migrations += 1;
    }
    assert_eq!((pushes, migrations), (last, 6));
    Ok(())
}

#[test]
fn a_feed_from_the_snapshot_has_the_keys_that_have_just_arrived() -> Result<()> {
    let (_server, [mut client, mut consumer]) = two_shards("")?;
    expect(&mut client, "SET {b} 1 => OK\nSAVE => OK");
    move_slots(&mut client, RANGE, 1)?;
    ask(&mut consumer, "CHANGES SUBSCRIBE FROM SNAPSHOT VALUES")?;
    assert_eq!(
        next_but_heartbeats(&mut consumer)?[3..],
        ["put", "{b}", "1"]
    );
    Ok(())
}
