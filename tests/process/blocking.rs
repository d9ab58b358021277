//! These tests cover blocking commands over TCP.

use super::*;

fn await_blocked(client: &mut Client, count: usize) -> Result<()> {
    poll("the clients to block", || {
        let info = ask(client, "INFO clients")?;
        let line = format!("blocked_clients:{count}\r");
        Ok(info.text().unwrap().contains(&line).then_some(()))
    })
}

#[test]
fn every_job_reaches_exactly_one_worker_and_none_that_has_left() -> Result<()> {
    for durability in ["memory", "always --wal-segment-bytes 4kb"] {
        let server = start(&format!("--durability {durability}"))?;
        let mut producer = server.connect()?;
        let mut leaver = std::net::TcpStream::connect(server.address())?;
        leaver.write_all(b"BLPOP jobs 0\r\n")?;
        await_blocked(&mut producer, 1)?;
        let work = |mut client: Client| {
            let mut jobs = Vec::new();
            loop {
                match ask(&mut client, "BLMOVE jobs taken LEFT RIGHT 0")?
                    .text()
                    .unwrap()
                    .parse()
                {
                    Ok(job) => jobs.push(job),
                    Err(_) => return Result::<Vec<u32>>::Ok(jobs),
                }
            }
        };
        let workers = (0..4).map(|_| {
            server
                .connect()
                .map(|client| std::thread::spawn(move || work(client)))
        });
        let workers = workers.collect::<Result<Vec<_>>>()?;
        await_blocked(&mut producer, 5)?;
        drop(leaver);
        await_blocked(&mut producer, 4)?;
        for job in 0..1000 {
            ask(&mut producer, &format!("RPUSH jobs {job}"))?;
        }
        ask(&mut producer, "RPUSH jobs stop stop stop stop")?;
        let done = workers.into_iter().map(|worker| worker.join().unwrap());
        let mut done = done.collect::<Result<Vec<_>>>()?.concat();
        done.sort_unstable();
        assert_eq!(done, Vec::from_iter(0..1000));
    }
    Ok(())
}

#[test]
fn a_wait_times_out_lets_the_pipeline_go_on_and_does_not_hold_up_a_stop() -> Result<()> {
    let mut server = start("--durability everysec")?;
    let mut client = server.connect()?;
    let mut waiter = server.connect()?;
    waiter.send_raw(b"BLPOP k 0.01\r\nPING\r\nBLPOP k 0\r\n")?;
    assert_eq!(
        (waiter.receive()?, waiter.receive()?),
        (Reply::Null, Reply::Simple("PONG".into()))
    );
    await_blocked(&mut client, 1)?;
    assert!(server.terminate()?.success());
    assert_closed(&mut waiter);
    Ok(())
}
