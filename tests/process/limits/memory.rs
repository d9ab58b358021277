//! These tests measure the real process's memory: what clients can make it take, and what it gives
//! back.

use std::io::Read;
use std::thread::scope;

use super::{await_info_number, info_number};
use crate::shards::expect;
use crate::*;

const MIB: usize = 1 << 20;

/// Returns a field of the server's `/proc/PID/status`, in MiB.
fn kernel_mib(server: &Server, field: &str) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line
        .unwrap()
        .trim_matches(|character: char| !character.is_ascii_digit());
    Ok(kib.parse::<usize>().unwrap() >> 10)
}

/// Has 60 clients send `request`, and each read a reply of at least 8 MiB once `trigger` has run.
fn serve_crowd(server: &Server, request: &str, trigger: impl FnOnce() -> Result<()>) -> Result<()> {
    scope(|scope| {
        let read = || {
            let mut stream = Client::socket(server.address())?;
            stream.write_all(format!("{request}\r\n").as_bytes())?;
            let mut reply = Read::take(stream, 8 * MIB as u64);
            assert_eq!(
                std::io::copy(&mut reply, &mut std::io::sink())?,
                8 * MIB as u64
            );
            Ok(())
        };
        let readers = Vec::from_iter((0..60).map(|_| scope.spawn(read)));
        trigger()?;
        readers
            .into_iter()
            .try_for_each(|reader| reader.join().unwrap())
    })
}

#[test]
fn a_crowd_of_readers_is_served_within_the_budget_on_any_shard() -> Result<()> {
    let server = start("--durability memory --shards 2 --maxmemory-clients 32mb")?;
    let mut client = server.connect()?;
    let value = "x".repeat(8 * MIB);
    for (shard, tag) in [(0, "{b}"), (1, "{a}")] {
        let mut owner = server.connect_to(shard)?;
        serve_crowd(&server, &format!("XREAD BLOCK 0 STREAMS {tag} $"), || {
            await_info_number(&mut owner, "blocked_clients", 60)?;
            client.call(&["XADD", tag, "*", "field", &value]).map(drop)
        })?;
        serve_crowd(&server, &format!("XRANGE {tag} - +"), || Ok(()))?;
        assert_eq!(info_number(&mut owner, "evicted_clients")?, 0);
    }
    let peak_mib = kernel_mib(&server, "VmHWM")?;
    assert!(peak_mib < 300, "{peak_mib} MiB");
    Ok(())
}

#[test]
fn consumers_of_changes_take_turns_with_a_record_that_is_larger_than_the_budget() -> Result<()> {
    let server = start("--durability everysec --maxmemory-clients 6mb")?;
    let mut client = server.connect()?;
    let write = "redis.call('SET','key',('x'):rep(8*2^20))";
    client.call(&["EVAL", write, "0"])?;
    serve_crowd(&server, "CHANGES SUBSCRIBE FROM 0:0:0 VALUES", || Ok(()))?;
    assert_eq!(info_number(&mut client, "evicted_clients")?, 0);
    let peak_mib = kernel_mib(&server, "VmHWM")?;
    assert!(peak_mib < 350, "{peak_mib} MiB");
    Ok(())
}

#[test]
fn the_default_budget_is_shown_is_not_saved_and_admits_the_largest_value() -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = file.path().display();
    let server = start(&format!("{QUIET_ADDRESS} --shards 16 --config {path}"))?;
    let mut client = server.connect()?;
    let in_force = |client: &mut Client| -> Result<usize> {
        let Reply::Array(pair) = ask(client, "CONFIG GET maxmemory-clients")? else {
            panic!("CONFIG GET gives an array");
        };
        Ok(pair[1].text().unwrap().parse().unwrap())
    };
    let default = in_force(&mut client)?;
    assert!((64 * MIB..=2048 * MIB).contains(&default), "{default}");
    expect(&mut client, "CONFIG REWRITE => OK");
    assert!(!std::fs::read_to_string(&file)?.contains("max_buffer_bytes"));
    expect(
        &mut client,
        "CONFIG SET maxmemory-clients 0 => OK\nCONFIG REWRITE => OK",
    );
    assert!(std::fs::read_to_string(&file)?.contains("max_buffer_bytes = 0"));
    assert_eq!(in_force(&mut client)?, 0);
    expect(&mut client, "CONFIG SET maxmemory-clients auto => OK");
    assert_eq!(in_force(&mut client)?, default);

    // This is the least that the default can be.
    expect(&mut client, "CONFIG SET maxmemory-clients 64mb => OK");
    let value = "x".repeat(16 * MIB);
    assert_eq!(client.call(&["SET", "{a}", &value])?, Reply::ok());
    assert!(client.call(&["GETSET", "{a}", &value])? == Reply::bulk(&value));
    Ok(())
}

#[test]
fn an_idle_server_gives_its_memory_back() -> Result<()> {
    let server = start("--durability everysec --shards 2")?;
    let mut client = server.connect()?;
    // Where the kernel has huge pages, only whole ones are given back.
    let at_rest_mib = kernel_mib(&server, "RssAnon")? + 90;
    let item = "x".repeat(2000);
    for key in ["{a}", "{b}"] {
        let push = [&["RPUSH", key][..], &[item.as_str(); 1000]].concat();
        for _ in 0..30 {
            client.call(&push)?;
        }
    }
    expect(&mut client, "SAVE => OK");
    // These clients stay connected, each with the buffers that one large reply has left.
    let mut idle = Vec::new();
    for _ in 0..400 {
        let mut client = server.connect()?;
        ask(&mut client, "LRANGE {b} 0 60")?;
        idle.push(client);
    }
    assert!(kernel_mib(&server, "RssAnon")? > at_rest_mib + 40);
    expect(&mut client, "FLUSHALL => OK");
    poll("the memory to be given back", || {
        Ok((kernel_mib(&server, "RssAnon")? < at_rest_mib).then_some(()))
    })
}
