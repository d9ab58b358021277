//! Any port serves any key, by forwarding requests to the shard that owns the key.

use super::*;

#[test]
fn a_pipeline_over_all_shards_is_answered_in_order() -> Result<()> {
    let server = start("--shards 3 --durability always")?;
    let mut client = server.connect_to(1)?;
    let large = "x".repeat(40_000);
    for number in 0..3000 {
        send(&mut client, &format!("INCRBY key:{} {number}", number % 50))?;
        match number % 100 {
            0 => send(&mut client, &format!("ECHO {number}"))?,
            1 => send(
                &mut client,
                &format!("SET large:{number} {large}\r\nGET large:{number}"),
            )?,
            2 => send(&mut client, "NONSENSE")?,
            _ => {}
        }
    }
    let mut sums = [0; 50];
    for number in 0..3000 {
        sums[number as usize % 50] += number;
        assert_eq!(
            client.receive()?,
            Reply::Integer(sums[number as usize % 50])
        );
        match number % 100 {
            0 => assert_eq!(show(client.receive()?), number.to_string()),
            1 => assert!(
                [client.receive()?, client.receive()?] == [Reply::ok(), Reply::bulk(&large)]
            ),
            2 => assert_error(client.receive()?, "ERR unknown command"),
            _ => {}
        }
    }
    let mut keys = 0;
    for shard in 0..3 {
        let count: u32 = show(ask(&mut server.connect_to(shard)?, "DBSIZE")?)
            .parse()
            .unwrap();
        assert!(count > 0);
        keys += count;
    }
    assert_eq!(keys, 80);
    Ok(())
}

#[test]
fn transactions_watches_and_scripts_run_at_the_owner() -> Result<()> {
    let (_server, [mut client, mut owner]) = two_shards("--requirepass secret")?;
    expect(&mut client, "GET {a} => NOAUTH\nAUTH secret => OK");
    expect(&mut owner, "AUTH secret => OK");
    expect(
        &mut client,
        "WATCH {a} => OK
         MULTI => OK
         INCR {a} => QUEUED
         RPUSH {a}list x => QUEUED
         EXEC => [1 1]
         EVAL \"return redis.call('INCR', KEYS[1])\" 1 {a} => 2
         EVAL \"return redis.call('DBSIZE')\" 0 => 0
         WATCH {a} => OK",
    );
    expect(&mut owner, "INCR {a} => 3\nDBSIZE => 2");
    expect(
        &mut client,
        "MULTI => OK
         INCR {a} => QUEUED
         EXEC => nil
         WATCH {a} => OK
         UNWATCH => OK
         INCR {a} => 4
         MULTI => OK
         INCR {a} => QUEUED
         EXEC => [5]
         WATCH {b} => OK
         MULTI => OK
         INCR {a} => QUEUED
         EXEC => CROSSSLOT
         WAITAOF 1 0 0 => [1 0]",
    );
    Ok(())
}

#[test]
fn a_client_blocks_at_the_owner_until_it_is_served_unblocked_or_gone() -> Result<()> {
    let (server, [mut client, mut owner]) = two_shards("")?;
    block(&mut client, "BRPOP {a} 0", &mut owner)?;
    expect(&mut owner, "LPUSH {a} x => 1");
    assert_eq!(show(client.receive()?), "[{a} x]");
    expect(
        &mut client,
        "BRPOP {a} 0.01 => nil\nBRPOP {a} {b} 0 => CROSSSLOT",
    );

    let id = show(ask(&mut client, "CLIENT ID")?);
    block(&mut client, "BRPOP {a} 0", &mut owner)?;
    expect(&mut server.connect()?, &format!("CLIENT UNBLOCK {id} => 1"));
    assert_eq!(client.receive()?, Reply::Null);

    block(&mut client, "BRPOP {a} 0", &mut owner)?;
    drop(client);
    await_blocked(&mut owner, 0)?;
    expect(&mut owner, "LPUSH {a} x => 1\nLLEN {a} => 1");
    Ok(())
}

#[test]
fn muted_replies_stay_muted() -> Result<()> {
    let (_server, [mut client, _]) = two_shards("")?;
    let commands =
        "CLIENT REPLY SKIP\nINCR {a}\nCLIENT REPLY OFF\nINCR {a}\nINCR {b}\nSCRIPT FLUSH";
    send(&mut client, commands)?;
    expect(&mut client, "CLIENT REPLY ON => OK\nINCR {a} => 3");
    Ok(())
}
