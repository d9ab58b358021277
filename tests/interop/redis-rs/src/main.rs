//! This program runs a shop's stock and orders through redis-rs, under RESP2 and RESP3. Its
//! argument is the server's URL.

use std::collections::HashMap;
use std::thread;

use redis::streams::{StreamReadOptions, StreamReadReply};
use redis::{Client, Commands, RedisResult, Script};

fn main() -> RedisResult<()> {
    let url = std::env::args().nth(1).expect("the server's URL");
    for options in ["0", "1?protocol=resp3"] {
        let client = Client::open(format!("{url}/{options}"))?;
        rival_transactions_lose_no_sale(&client)?;
        a_script_is_loaded_on_first_use(&client)?;
        a_group_gets_and_acknowledges_an_order(&client)?;
        a_subscriber_hears_a_message(&client)?;
    }
    Ok(())
}

fn rival_transactions_lose_no_sale(client: &Client) -> RedisResult<()> {
    let sell = || {
        redis::transaction(&mut client.get_connection()?, &["stock"], |link, pipe| {
            let left: i64 = link.hget("stock", "tea")?;
            pipe.hset("stock", "tea", left - 1).ignore();
            pipe.zincr("sales", "tea", 0.5).ignore();
            pipe.query::<Option<()>>(link)
        })
    };
    let mut link = client.get_connection()?;
    let () = link.hset("stock", "tea", 100)?;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).try_for_each(|_| sell()).unwrap());
        }
    });
    let stock: HashMap<String, i64> = link.hgetall("stock")?;
    assert_eq!(stock, HashMap::from([("tea".into(), 60)]));
    let sales: Vec<(String, f64)> = link.zrange_withscores("sales", 0, -1)?;
    assert_eq!(sales, [("tea".into(), 20.0)]);
    Ok(())
}

fn a_script_is_loaded_on_first_use(client: &Client) -> RedisResult<()> {
    let mut link = client.get_connection()?;
    let script = Script::new("return {redis.call('INCRBY', KEYS[1], ARGV[1]), KEYS[1]}");
    for expected in [5, 10] {
        let reply: (i64, String) = script.key("visits").arg(5).invoke(&mut link)?;
        assert_eq!(reply, (expected, "visits".into()));
    }
    Ok(())
}

fn a_group_gets_and_acknowledges_an_order(client: &Client) -> RedisResult<()> {
    let mut link = client.get_connection()?;
    let () = link.xgroup_create_mkstream("orders", "billing", "$")?;
    let id: String = link.xadd("orders", "*", &[("item", "tea")])?;
    let options = StreamReadOptions::default().group("billing", "one");
    let reply: StreamReadReply = link.xread_options(&["orders"], &[">"], &options)?;
    let entry = &reply.keys[0].ids[0];
    assert_eq!(entry.id, id);
    assert_eq!(entry.get("item"), Some(String::from("tea")));
    assert_eq!(link.xack("orders", "billing", &[&id]), Ok(1));
    Ok(())
}

fn a_subscriber_hears_a_message(client: &Client) -> RedisResult<()> {
    let mut link = client.get_connection()?;
    let mut subscriber = link.as_pubsub();
    subscriber.psubscribe("user:*")?;
    assert_eq!(client.get_connection()?.publish("user:7", "hello"), Ok(1));
    let message = subscriber.get_message()?;
    assert_eq!(message.get_channel_name(), "user:7");
    assert_eq!(message.get_payload_bytes(), b"hello");
    Ok(())
}
