//! This test covers publish and subscribe over TCP.

use super::*;

#[test]
fn a_subscriber_that_stops_reading_is_disconnected_and_the_others_get_every_message() -> Result<()>
{
    let server = start("--durability always --pubsub-buffer-bytes 1mb")?;
    let [mut publisher, mut reader, mut stalled] =
        [server.connect()?, server.connect()?, server.connect()?];
    for client in [&mut reader, &mut stalled] {
        ask(client, "SUBSCRIBE news")?;
    }
    let mut receivers = Reply::Null;
    for number in 0..500 {
        let payload = format!("{number}{}", "x".repeat(100_000));
        publisher.send(&["INCR", "count"])?;
        publisher.call(&["PUBLISH", "news", &payload])?;
        receivers = publisher.receive()?;
        let message = ["message", "news", &payload].map(Reply::bulk);
        assert_eq!(reader.receive()?, Reply::Array(message.into()));
    }
    assert_eq!(receivers, Reply::Integer(1));
    poll("the stalled client to be closed", || {
        let info = ask(&mut publisher, "INFO clients")?;
        Ok(info
            .text()
            .unwrap()
            .contains("connected_clients:2\r")
            .then_some(()))
    })
}
