//! These tests cover what operators and their tools see: metrics, probes and log messages.

use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use super::*;
use crate::shards::{expect, send, show};
use crate::support::server::Background;

const WITH_METRICS: &str = "--durability always --metrics-address 127.0.0.1:0";

fn metrics_address(server: &Server) -> Result<SocketAddr> {
    let log = server.log()?;
    let (_, url) = log.split_once("http://").unwrap();
    Ok(url.split('/').next().unwrap().parse().unwrap())
}

/// Sends an HTTP request, and returns the response's status and body.
pub fn get(server: &Server, path: &str) -> Result<(u16, String)> {
    let mut stream = Client::socket(metrics_address(server)?)?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: here\r\n\r\n")?;
    let response = std::io::read_to_string(stream)?;
    Ok((
        response[9..12].parse().unwrap(),
        response.split_once("\r\n\r\n").unwrap().1.into(),
    ))
}

/// Starts a primary that has a replica, and a consumer whose name needs escaping.
fn busy_primary() -> Result<[Server; 2]> {
    let primary = start(&format!("{WITH_METRICS} --shards 2 --maxmemory 1gb"))?;
    let role = format!(
        "--replication-role replica --replication-primary {}",
        primary.address()
    );
    let replica = start(&format!("{WITH_METRICS} --shards 2 {role}"))?;
    let mut client = primary.connect()?;
    ask(&mut client, "CHANGES CONSUMER CREATE a\"\\b")?;
    expect(
        &mut client,
        "SET {b} 1 EX 100 => OK\nSET {c} 1 => OK\nWAIT 1 0 => 1",
    );
    Ok([primary, replica])
}

#[test]
fn metrics_cover_each_shard() -> Result<()> {
    let [primary, replica] = busy_primary()?;
    let (status, text) = get(&primary, "/metrics")?;
    let lag = format!(
        "ruvio_replica_lag_records{{replica=\"{}\",shard=\"0\"}} 0",
        replica.address()
    );
    for line in [
        r#"ruvio_keys{shard="0"} 2"#,
        r#"ruvio_keys{shard="1"} 0"#,
        r#"ruvio_keys_with_ttl{shard="0"} 1"#,
        r#"ruvio_wal_sync_batch_records_sum{shard="0"} 3"#,
        r#"ruvio_consumer_lag_records{consumer="a\"\\b",shard="0"} 2"#,
        r#"ruvio_expired_keys_total{reason="active",shard="1"} 0"#,
        &lag,
    ] {
        assert!(
            status == 200 && text.lines().any(|found| found == line),
            "{line} in\n{text}"
        );
    }
    assert_eq!(
        text.matches("\nruvio_process_resident_memory_bytes")
            .count(),
        1
    );
    let own = show(ask(&mut primary.connect_to(1)?, "INFO prometheus")?);
    assert!(own.contains("ruvio_up{shard=\"1\"} 1") && !own.contains("shard=\"0\""));
    assert_eq!(get(&primary, "/other")?.0, 404);
    Ok(())
}

#[test]
fn a_stuck_shard_is_alive_and_not_ready() -> Result<()> {
    let server = start(&format!(
        "{WITH_METRICS} --shards 2 --script-max-time-ms 600000"
    ))?;
    assert_eq!(get(&server, "/readyz")?, (200, "ready\n".into()));
    let mut client = server.connect_to(0)?;
    send(&mut client, "EVAL 'while true do end' 0")?;
    drop(client);
    poll("the script", || {
        Ok((get(&server, "/readyz")? == (503, "shard 0 does not answer\n".into())).then_some(()))
    })?;
    assert_eq!(get(&server, "/healthz")?.0, 200);
    assert!(
        get(&server, "/metrics")?
            .1
            .contains("ruvio_up{shard=\"0\"} 0")
    );
    Ok(())
}

#[test]
#[ignore = "needs promtool on PATH"]
fn promtool_accepts_the_metrics_and_the_alerts() -> Result<()> {
    for server in &busy_primary()? {
        let mut check = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .spawn()?;
        check
            .stdin
            .take()
            .unwrap()
            .write_all(get(server, "/metrics")?.1.as_bytes())?;
        assert!(check.wait()?.success());
    }
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus/alerts.yml");
    assert!(
        Command::new("promtool")
            .args(["check", "rules", "--lint-fatal", rules])
            .output()?
            .status
            .success()
    );
    Ok(())
}

