//! These helpers write random data of every type, and read it back for comparison between servers.

use std::collections::BTreeMap;
use std::io::Result;

use super::client::{Client, Reply};

const FAR_FUTURE_MS: &str = "4102444800000";

/// In these templates, `k` is a key, `e` an element, `n` a small number and `t` a distant expiry
/// time.
const COMMANDS: &str = "SET k e|SET k e PXAT t|SET k e KEEPTTL|APPEND k e|SETRANGE k 3 e|INCR k|DEL k\
    |PEXPIREAT k t|PEXPIREAT k t|PERSIST k|RENAME k k|COPY k k REPLACE|MOVE k n|SELECT n|GETEX k PERSIST\
    |RPUSH k e e e|LPUSH k e e|LPOP k|RPOP k 2|LSET k n e|LINSERT k BEFORE e e|LINSERT k AFTER e e\
    |LREM k -1 e|LREM k 0 e|LTRIM k 1 -2|HSET k e e e e|HDEL k e|HPEXPIREAT k t FIELDS 2 e e\
    |HPERSIST k FIELDS 1 e|HINCRBY k e n|SADD k e e e|SREM k e|SPOP k|SUNIONSTORE k k k\
    |ZADD k 1.5e300 e -inf e n e|ZINCRBY k 0.1 e|ZREM k e|ZPOPMIN k|XADD k * e e e e|XADD k MAXLEN n * e e\
    |XADD k n-1 e e|XDEL k n-1|XTRIM k MAXLEN n|SWAPDB n n";

pub fn write_at_random(client: &mut Client, rng: &mut fastrand::Rng, count: usize) -> Result<()> {
    let templates = Vec::from_iter(COMMANDS.split('|'));
    for _ in 0..count {
        let words = rng
            .choice(&templates)
            .unwrap()
            .split(' ')
            .map(|word| match word {
                "k" => [&b"key\xff\r\n"[..], &[rng.u8(..40)]].concat(),
                "e" => [&b""[..], b"1", b"a b", b"\x00\xfe"][rng.usize(..4)].into(),
                "n" | "n-1" => word.replace('n', &rng.u8(..3).to_string()).into(),
                "t" => FAR_FUTURE_MS
                    .replace("000", &rng.u32(100..999).to_string())
                    .into(),
                word => word.into(),
            });
        client.call(&Vec::from_iter(words))?;
    }
    Ok(())
}

/// A key is identified by its database and its name.
pub type Key = (u8, Vec<u8>);

/// Returns every key, with its type, its value and all its expiry times.
pub fn contents(client: &mut Client) -> Result<BTreeMap<Key, Vec<String>>> {
    let mut all = BTreeMap::new();
    let items = |reply| match reply {
        Reply::Array(items) => items,
        other => vec![other],
    };
    for db in 0..3 {
        client.call(&["SELECT", &db.to_string()])?;
        for key in items(client.call(&["KEYS", "*"])?) {
            let Reply::Bulk(key) = key else {
                panic!("{key:?}")
            };
            let mut on_key = |command: &str, last: Option<&[u8]>| {
                let mut words = Vec::from_iter(command.split(' ').map(str::as_bytes).chain(last));
                words.insert(1, &key);
                client.call(&words).map(items)
            };
            let mut facts = [on_key("TYPE", None)?, on_key("PEXPIRETIME", None)?].concat();
            let mut unordered = Vec::new();
            match facts[0].text().unwrap() {
                "string" => facts.extend(on_key("GET", None)?),
                "list" => facts.extend(on_key("LRANGE 0 -1", None)?),
                "stream" => facts.extend(on_key("XRANGE - +", None)?),
                "set" => unordered.extend(
                    on_key("SMEMBERS", None)?
                        .into_iter()
                        .map(|member| vec![member]),
                ),
                "zset" => {
                    for pair in on_key("ZRANGE 0 -1 WITHSCORES", None)?.chunks(2) {
                        let score: f64 = pair[1].text().unwrap().parse().unwrap();
                        facts.extend([pair[0].clone(), Reply::bulk(score.to_string())]);
                    }
                }
                _ => {
                    for pair in on_key("HGETALL", None)?.chunks(2) {
                        let Reply::Bulk(field) = &pair[0] else {
                            panic!("{pair:?}")
                        };
                        unordered
                            .push([pair, &on_key("HPEXPIRETIME FIELDS 1", Some(field))?].concat());
                    }
                }
            }
            let mut lines = Vec::from_iter(unordered.iter().map(|fact| format!("{fact:?}")));
            lines.sort();
            lines.push(format!("{facts:?}"));
            all.insert((db, key), lines);
        }
    }
    Ok(all)
}
