//! Every TCP connection gets the same socket options, whichever side has opened it.

use std::io;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpStream;

/// This many unanswered keepalive probes end a connection. They are spread over the keepalive time,
/// as in Redis.
const PROBES: u32 = 3;

/// Turns off Nagle's algorithm, and turns on keepalive unless `keepalive_seconds` is 0. Without
/// keepalive, a peer whose machine has vanished would hold its connection for ever.
pub fn set_socket_options(stream: &TcpStream, keepalive_seconds: u64) -> io::Result<()> {
    stream.set_nodelay(true)?;
    if keepalive_seconds > 0 {
        let interval_seconds = (keepalive_seconds / u64::from(PROBES)).max(1);
        sockopt::set_tcp_keepidle(stream, Duration::from_secs(keepalive_seconds))?;
        sockopt::set_tcp_keepintvl(stream, Duration::from_secs(interval_seconds))?;
        sockopt::set_tcp_keepcnt(stream, PROBES)?;
        sockopt::set_socket_keepalive(stream, true)?;
    }
    Ok(())
}
