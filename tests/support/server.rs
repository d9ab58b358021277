//! These helpers run a Ruvio, Redis or Valkey process in a directory of its own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Error, Result};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::client::Client;

/// This argument is replaced by a free port, for servers that cannot pick their own.
pub const FREE_PORT: &str = "{port}";

const LOG_FILE: &str = "output.log";
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_PAUSE_MIN: Duration = Duration::from_millis(2);
const POLL_PAUSE_MAX: Duration = Duration::from_millis(50);

/// A server is a child process with a temporary directory. Dropping it kills the process and
/// removes the directory.
pub struct Server {
    program: OsString,
    /// The arguments that the next restart passes.
    pub args: Vec<String>,
    dir: TempDir,
    child: Child,
    address: SocketAddr,
}

impl Server {
    /// Runs `program` in a new directory, where relative paths then start, and waits until it
    /// serves. Give Ruvio `--address 127.0.0.1:0`, and the others `--port` with [`FREE_PORT`].
    /// If it exits instead, the error has its status and its log.
    pub fn start(
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self> {
        let program = program.as_ref().to_owned();
        let args: Vec<_> = args.into_iter().map(Into::into).collect();
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let (child, address) = spawn(&program, &args, dir.path())?;
        let mut server = Self {
            program,
            args,
            dir,
            child,
            address,
        };
        server.wait_until_serving()?;
        Ok(server)
    }

    /// Kills the process if it still runs, and starts another in the same directory, on a new port.
    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        (self.child, self.address) = spawn(&self.program, &self.args, self.dir.path())?;
        self.wait_until_serving()
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait().map(drop)
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        // Once a process has been waited for, its id may belong to another process.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        self.wait()
    }

    /// Sends SIGSTOP if `stops` is true, and SIGCONT otherwise. The process must be running.
    pub fn pause(&self, stops: bool) -> Result<()> {
        let signal = if stops { Signal::STOP } else { Signal::CONT };
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGHUP. The process must be running.
    pub fn hang_up(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::HUP)?)
    }

    pub fn await_log(&self, part: &str) -> Result<()> {
        poll(part, || Ok(self.log()?.contains(part).then_some(())))
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// Waits for the process to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        poll("the server to exit", || self.child.try_wait())
    }

    pub fn connect(&self) -> Result<Client> {
        Client::connect(self.address)
    }

    pub fn connect_to(&self, shard: u16) -> Result<Client> {
        Client::connect(self.address_of(shard))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn address_of(&self, shard: u16) -> SocketAddr {
        let offset = shard + u16::from(self.shard_count() > 1);
        (self.address.ip(), self.address.port() + offset).into()
    }

    fn shard_count(&self) -> u16 {
        let mut from_flag = self.args.iter().skip_while(|arg| *arg != "--shards");
        from_flag.nth(1).map_or(1, |count| count.parse().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns what the latest process has written to its standard output and error.
    pub fn log(&self) -> Result<String> {
        let bytes = fs::read(self.dir().join(LOG_FILE))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Waits for the server's start-up message. Connecting would prove nothing, since another
    /// process could have taken the port.
    fn wait_until_serving(&mut self) -> Result<()> {
        self.address = poll("the server to start", || {
            let status = self.child.try_wait()?;
            let log = self.log()?;
            if let Some(status) = status {
                let program = self.program.display();
                return Err(Error::other(format!("{program}: {status}\n{log}")));
            }
            let peer_is_ready = log.contains("Ready to accept connections");
            Ok(announced_address(&log).or(peer_is_ready.then_some(self.address)))
        })?;
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// A background process runs any program other than a server. Dropping it kills the process.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.stdout(Stdio::piped()).spawn().map(Self)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        poll("the program to exit", || self.0.try_wait())
    }

    pub fn terminate(&mut self) -> Result<ExitStatus> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        self.wait()
    }

    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        let out = BufReader::new(self.0.stdout.take().unwrap());
        let (sender, lines) = std::sync::mpsc::sync_channel(0);
        // The thread closes the pipe at the first line that nobody receives.
        std::thread::spawn(move || out.lines().try_for_each(|line| sender.send(line.unwrap())));
        std::iter::from_fn(move || lines.recv_timeout(TIMEOUT).ok())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // The process may have exited already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Starts the process, and returns it with the address whose port replaced [`FREE_PORT`].
fn spawn(program: &OsStr, args: &[String], dir: &Path) -> Result<(Child, SocketAddr)> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let port = address.port().to_string();
    let log = File::create(dir.join(LOG_FILE))?;
    // The user's own settings must not reach the server.
    let is_setting = |name: &OsStr| name.as_encoded_bytes().starts_with(b"RUVIO_");
    let child = Command::new(program)
        .args(args.iter().map(|arg| arg.replace(FREE_PORT, &port)))
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !is_setting(name)))
        .current_dir(dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    Ok((child, address))
}

fn announced_address(log: &str) -> Option<SocketAddr> {
    let (_, rest) = log.split_once("serving on ")?;
    rest.split_once(' ')?.0.parse().ok()
}

/// Repeats `attempt` until it returns a value, and fails after a timeout. The pauses grow, so that a
/// long wait leaves the processors to the servers.
pub fn poll<T>(awaited: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        std::thread::sleep((start.elapsed() / 8).clamp(POLL_PAUSE_MIN, POLL_PAUSE_MAX));
    }
    Err(Error::other(format!("waited {TIMEOUT:?} for {awaited}")))
}
