//! The servers under comparison: which take part, how each starts, and the CPU time it has used.

use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::time::clock_getcpuclockid;
use ostraca_test_support::{Client, Launch, Server, free_port};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::load::Protocol;
use crate::wire::Certificate;
use crate::{Options, limit};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Redis,
    Valkey,
    RedisIo,
    ValkeyIo,
    Memcached,
    Limit,
}

/// The peers that ratios refer to.
pub const BASELINE: &[Peer] = &[Peer::Redis, Peer::Valkey];

impl Peer {
    fn program(self) -> Option<PathBuf> {
        match self {
            Peer::Redis | Peer::RedisIo => on_path("redis-server"),
            Peer::Valkey | Peer::ValkeyIo => on_path("valkey-server"),
            Peer::Memcached => on_path("memcached"),
            Peer::Limit => env::current_exe().ok(),
        }
    }

    fn start(self, program: PathBuf, threads: usize) -> Contender {
        let name = self.to_possible_value().unwrap().get_name().to_owned();
        let launch = match self {
            Peer::Redis | Peer::Valkey => Launch::program(program),
            Peer::RedisIo | Peer::ValkeyIo => {
                Launch::program(program).flags(&format!("--io-threads {}", threads.max(2)))
            }
            Peer::Memcached => Launch::memcached().flags(&format!(
                "--threads {threads} --memory-limit 4096 --max-item-size 2m --conn-limit 10000"
            )),
            Peer::Limit => Launch::program(program).arg(limit::FLAG),
        };
        let protocol = if self == Peer::Memcached { Protocol::Memcached } else { Protocol::Resp };
        Contender {
            is_baseline: BASELINE.contains(&self),
            is_peer: self != Peer::Limit,
            is_full_redis: !matches!(self, Peer::Limit | Peer::Memcached),
            protocol,
            ..Contender::start(name, &launch)
        }
    }
}

pub struct Contender {
    pub name: String,
    pub is_baseline: bool,
    /// A real server other than ostraca.
    pub is_peer: bool,
    /// It has more than strings: collections, scripts, Pub/Sub and an AOF.
    pub is_full_redis: bool,
    pub address: SocketAddr,
    pub tls_port: Option<u16>,
    /// The command line of a server from `--other`.
    command: Option<String>,
    pub protocol: Protocol,
    /// `None` for a server that someone else started.
    process: Option<Server>,
}

impl Contender {
    /// Starts ostraca at each number of `workers`, and those of `peers` that are wanted.
    pub fn start_all(
        options: &Options,
        workers: &[usize],
        peers: &[Peer],
    ) -> Result<Vec<Contender>> {
        ensure!(options.server.is_empty(), "this suite must start its own servers: drop --server");
        let workers = if options.workers.is_empty() { workers } else { &options.workers };
        let mut all = Vec::new();
        for binary in &options.binary {
            let program =
                binary.canonicalize().with_context(|| format!("no {}", binary.display()))?;
            for &count in workers {
                let mut name = if options.binary.len() > 1 {
                    binary.display().to_string()
                } else {
                    "ostraca".into()
                };
                if workers.len() > 1 {
                    name += &format!(" --workers {count}");
                }
                let launch = Launch::program(&program).workers(count);
                all.push(Contender::start(name.clone(), &launch));
                for flags in &options.variant {
                    let launch = launch.clone().flags(flags);
                    all.push(Contender::start(format!("{name} {flags}"), &launch));
                }
            }
        }
        for peer in peers
            .iter()
            .filter(|peer| options.peers.as_ref().is_none_or(|wanted| wanted.contains(peer)))
        {
            match peer.program() {
                Some(program) => all.push(peer.start(program, workers[0])),
                None => ensure!(options.peers.is_none(), "one of --peers is not on PATH"),
            }
        }
        Ok(all)
    }

    fn start(name: String, launch: &Launch) -> Contender {
        let server = launch.start();
        Contender {
            name,
            is_baseline: false,
            is_peer: false,
            is_full_redis: true,
            tls_port: None,
            command: None,
            address: server.address(),
            protocol: Protocol::Resp,
            process: Some(server),
        }
    }

    /// Restarts ostraca to speak memcached's protocol, and makes memcached the baseline.
    pub fn on_memcached_port(self) -> Contender {
        let (Protocol::Resp, Some(process)) = (self.protocol, &self.process) else {
            return Contender { is_baseline: true, ..self };
        };
        let process = process.launch().start_with_memcached_port();
        let address = process.memcached_address();
        Contender { address, protocol: Protocol::Memcached, process: Some(process), ..self }
    }

