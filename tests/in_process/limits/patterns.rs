//! These tests cover the limits on glob patterns, in every command that takes one.

use super::{Client, assert_starts};
use crate::config::Durability;
use crate::tests::rig::config;

const TOO_COMPLEX: &str = "between a pattern's first and last '*'";

fn subscribe(client: &mut Client, patterns: impl Iterator<Item = String>) -> Vec<u8> {
    client.call(["PSUBSCRIBE".to_string()].into_iter().chain(patterns))
}

#[test]
fn every_command_takes_a_pattern_at_the_limit_and_refuses_one_past_it() {
    for command in [
        "KEYS #",
        "SCAN 0 MATCH #",
        "HSCAN hash 0 MATCH #",
        "SSCAN set 0 MATCH #",
        "ZSCAN zset 0 MATCH #",
        "PSUBSCRIBE #",
        "PUBSUB CHANNELS #",
        "PUBSUB SHARDCHANNELS #",
        "CONFIG GET #",
        "COMMAND LIST FILTERBY PATTERN #",
        "FUNCTION LIST LIBRARYNAME #",
        "ACL SETUSER u ~#",
        "ACL SETUSER u &#",
        "CHANGES SUBSCRIBE MATCH #",
    ] {
        let mut client = Client::with_config(config(Durability::Everysec));
        for write in ["HSET hash f v", "SADD set m", "ZADD zset 1 m"] {
            client.run(write);
        }
        let with = |len| command.replace('#', &format!("*{}*", "?".repeat(len)));
        assert!(client.run(&with(1025)).contains(TOO_COMPLEX), "{command}");
        assert!(
            !client.call(with(1024).split(' ')).starts_with(b"-"),
            "{command}"
        );
    }
}

#[test]
fn patterns_that_differ_at_either_end_are_not_limited() {
    let mut client = Client::new();
    let patterns = (0..3000).flat_map(|id| [format!("user:{id}:*"), format!("*:{id}")]);
    assert_starts(subscribe(&mut client, patterns), "*3");
    assert_eq!(client.rig.ask("PUBLISH user:7:8 m"), "2");
    assert_eq!(client.rig.ask("PUBSUB NUMPAT"), "6000");
}

#[test]
fn a_connection_has_1024_patterns_that_repeat_both_ends_of_another() {
    let mut client = Client::new();
    let patterns = |ids: std::ops::Range<u32>| ids.map(|id| format!("a*:{id}:*z"));
    let refusal = "-ERR at most 1024 patterns of a connection can have the same literal start";
    assert_starts(subscribe(&mut client, patterns(0..1026)), refusal);
    assert_eq!(client.rig.ask("PUBSUB NUMPAT"), "0");
    for _ in 0..2 {
        assert_starts(subscribe(&mut client, patterns(0..1025)), "*3");
    }
    assert_starts(subscribe(&mut client, patterns(2000..2001)), refusal);
    client.run("PUNSUBSCRIBE a*:0:*z");
    assert_starts(subscribe(&mut client, patterns(2000..2001)), "*3");
    assert_eq!(client.rig.ask("PUBLISH a:0:2000:1024:z m"), "2");
}

#[test]
fn a_pattern_stays_until_its_last_subscriber_goes() {
    let mut client = Client::new();
    client.run("PSUBSCRIBE news.*");
    client.rig.ask("PSUBSCRIBE news.*");
    assert_eq!(client.rig.ask("PUBLISH news.a m"), "1");
    client.call(["PUNSUBSCRIBE"]);
    assert_eq!(client.rig.ask("PUBLISH news.a m"), "0");
}

#[test]
fn a_long_channel_is_refused_where_the_patterns_would_take_long_on_it() {
    let mut client = Client::new();
    subscribe(&mut client, (0..64).map(|id| format!("*:{id}:*")));
    client.session = client.rig.connect();
    let mut publish = |len| client.ask(["PUBLISH", &"x".repeat(len), "m"]);
    assert_eq!(publish(1 << 20), "0");
    assert_starts(
        publish((1 << 20) + 1),
        "-ERR the channel is too long to match",
    );
}
