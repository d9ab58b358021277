//! These tests cover the messages that a change feed sends.

use super::*;

fn rig_after(commands: &str) -> Rig {
    let mut rig = always();
    for command in commands.split('|') {
        assert!(!rig.ask(command).starts_with('-'), "{command}");
    }
    rig
}

#[test]
fn each_kind_of_write_has_its_type_value_and_effects() {
    let mut rig = rig_after(
        "MSET a 1 b 2|INCR a|APPEND a x|PEXPIREAT a 4102444800000|RPUSH l x y|HSET h f v|SADD s m\
         |ZADD z 1.5 m|XADD x 1-1 f v|DEL b|MOVE l 2|SWAPDB 0 1|FLUSHALL",
    );
    let expected = [
        ("1, 0, put, a", "1", "[SET, a, 1]"),
        ("1, 0, put, b", "2", "[SET, b, 2]"),
        ("2, 0, put, a", "2", "[SET, a, 2, KEEPTTL]"),
        ("3, 0, put, a", "nil", "[SETRANGE, a, 1, x]"),
        ("4, 0, expire, a", "nil", "[PEXPIREAT, a, 4102444800000]"),
        ("5, 0, list, l", "nil", "[RPUSH, l, x, y]"),
        ("6, 0, hash, h", "nil", "[HSET, h, f, v]"),
        ("7, 0, set, s", "nil", "[SADD, s, m]"),
        ("8, 0, zset, z", "nil", "[ZADD, z, 1.5, m]"),
        ("9, 0, stream, x", "nil", "[XADD, x, 1-1, f, v]"),
        ("10, 0, del, b", "nil", "[DEL, b]"),
        ("11, 0, del, l", "nil", "[DEL, l]"),
        ("11, 2, list, l", "nil", "[RPUSH, l, x, y]"),
        ("12, 0, other, nil", "nil", "[SWAPDB, 0, 1]"),
        ("13, 1, flush, nil", "nil", "[FLUSHDB]"),
        ("13, 2, flush, nil", "nil", "[FLUSHDB]"),
    ];
    let [plain, values, effects] =
        ["", "VALUES", "EFFECTS"].map(|payload| feed(&mut rig, &format!("{payload} FROM 0:0:0")));
    assert_eq!((&*plain[0], plain.len()), ("G:0:0", 1 + expected.len()));
    for (index, (event, value, effect)) in (1..).zip(expected) {
        assert_eq!(plain[index], format!("[change, G:0:{event}, nil]"));
        assert_eq!(values[index], format!("[change, G:0:{event}, {value}]"));
        assert_eq!(effects[index], format!("[change, G:0:{event}, [{effect}]]"));
    }
}

#[test]
fn filters_take_keys_and_types_and_the_heartbeat_passes_what_they_drop() {
    let mut rig = rig_after("SET user:1 a|SADD user:2 m|SET other b|FLUSHDB|SET other c");
    let mut subscriber = Subscriber::new(&mut rig, "TYPES PUT,flush,json MATCH user:* FROM 0:0");
    let expected = [
        "G:0:0",
        "[change, G:0:1, 0, put, user:1, nil]",
        "[change, G:0:4, 0, flush, nil, nil]",
    ];
    assert_eq!(subscriber.drain(&rig), expected);
    subscriber.feed.heartbeat(&mut subscriber.session.reply);
    assert_eq!(subscriber.take_messages(), ["[cursor, G:0:5]"]);
}

#[test]
fn messages_are_pushes_under_resp3() {
    let mut rig = rig_after("SET a 1");
    let mut session = rig.connect();
    rig.call(&mut session, words("HELLO 3").borrow());
    let messages = Subscriber::on(&mut rig, session, "FROM 0:0").drain(&rig);
    assert_eq!(messages, ["G:0:0", ">[change, G:0:1, 0, put, a, nil]"]);
}

#[test]
fn an_expiry_is_reported_whether_a_read_or_the_sweep_finds_it() {
    let mut rig =
        rig_after("SET read 1 PX 10|SET swept 1 PX 10|HSET h f 1 g 2|HPEXPIRE h 20 FIELDS 1 f");
    let mut subscriber = Subscriber::new(&mut rig, "EFFECTS");
    rig.clock.advance_ms(10);
    assert_eq!(rig.ask("GET read"), "nil");
    for _ in 0..2 {
        rig.shard.sweep_expired();
        rig.clock.advance_ms(10);
    }
    rig.settle();
    let expected = [
        "G:0:4",
        "[change, G:0:5, 0, del, read, [[DEL, read]]]",
        "[change, G:0:6, 0, del, swept, [[DEL, swept]]]",
        "[change, G:0:7, 0, hash, h, [[HDEL, h, f]]]",
    ];
    assert_eq!(subscriber.drain(&rig), expected);
}

