//! This test compares the keyspace notifications for the random commands of the other files.

use std::collections::BTreeMap;

use super::*;

/// Runs `command`, and returns whether it left the data unchanged. Redis raises events for some
/// such writes, but Ruvio logs nothing for them.
fn changes_nothing(client: &mut BufReader<TcpStream>, command: &str) -> Result<bool> {
    let before = raw_reply(client, "RUVIO DIGEST")?;
    raw_reply(client, command)?;
    Ok(raw_reply(client, "RUVIO DIGEST")? == before)
}

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn events_are_those_of_redis() -> Result<()> {
    let servers = [start("")?, start_redis()?];
    let [mut ours, mut theirs] = [connect(&servers[0])?, connect(&servers[1])?];
    let mut subscribers = [connect(&servers[0])?, connect(&servers[1])?];
    for subscriber in &mut subscribers {
        raw_reply(
            subscriber,
            "HELLO 3 ; CONFIG SET notify-keyspace-events EAn ; PSUBSCRIBE __key*",
        )?;
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut differences = BTreeMap::new();
    let mut events = 0;
    for (templates, pools) in FAMILIES {
        let templates = Vec::from_iter(templates.split('|'));
        for _ in 0..3000 {
            let commands = fill_in(rng.choice(&templates).unwrap(), pools, &mut rng);
            let is_one_step = commands.contains("MULTI") || commands.contains("SUBSCRIBE");
            for command in commands.split(if is_one_step { '|' } else { ';' }) {
                let is_idle = !is_one_step && changes_nothing(&mut ours, command)?;
                if is_one_step {
                    raw_reply(&mut ours, command)?;
                }
                raw_reply(&mut theirs, command)?;
                let got = received(&mut subscribers[0])?;
                let expected = received(&mut subscribers[1])?;
                events += got.len();
                // A failed overflow can still lengthen the string, and Redis then sends no event.
                if got != expected
                    && !command.contains("OVERFLOW FAIL")
                    && !(is_idle && got.is_empty())
                {
                    let name = command.split_whitespace().next().unwrap().to_owned();
                    differences.insert(
                        name,
                        format!("{command}\n     got {got:?}\nexpected {expected:?}"),
                    );
                }
            }
        }
        raw_reply(&mut ours, "FLUSHALL")?;
        raw_reply(&mut theirs, "FLUSHALL")?;
    }
    assert!(
        differences.is_empty(),
        "{}",
        Vec::from_iter(differences.into_values()).join("\n")
    );
    assert!(events > 3000, "only {events} events");
    Ok(())
}

/// Returns each event that has arrived, with its key.
fn received(subscriber: &mut BufReader<TcpStream>) -> Result<Vec<String>> {
    let messages = raw_reply(subscriber, "PING")?;
    let event = |message: &str| {
        let lines = Vec::from_iter(message.split("\\r\\n"));
        format!("{} {}", lines[0], lines[2])
    };
    Ok(messages.split("__keyevent@").skip(1).map(event).collect())
}
