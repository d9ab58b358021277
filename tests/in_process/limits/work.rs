//! These tests cover commands whose work could grow far beyond their request, their reply and their
//! data.

use super::{Client, assert_starts, wants_large};

const REPEATS: &str = "-ERR the command would read the same values over again";
const LOOKUPS: &str = "-ERR the patterns of SORT are too many or too long";

fn push_copies(client: &mut Client, element: &str, count: usize) {
    let reply = client.run(&format!(
        "RPUSH list{}",
        format!(" {element}").repeat(count)
    ));
    assert_starts(reply, &count.to_string());
}

#[test]
fn naming_one_key_many_times_is_bounded() {
    let mut client = Client::new();
    let big = "x".repeat(1 << 20);
    client.ask(["SADD", "set", &big]);
    client.ask(["ZADD", "zset", "1", &big]);
    client.ask(["SET", "string", &big]);
    client.run("XGROUP CREATE stream g 0 MKSTREAM");
    client.ask(["XADD", "stream", "1", "f", &big]);
    let read = format!(
        "XREADGROUP GROUP g c STREAMS{}{}",
        " stream".repeat(260),
        " >".repeat(260)
    );
    assert_starts(client.run(&read), REPEATS);
    let elements = (0..5000).map(|number| format!(" {number}"));
    client.run(&format!("PFADD sketch{}", String::from_iter(elements)));
    for (command, key, too_many) in [
        ("SUNION", "set", 260),
        ("SINTER", "set", 260),
        ("SDIFF", "set", 260),
        ("SUNIONSTORE out", "set", 260),
        ("SINTERCARD #", "set", 260),
        ("ZUNION #", "zset", 260),
        ("ZINTERSTORE out #", "zset", 260),
        ("ZDIFF #", "zset", 260),
        ("ZINTERCARD #", "set", 260),
        ("BITOP XOR out", "string", 260),
        ("PFCOUNT", "sketch", 22_000),
        ("PFMERGE sketch", "sketch", 22_000),
    ] {
        let mut repeat = |count: usize| {
            let start = command.replace('#', &count.to_string());
            client.call((start + &format!(" {key}").repeat(count)).split(' '))
        };
        assert!(!repeat(3).starts_with(b"-"), "{command}");
        assert_starts(repeat(too_many), REPEATS);
    }
}

#[test]
fn the_repeats_of_a_key_can_come_to_256_mib() {
    let mut client = Client::new();
    client.ask(["SADD", "set", &"x".repeat(1 << 20)]);
    let bytes: usize = client.run("MEMORY USAGE set").parse().unwrap();
    // The missing key spares the work of the intersection.
    let mut repeat = |count| client.run(&format!("SINTER none{}", " set".repeat(count)));
    let count = 2 + (256 << 20) / bytes;
    assert_eq!(repeat(count), "[]");
    assert_starts(repeat(count + 1), REPEATS);
}

/// Looking the long member up for each operand would hash 300 GiB.
#[test]
fn a_difference_does_not_look_a_long_member_up_in_each_small_set() {
    let mut client = Client::new();
    let long = "x".repeat(16 << 20);
    let short = "y".repeat(70);
    for (key, member) in [("a", &long), ("b", &short)] {
        client.ask(["SADD", key, member]);
    }
    for command in ["SDIFFSTORE out a", "ZDIFFSTORE out 20001 a"] {
        assert_eq!(
            client.run(&format!("{command}{}", " b".repeat(20_000))),
            "1"
        );
    }
}

#[test]
fn bitfield_does_not_log_a_long_key_for_each_field() {
    let mut client = Client::new();
    let key = "k".repeat(1 << 20);
    client.ask(["SET", &key, "abcd"]);
    let fields = String::from_iter((0..2000).map(|index| format!(" SET u8 #{} 48", 2 * index)));
    assert_starts(
        client.run(&format!("BITFIELD {key}{fields}")),
        "[97, 99, 0, ",
    );
    assert_eq!(client.ask(["GETRANGE", &key, "0", "6"]), r#""0b0d0\x000""#);
    assert_eq!(client.ask(["STRLEN", &key]), "3999");
}

#[test]
fn a_long_weight_of_sort_counts_each_time_it_is_read() {
    let mut client = Client::new();
    client.ask(["SET", "weight:a", &"0".repeat(1 << 20)]);
    push_copies(&mut client, "a", 258);
    let sort = "SORT list BY weight:* ALPHA LIMIT 0 1";
    assert_eq!(client.run(sort), "[\"a\"]");
    client.run("RPUSH list a");
    assert_starts(client.run(sort), REPEATS);
}

#[test]
fn the_patterns_of_sort_times_its_elements_are_bounded() {
    let mut client = Client::new();
    push_copies(&mut client, "1", 1024);
    // Each element has 1 MiB and 16 lookups of 65 bytes. Its one lookup takes 65 besides the prefix.
    let prefix_len = (1 << 20) + 15 * 65;
    for option in ["BY", "GET"] {
        let pattern = |len| "p".repeat(len) + "*";
        let past = client.ask(["SORT", "list", option, &pattern(prefix_len + 1)]);
        assert_starts(past, LOOKUPS);
        if wants_large() {
            assert_starts(
                client.ask(["SORT", "list", option, &pattern(prefix_len)]),
                "[",
            );
        }
    }
    assert_starts(
        client.run(&format!("SORT list{}", " GET *".repeat(20))),
        "[nil",
    );
    assert_starts(
        client.run(&format!("SORT list{}", " GET *".repeat(20_000))),
        LOOKUPS,
    );
}

#[test]
fn a_document_that_is_named_again_allows_no_more_work() {
    let mut client = Client::new();
    let document = format!("[{}0]", "0,".repeat(999));
    client.ask(["JSON.SET", "j", "$", &document]);
    assert_starts(client.run("JSON.MGET j j j $[*].a"), "[\"[]\", \"[]\"");
    let reply = client.run(&format!("JSON.MGET{} $[*].a", " j".repeat(5000)));
    assert_eq!(reply, "-ERR the path takes too much work to evaluate");
}

#[test]
fn lcs_takes_2_to_the_27_pairs_of_positions() {
    let mut client = Client::new();
    client.ask([
        "MSET",
        "a",
        &"ab".repeat(4096)[1..],
        "b",
        &"a".repeat(16_383),
    ]);
    assert_eq!(client.run("LCS a b LEN"), "4095");
    client.run("APPEND b a");
    assert_starts(client.run("LCS a b LEN"), "-ERR Insufficient memory");
}

#[test]
fn a_negative_count_goes_to_16_777_216() {
    let mut client = Client::new();
    for (add, pick) in [
        ("SADD s m", "SRANDMEMBER s"),
        ("HSET h m v", "HRANDFIELD h"),
        ("ZADD z 1 m", "ZRANDMEMBER z"),
    ] {
        client.run(add);
        assert_eq!(
            client.run(&format!("{pick} -16777217")),
            "-ERR value is out of range, must be at least -16777216"
        );
        if wants_large() {
            let reply = client.call(format!("{pick} -16777216").split(' '));
            assert_eq!(reply.len(), "*16777216\r\n".len() + (7 << 24));
        }
    }
}
