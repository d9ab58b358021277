//! The benchmark compares these servers, each set up for the same durability.

use std::io::{ErrorKind, Result};
use std::process::Command;

use crate::support::server::{FREE_PORT, Server};

pub const RUVIO: &str = env!("CARGO_BIN_EXE_ruvio");
const PEERS: &[(&str, &str)] = &[("Redis", "redis-server"), ("Valkey", "valkey-server")];

/// A durability level is named as in Ruvio, and mapped to the peers' `appendfsync` setting.
#[derive(Clone, Copy)]
pub enum Durability {
    Memory,
    Everysec,
    Always,
}

impl Durability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Everysec => "everysec",
            Self::Always => "always",
        }
    }
}

/// A contender is one of the compared programs: Ruvio, or one of its peers Redis and Valkey.
pub struct Contender {
    pub name: &'static str,
    pub version: String,
    program: &'static str,
}

impl Contender {
    pub fn ruvio() -> Self {
        Self {
            name: "Ruvio",
            version: env!("CARGO_PKG_VERSION").into(),
            program: RUVIO,
        }
    }

    /// Returns Ruvio, and then the peers that are on `PATH`.
    pub fn all() -> Result<Vec<Self>> {
        let mut all = vec![Self::ruvio()];
        for &(name, program) in PEERS {
            let Some(banner) = version_banner(program)? else {
                eprintln!("{program} is not on PATH, and is left out");
                continue;
            };
            let version = banner.split(' ').find_map(|word| word.strip_prefix("v="));
            // Valkey installs itself under Redis's name too.
            if banner.starts_with("Valkey") && name != "Valkey" {
                eprintln!("{program} is Valkey, and is left out");
                continue;
            }
            all.push(Self {
                name,
                version: version.unwrap_or("of an unknown version").into(),
                program,
            });
        }
        Ok(all)
    }

    /// Returns the field of `INFO` that the server compares with `maxmemory`.
    pub fn charged_field(&self) -> &'static str {
        if self.program == RUVIO {
            "used_memory_dataset"
        } else {
            "used_memory"
        }
    }

    pub fn checkpoint_command(&self) -> &'static str {
        if self.program == RUVIO {
            "BGSAVE"
        } else {
            "BGREWRITEAOF"
        }
    }

    pub fn start(&self, durability: Durability) -> Result<Server> {
        let mode = durability.name();
        let ruvio = ["--address", "127.0.0.1:0", "--durability", mode];
        let peer = ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""];
        let args: [&[&str]; 2] = match (self.program == RUVIO, durability) {
            (true, Durability::Memory) => [&ruvio, &[]],
            (true, _) => [&ruvio, &["--data-dir", "data"]],
            (false, Durability::Memory) => [&peer, &["--appendonly", "no"]],
            (false, _) => [&peer, &["--appendonly", "yes", "--appendfsync", mode]],
        };
        Server::start(self.program, args.concat())
    }
}

/// Returns what `program --version` prints, if there is such a program on `PATH`.
pub fn version_banner(program: &str) -> Result<Option<String>> {
    match Command::new(program).arg("--version").output() {
        Ok(output) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
