//! These tests cover how the process starts, stops and recovers from a kill.

use std::sync::atomic::{AtomicI64, Ordering};

use super::*;

#[test]
fn a_kill_under_load_loses_no_acknowledged_write() -> Result<()> {
    for profile in ["always", "everysec", "snapshot"] {
        let mut server = start(&format!(
            "--durability {profile} --wal-segment-bytes 8kb --cdc-retain-bytes 0"
        ))?;
        let acknowledged = AtomicI64::new(0);
        for _round in 0..3 {
            let goal = acknowledged.load(Ordering::Relaxed) + 1500;
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    let mut client = server.connect()?;
                    let acknowledged = &acknowledged;
                    scope.spawn(move || {
                        while let Ok(Reply::Integer(len)) = ask(&mut client, "RPUSH list item") {
                            acknowledged.fetch_max(len, Ordering::Relaxed);
                        }
                    });
                }
                let reached = poll("writes", || {
                    Ok((acknowledged.load(Ordering::Relaxed) >= goal).then_some(()))
                });
                server.kill().and(reached)
            })?;
            server.restart()?;
            let Reply::Integer(len) = ask(&mut server.connect()?, "LLEN list")? else {
                panic!()
            };
            let acknowledged_len = acknowledged.swap(len, Ordering::Relaxed);
            assert!(
                (acknowledged_len..=acknowledged_len + 4).contains(&len),
                "{profile}: {len} items, {acknowledged_len} acknowledged"
            );
        }
    }
    Ok(())
}

#[test]
fn sigterm_and_shutdown_sync_the_log_and_exit_with_zero() -> Result<()> {
    let mut server = start("--durability snapshot")?;
    let mut idle = server.connect()?;
    assert_eq!(ask(&mut idle, "SET a 1")?, Reply::ok());
    assert!(server.terminate()?.success());
    assert_closed(&mut idle);

    for (command, replayed) in [("SHUTDOWN", 2), ("SHUTDOWN SAVE NOW", 0)] {
        server.restart()?;
        let mut client = server.connect()?;
        ask(&mut client, "INCR a")?;
        client.send(&command.split(' ').collect::<Vec<_>>())?;
        assert_closed(&mut client);
        assert!(server.wait()?.success());
        server.restart()?;
        assert!(
            server.log()?.contains(&format!("replaying {replayed}")),
            "{}",
            server.log()?
        );
    }
    assert_eq!(ask(&mut server.connect()?, "GET a")?, Reply::bulk("3"));
    Ok(())
}

#[test]
fn a_stop_does_not_wait_for_a_command_that_may_wait_for_ever() -> Result<()> {
    let mut server = start("--durability everysec")?;
    let mut client = server.connect()?;
    // A stop that waited would see the timeout pass, and send its reply.
    client.send_raw(b"SET a 1\r\nWAITAOF 1 1 25000\r\n")?;
    assert_eq!(client.receive()?, Reply::ok());
    assert!(server.terminate()?.success());
    assert_closed(&mut client);
    Ok(())
}

#[test]
fn commands_after_a_wait_for_the_disk_run_although_the_client_has_stopped_sending() -> Result<()> {
    let server = start("--durability snapshot")?;
    let mut stream = std::net::TcpStream::connect(server.address())?;
    stream.write_all(b"SET a 1\r\nWAITAOF 1 0 0\r\nINCR a\r\n")?;
    stream.shutdown(std::net::Shutdown::Write)?;
    let replies = std::io::read_to_string(stream)?;
    assert_eq!(replies, "+OK\r\n*2\r\n:1\r\n:0\r\n:2\r\n");
    Ok(())
}

#[test]
fn clients_cannot_take_the_file_descriptors_that_the_log_needs() -> Result<()> {
    let flags = "--address 127.0.0.1:0 --durability always --wal-segment-bytes 4kb";
    let script = format!("ulimit -n 48 && exec \"$0\" {flags}");
    let server = Server::start("sh", ["-c", &script, RUVIO])?;
    let mut clients: Vec<_> = (0..60).map(|_| server.connect()).collect::<Result<_>>()?;
    assert_error(clients[16].receive()?, "ERR max number of clients");
    for _ in 0..20 {
        assert_eq!(
            ask(&mut clients[15], &format!("SET a {:03000}", 0))?,
            Reply::ok()
        );
    }
    Ok(())
}

#[test]
fn a_directory_or_port_in_use_stops_start_up() -> Result<()> {
    let first = start("--durability always")?;
    let dir = first.dir().join("data").display().to_string();
    let flags = [
        "--address",
        "127.0.0.1:0",
        "--durability",
        "always",
        "--data-dir",
        &dir,
    ];
    let error = Server::start(RUVIO, flags).err().unwrap().to_string();
    assert!(error.contains("is in use by another process"), "{error}");

    let error = Server::start(RUVIO, ["--address", &first.address().to_string()])
        .err()
        .unwrap();
    assert!(error.to_string().contains("cannot listen on"), "{error}");
    assert_eq!(ask(&mut first.connect()?, "SET a 1")?, Reply::ok());
    Ok(())
}

#[test]
fn a_public_address_without_a_password_stops_start_up() {
    let error = Server::start(RUVIO, ["--address", "0.0.0.0:0"])
        .err()
        .unwrap();
    assert!(error.to_string().contains("needs a password"), "{error}");
}

#[test]
fn a_torn_tail_is_reported_and_damage_stops_start_up() -> Result<()> {
    let mut server = start("--durability always --wal-segment-bytes 64kb")?;
    assert_eq!(
        ask(&mut server.connect()?, "SET key precious")?,
        Reply::ok()
    );
    let edit_log = |server: &mut Server, edit: fn(&mut Vec<u8>, usize)| -> Result<()> {
        assert!(server.terminate()?.success());
        for file in std::fs::read_dir(server.dir().join("data/shard-0"))? {
            let path = file?.path();
            let mut bytes = std::fs::read(&path)?;
            if let Some(offset) = memchr::memmem::find(&bytes, b"precious") {
                edit(&mut bytes, offset);
                std::fs::write(path, bytes)?;
            }
        }
        Ok(())
    };

    edit_log(&mut server, |bytes, _| bytes.extend(b"junk"))?;
    server.restart()?;
    assert!(server.log()?.contains(".torn"), "{}", server.log()?);
    assert_eq!(
        ask(&mut server.connect()?, "GET key")?,
        Reply::bulk("precious")
    );

    edit_log(&mut server, |bytes, offset| bytes[offset] ^= 1)?;
    let error = server.restart().unwrap_err().to_string();
    assert!(
        error.contains(".wal is damaged at offset 640") && error.contains("backup"),
        "{error}"
    );
    Ok(())
}

#[test]
fn expired_keys_are_reclaimed_without_traffic_to_them() -> Result<()> {
    let server = start("")?;
    let mut client = server.connect()?;
    assert_eq!(ask(&mut client, "SET a 1 PX 1")?, Reply::ok());
    poll("the sweep", || {
        Ok((ask(&mut client, "DBSIZE")? == Reply::Integer(0)).then_some(()))
    })?;
    assert!(
        ask(&mut client, "INFO keyspace")?
            .text()
            .unwrap()
            .contains("expired_keys_active:1")
    );
    assert!(!server.dir().join("data").exists(), "memory stores nothing");
    Ok(())
}