#[test]
fn effects_leave_out_a_deadline_that_has_passed_since_it_may_have_been_moved() {
    let mut rig = rig_after("SET a 1 PX 10|PEXPIRE a 20|PEXPIREAT a 4102444800000");
    let effects = |rig: &mut Rig| {
        let messages = feed(rig, "FROM 0:0 EFFECTS");
        Vec::from_iter(
            messages[1..]
                .iter()
                .map(|message| message.split_once("[[").unwrap().1.replace([']', ','], "")),
        )
    };
    let last = "PEXPIREAT a 4102444800000";
    assert_eq!(
        effects(&mut rig),
        [
            "SET a 1 PXAT 1800000000010",
            "PEXPIREAT a 1800000000020",
            last
        ]
    );
    rig.clock.advance_ms(20);
    assert_eq!(effects(&mut rig), ["SET a 1", "PERSIST a", last]);
}

#[test]
fn a_snapshot_comes_whole_under_one_cursor_although_checkpoints_replace_it() {
    let mut rig = rig_keeping(0, 1 << 30);
    assert_eq!(feed(&mut rig, "FROM SNAPSHOT"), ["G:0:0"]);
    let pairs = Vec::from_iter((0..2000).map(|number| format!("old:{number} {number}")));
    rig.ask(&format!("MSET {}", pairs.join(" ")));
    rig.ask("SAVE");
    let mut subscriber = Subscriber::new(&mut rig, "FROM SNAPSHOT VALUES");
    assert_eq!(subscriber.step(&rig), ["G:0:1"]);
    let mut messages = subscriber.step(&rig);
    assert!(messages.len() < 2000);
    subscriber.feed.heartbeat(&mut subscriber.session.reply);
    write(&mut rig, 0..300);
    messages.extend(subscriber.drain(&rig));

    let (base, log) = messages.split_at(2000);
    assert!(
        base.iter()
            .all(|message| message.starts_with("[change, G:0:1, 0, put, old:"))
    );
    let mut in_base = values(base);
    in_base.sort_unstable();
    assert_eq!(
        (in_base, values(log)),
        ((0..2000).collect(), (0..300).collect())
    );
}

#[test]
fn a_damaged_snapshot_is_skipped_and_a_damaged_log_never_is() {
    let mut rig = rig_keeping(1 << 30, 0);
    write(&mut rig, 0..60);
    rig.disk
        .edit(&rig.disk.paths(".snap")[0], |bytes| bytes[20] ^= 1);
    assert!(feed(&mut rig, "FROM SNAPSHOT")[1].starts_with("[resync"));
    assert_eq!(
        values(&feed(&mut rig, "FROM SNAPSHOT VALUES")),
        Vec::from_iter(0..60)
    );
    rig.disk
        .edit(&rig.disk.paths(".wal")[0], |bytes| bytes[1500] ^= 1);
    let messages = feed(&mut rig, "FROM 0:0 VALUES");
    assert!(messages.last().unwrap().contains("is damaged at offset"));
    assert_eq!(
        values(&messages),
        Vec::from_iter(0..messages.len() as u32 - 2)
    );
}

#[test]
fn notes_are_kept_in_memory_once_started() {
    converse(
        r#"
        SET early 1 => OK
        CHANGES 0 => []
        CHANGES START => 0
        SET a 1 => OK
        SET a 2 NX => nil
        RPUSH list x => 1
        SET b 1 => OK
        CHANGES START => 2
        CHANGES 0 => [[1, "SET a"], [2, "SET b"]]
        CHANGES 1 => [[2, "SET b"]]
        CHANGES 9 => []
        CHANGES -1 => -ERR value is out of range...
        CHANGES 1 2 => -ERR wrong number of arguments...
        CHANGES soon => -ERR unknown subcommand 'soon'. Try CHANGES HELP.
        "#,
    );
    let mut rig = Rig::new(config(Durability::Memory));
    rig.ask("CHANGES START");
    for number in 0..1500 {
        rig.ask(&format!("SET {number} x"));
    }
    let notes = rig.ask("CHANGES 0");
    assert!(
        notes.starts_with(r#"[[477, "SET 476"], "#) && notes.ends_with(r#"[1500, "SET 1499"]]"#)
    );
}

#[test]
fn a_snapshot_is_released_once_the_log_after_it_is_gone() {
    let mut rig = rig_keeping(0, 0);
    write(&mut rig, 0..50);
    let mut stalled = Subscriber::new(&mut rig, "FROM SNAPSHOT");
    assert_eq!(stalled.step(&rig), ["G:0:50"]);
    write(&mut rig, 50..300);
    stalled.feed.release_if_dropped();
    stalled.feed.heartbeat(&mut stalled.session.reply);
    assert_eq!(
        stalled.drain(&rig),
        ["[resync, the log after this position is no longer kept]"]
    );
}

#[test]
fn marks_end_each_batch_with_a_cursor() {
    let mut rig = always();
    let mut subscriber = Subscriber::new(&mut rig, "MARKS MATCH a");
    assert_eq!(subscriber.drain(&rig), ["G:0:0", "[cursor, G:0:0]"]);
    rig.ask("SET a 1");
    rig.ask("SET b 1");
    assert_eq!(
        subscriber.drain(&rig),
        ["[change, G:0:1, 0, put, a, nil]", "[cursor, G:0:2]"]
    );
}
