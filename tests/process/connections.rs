//! These tests cover idle connections, and signals that arrive during start-up.

use std::fs;
use std::process::Command;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::shards::{block, expect, send, show};
use crate::support::server::Background;

/// Returns the seconds until the next keepalive probe, for each open connection whose local or
/// remote end is on the server's port. The kernel shows that timer only while all sent data is
/// acknowledged.
fn keepalive_timers(server: &Server, is_local: bool) -> Result<Vec<u64>> {
    let port = format!(":{:04X}", server.address().port());
    let table = fs::read_to_string("/proc/net/tcp")?;
    let timers = table.lines().filter_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let is_meant = fields[if is_local { 1 } else { 2 }].ends_with(&port) && fields[3] == "01";
        let centiseconds = fields[5].strip_prefix("02:").filter(|_| is_meant)?;
        Some(u64::from_str_radix(centiseconds, 16).unwrap() / 100)
    });
    Ok(timers.collect())
}

fn await_keepalive(server: &Server, is_local: bool, seconds: u64) -> Result<()> {
    poll("a keepalive timer", || {
        let timers = keepalive_timers(server, is_local)?;
        Ok(timers
            .into_iter()
            .find(|timer| (seconds - 120..=seconds).contains(timer))
            .map(drop))
    })
}

#[test]
fn keepalive_follows_the_setting_for_clients_and_for_the_link_to_a_primary() -> Result<()> {
    let server = start("--durability everysec")?;
    let mut first = server.connect()?;
    await_keepalive(&server, true, 300)?;
    expect(&mut first, "CONFIG SET tcp-keepalive 32767 => OK");
    let _second = server.connect()?;
    await_keepalive(&server, true, 32767)?;

    let _replica = start(&format!(
        "--durability everysec --tcp-keepalive 1000 --replication-role replica --replication-primary {}",
        server.address()
    ))?;
    await_keepalive(&server, false, 1000)
}

#[test]
fn the_timeout_closes_idle_clients_but_none_that_waits_for_the_server() -> Result<()> {
    let server = start("--durability everysec --shards 2")?;
    let [
        mut blocked,
        mut forwarded,
        mut subscriber,
        mut monitor,
        mut feed,
        mut stalled_reader,
        mut admin,
    ] = [(); 7].map(|()| server.connect().unwrap());
    block(&mut blocked, "BLPOP {b} 0", &mut admin)?;
    block(&mut forwarded, "BLPOP {a} 0", &mut server.connect_to(1)?)?;
    ask(&mut subscriber, "SUBSCRIBE news")?;
    ask(&mut feed, "CHANGES SUBSCRIBE")?;
    // One client asks for more than the sockets can hold, and reads none of it.
    ask(&mut admin, "SETRANGE {b}:large 1000000 x")?;
    send(
        &mut stalled_reader,
        &("CLIENT SETNAME deaf".to_owned() + &"\r\nGET {b}:large".repeat(40)),
    )?;
    stalled_reader.receive()?;
    ask(&mut monitor, "MONITOR")?;

    expect(&mut admin, "CONFIG SET timeout 1 => OK");
    assert_closed(&mut admin);
    poll("the client that does not read to be closed", || {
        let list = ask(&mut server.connect()?, "CLIENT LIST").map(show);
        Ok(list.ok().filter(|list| !list.contains("name=deaf")))
    })?;
    let mut writer = poll("the timeout to be off", || {
        let mut client = server.connect()?;
        Ok(ask(&mut client, "CONFIG SET timeout 0")
            .ok()
            .map(|_| client))
    })?;
    expect(
        &mut writer,
        "RPUSH {a} x => 1\nRPUSH {b} last => 1\nPUBLISH news last => 1",
    );
    assert_eq!(show(forwarded.receive()?), "[{a} x]");
    assert_eq!(show(blocked.receive()?), "[{b} last]");
    assert_eq!(show(subscriber.receive()?), "[message news last]");
    while !show(monitor.receive()?).contains("last") {}
    while !show(feed.receive()?).contains(" {b} ") {}
    Ok(())
}

#[test]
fn signals_are_handled_while_the_program_is_still_starting() -> Result<()> {
    for args in [
        "--config slow",
        "--aclfile slow",
        "coordinator --config slow",
    ] {
        for signal in [Signal::TERM, Signal::INT] {
            let dir = tempfile::tempdir()?;
            let pipe = dir.path().join("slow");
            mkfifoat(CWD, &pipe, Mode::RWXU)?;
            let mut command = Command::new(RUVIO);
            command.args(args.split(' ')).current_dir(&dir).env_clear();
            command.stderr(std::process::Stdio::null());
            let mut program = Background::start(&mut command)?;
            // This returns once the program has opened the pipe, from which it then waits to read.
            let _writer = fs::File::options().write(true).open(pipe)?;
            for signal in [Signal::HUP, signal] {
                kill_process(Pid::from_child(&program.0), signal)?;
            }
            // The signal's default action, which PID 1 lacks, would leave no exit code.
            assert_eq!(program.wait()?.code(), Some(0), "{args}");
        }
    }
    Ok(())
}
