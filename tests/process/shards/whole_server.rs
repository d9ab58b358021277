//! These tests cover commands that reach all shards from any port.

use super::*;

#[test]
fn flushes_settings_scripts_and_functions_reach_every_shard() -> Result<()> {
    let (mut server, [mut first, mut second]) = two_shards("")?;
    let sha = show(first.call(&["SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])"])?);
    let load = r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('one', function() return 1 end)""##;
    expect(
        &mut first,
        &format!("{load} => lib\nCONFIG SET maxmemory-policy allkeys-lru => OK"),
    );
    expect(
        &mut second,
        &format!(
            "EVALSHA {sha} 1 {{a}} => 1
             EVALSHA {sha} 1 {{b}} => 1
             FCALL one 1 {{a}} => 1
             {load} => lib
             CONFIG GET maxmemory-policy => [maxmemory-policy allkeys-lru]
             SAVE => OK
             FLUSHALL => OK
             SCRIPT FLUSH => OK"
        ),
    );
    expect(
        &mut first,
        &format!("DBSIZE => 0\nEVALSHA {sha} 1 {{b}} => NOSCRIPT\nSET {{a}} 1 => OK"),
    );
    send(&mut first, "SHUTDOWN")?;
    assert_closed(&mut first);
    assert!(server.wait()?.success());
    server.restart()?;
    expect(&mut server.connect()?, "GET {a} => 1\nGET {b} => nil");
    Ok(())
}

#[test]
fn a_message_reaches_and_counts_the_subscribers_on_every_port() -> Result<()> {
    let (server, mut subscribers) = two_shards("--notify-keyspace-events KA")?;
    for subscriber in &mut subscribers {
        expect(subscriber, "SUBSCRIBE news => [subscribe news 1]");
    }
    let mut publisher = server.connect_to(1)?;
    for number in 0..100 {
        expect(&mut publisher, &format!("PUBLISH news {number} => 2"));
    }
    for subscriber in &mut subscribers {
        for number in 0..100 {
            assert_eq!(
                show(subscriber.receive()?),
                format!("[message news {number}]")
            );
        }
    }
    let [first, second] = &mut subscribers;
    let port = server.address_of(1).port();
    expect(
        first,
        &format!("SSUBSCRIBE {{a}} => MOVED 15495 127.0.0.1:{port}"),
    );
    expect(second, "SSUBSCRIBE {a} => [ssubscribe {a} 1]");
    expect(&mut server.connect()?, "SPUBLISH {a} x => 1");
    assert_eq!(show(second.receive()?), "[smessage {a} x]");

    expect(
        first,
        "SUBSCRIBE __keyspace@0__:{a} => [subscribe __keyspace@0__:{a} 2]",
    );
    expect(&mut publisher, "SET {a} 1 => OK");
    assert_eq!(show(first.receive()?), "[message __keyspace@0__:{a} set]");
    Ok(())
}

#[test]
fn a_script_on_one_shard_can_be_killed_from_another() -> Result<()> {
    let (_server, [mut killer, mut runner]) = two_shards("")?;
    send(&mut runner, "PING\r\nEVAL 'while true do end' 1 {a}")?;
    let runner = std::thread::spawn(move || runner.receive().and_then(|_| runner.receive()));
    poll("the script to be killed", || {
        Ok((ask(&mut killer, "SCRIPT KILL")? == Reply::ok()).then_some(()))
    })?;
    assert!(show(runner.join().unwrap()?).contains("killed"));
    Ok(())
}

#[test]
fn a_subscriber_that_does_not_read_holds_up_no_command_of_the_whole_server() -> Result<()> {
    let (_server, [mut stalled, mut other]) = two_shards("")?;
    let loads = "SCRIPT LOAD 'return 1'\r\n".repeat(3000);
    stalled.send_raw(format!("PING\r\nHELLO 3\r\nSUBSCRIBE news\r\n{loads}").as_bytes())?;
    stalled.receive()?;
    for _ in 0..20 {
        other.call(&["PUBLISH", "news", &"x".repeat(1 << 20)])?;
    }
    expect(&mut other, "FLUSHALL => OK");
    Ok(())
}

#[test]
fn a_pipeline_uses_its_own_functions_and_users_on_every_shard() -> Result<()> {
    let (mut server, [_, mut second]) = two_shards("")?;
    for round in 0..20 {
        let library = format!(
            "#!lua name=lib\nredis.register_function('get', function() return {round} end)"
        );
        let password = format!("password-{round}");
        second.send(&["FUNCTION", "LOAD", "REPLACE", &library])?;
        send(&mut second, "FCALL get 1 {a}\nFCALL get 1 {b}")?;
        send(
            &mut second,
            &format!("ACL SETUSER u on >{password} ~* +@all\nAUTH u {password}"),
        )?;
        let replies = (0..5).map(|_| second.receive().map(show));
        let replies = replies.collect::<Result<Vec<_>>>()?.join(" ");
        assert_eq!(replies, format!("lib {round} {round} OK OK"));
    }
    expect(&mut second, "WAITAOF 1 0 0 => [1 0]");
    server.restart()?;
    expect(
        &mut server.connect_to(1)?,
        "AUTH u password-19 => OK\nFCALL get 1 {a} => 19",
    );
    Ok(())
}