    /// Replaces the server with an empty one that also has `flags`.
    pub fn restarted_with(self, flags: &str) -> Result<Contender> {
        let process = self.process()?.launch().clone().flags(flags).start();
        Ok(Contender { address: process.address(), process: Some(process), ..self })
    }

    /// Starts another server like this one, that also has `arguments`.
    pub fn sibling(&self, arguments: &[&str]) -> Result<Contender> {
        let launch = self.process()?.launch().clone();
        let process = arguments.iter().fold(launch, |launch, it| launch.arg(it)).start();
        let (name, command, address) = (self.name.clone(), self.command.clone(), process.address());
        Ok(Contender { name, command, address, process: Some(process), ..*self })
    }

    /// Starts a server that takes GET, MGET and SET, given as `NAME=COMMAND`.
    pub fn other(text: &str) -> Result<Contender> {
        let (name, command) = text.split_once('=').context("--other takes NAME=COMMAND")?;
        let plain = command.split('[').next().unwrap_or_default();
        Ok(Contender {
            is_peer: true,
            is_full_redis: false,
            command: Some(command.into()),
            ..Contender::start(name.into(), &Launch::command_line(plain))
        })
    }

    pub fn is_limit(&self) -> bool {
        self.name == "limit"
    }

    /// Replaces the server with one that also has a TLS port, unless there is no way to ask for it.
    pub fn with_tls(self, certificate: &Certificate) -> Result<Option<Contender>> {
        let (port, file) = (free_port(), &certificate.path);
        let launch = self.process()?.launch().clone();
        let launch = match (&self.command, self.protocol) {
            (Some(command), _) if !command.contains('[') => return Ok(None),
            (Some(command), _) => {
                let command = command.replace(['[', ']'], " ").replace("{pem}", file);
                Launch::command_line(&command.replace("{tls_port}", &port.to_string()))
            }
            (None, Protocol::Memcached) => launch.flags(&format!(
                "--enable-ssl -o ssl_chain_cert={file},ssl_key={file} \
                 --listen notls:127.0.0.1 --listen 127.0.0.1:{port}"
            )),
            (None, Protocol::Resp) => launch.flags(&format!(
                "--tls-port {port} --tls-cert-file {file} --tls-key-file {file} --tls-auth-clients no"
            )),
        };
        let process = launch.start();
        let (address, tls_port) = (process.address(), Some(port));
        Ok(Some(Contender { address, tls_port, process: Some(process), ..self }))
    }

    /// A running server, given as `NAME=HOST:PORT`.
    pub fn given(text: &str) -> Result<Contender> {
        let (name, address) = text.split_once('=').context("--server takes NAME=HOST:PORT")?;
        let address = address.to_socket_addrs()?.next().context("the host has no address")?;
        let is_baseline = Peer::from_str(name, true).is_ok_and(|peer| BASELINE.contains(&peer));
        Ok(Contender {
            name: name.to_owned(),
            is_baseline,
            is_peer: is_baseline,
            is_full_redis: true,
            tls_port: None,
            command: None,
            address,
            protocol: Protocol::Resp,
            process: None,
        })
    }

    pub fn client(&self) -> Result<Client> {
        Client::connect(self.address).with_context(|| format!("cannot connect to {}", self.name))
    }

    pub fn process(&self) -> Result<&Server> {
        self.process.as_ref().context("the server's process is not known")
    }

    /// Sends SIGSTOP or SIGCONT to a server that we started. Valkey's I/O threads may spin for
    /// seconds after their last request, and would take a core from the next server's turn.
    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        // Not every server survives that: pogocache aborts if its wait for io_uring is interrupted.
        let process = self.process.as_ref().filter(|_| self.command.is_none());
        let pid = process.and_then(|server| Pid::from_raw(server.pid() as i32));
        let signal = if is_paused { Signal::STOP } else { Signal::CONT };
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    /// The CPU time of all the server's threads, ended ones too, in user and kernel mode.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let Some(server) = &self.process else {
            let mut client = self.client()?;
            let [user, system] = ["used_cpu_user", "used_cpu_sys"]
                .map(|name| client.info_field(name).parse::<f64>());
            return Ok(user? + system?);
        };
        let process = nix::unistd::Pid::from_raw(server.pid() as i32);
        Ok(Duration::from(clock_getcpuclockid(process)?.now()?).as_secs_f64())
    }
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// Builds the release binary, and returns its path.
pub fn build_ostraca() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(
            "build --release -p ostraca --bin ostraca --message-format json-render-diagnostics"
                .split(' '),
        )
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "ostraca did not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let binary =
        messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    binary.context("Cargo named no binary")
}