#[test]
fn a_monitor_and_the_slow_log_cover_all_shards_once() -> Result<()> {
    let server = start("--shards 2 --slowlog-log-slower-than 0")?;
    let mut monitor = server.connect()?;
    let mut client = server.connect_to(1)?;
    expect(&mut monitor, "MONITOR => OK");
    for command in ["SET {a} 1", "FLUSHALL", "SET {b} 1"] {
        ask(&mut client, command)?;
        let words = command.replace(' ', "\" \"");
        assert!(show(monitor.receive()?).ends_with(&format!("] \"{words}\"")));
    }
    expect(&mut client, "SLOWLOG LEN => 4");
    Ok(())
}

#[test]
fn a_slow_script_is_in_the_slow_log_with_its_time() -> Result<()> {
    let server = start("--script-max-time-ms 30")?;
    let mut client = server.connect()?;
    expect(&mut client, "EVAL 'while true do end' 0 => ERR");
    let entry = show(ask(&mut client, "SLOWLOG GET 1")?);
    let micros: u64 = entry.split(' ').nth(2).unwrap().parse().unwrap();
    assert!(entry.contains("[EVAL while") && micros >= 29_000, "{entry}");
    Ok(())
}

#[test]
fn messages_can_be_json_and_systemd_is_told_of_the_start_and_the_stop() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("notify");
    let mut note = [0; 64];
    let socket = UnixDatagram::bind(&path)?;
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    let variable = format!("NOTIFY_SOCKET={}", path.display());
    let mut server = Server::start(
        "env",
        [
            &variable,
            RUVIO,
            "--address",
            "127.0.0.1:0",
            "--log-format",
            "json",
        ],
    )?;
    expect(
        &mut server.connect()?,
        r#"EVAL "redis.log(redis.LOG_WARNING, 'a\"\\n')" 0 => nil"#,
    );
    assert!(server.terminate()?.success());
    for expected in ["READY=1\n", "STOPPING=1\n"] {
        let len = socket.recv(&mut note)?;
        assert_eq!(&note[..len], expected.as_bytes());
    }
    let log = server.log()?;
    let lines = Vec::from_iter(
        log.lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()),
    );
    let has_warning = lines.iter().any(|line| line["level"] == "WARN");
    assert!(has_warning, "{log}");
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    Ok(())
}

#[test]
#[ignore = "needs redis-cli on PATH"]
fn the_modes_of_redis_cli_work() -> Result<()> {
    let server = start("")?;
    expect(
        &mut server.connect()?,
        "SET s abc => OK\nRPUSH l a b => 2\nJSON.SET j $ 1 => OK",
    );
    let port = server.address().port().to_string();
    for (mode, part) in [
        ("--scan", "j"),
        ("--bigkeys", "\"l\" has 2 items"),
        ("--memkeys", "Biggest string"),
        ("--stat", "3    "),
    ] {
        let mut cli = Background::start(Command::new("stdbuf").args([
            "-oL",
            "redis-cli",
            "-h",
            "127.0.0.1",
            "-p",
            &port,
            mode,
        ]))?;
        assert!(
            cli.lines().take(40).any(|line| line.contains(part)),
            "{mode}"
        );
    }
    Ok(())
}

#[test]
fn a_seventeenth_http_connection_waits_until_an_idle_one_has_had_five_seconds() -> Result<()> {
    if !support::wants_large() {
        return Ok(());
    }
    let server = start(WITH_METRICS)?;
    let address = metrics_address(&server)?;
    let began = std::time::Instant::now();
    let idle = (0..15).map(|_| Client::socket(address));
    let mut idle = idle.collect::<Result<Vec<_>>>()?;
    assert_eq!(get(&server, "/healthz")?.0, 200);
    // The first connection is still open, so the sixteenth did not wait for it.
    idle[0].set_nonblocking(true)?;
    let pending = idle[0].peek(&mut [0]).unwrap_err();
    assert_eq!(pending.kind(), std::io::ErrorKind::WouldBlock);
    idle.push(Client::socket(address)?);
    assert_eq!(get(&server, "/healthz")?.0, 200);
    assert!(began.elapsed().as_secs() >= 5);
    Ok(())
}
