//! Asks a replica that is Redis for its release, before its PSYNC is answered.

use super::{Replication, attach_later, spawn};
use crate::net::Outbound;
use ostraca_keyspace::client::Client;
use ostraca_persistence::rdb::Target;
use ostraca_replication::{Psync, ReplicaConf, probe};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: u64 = 4096;

/// Attaches the replica once it has answered or failed to, unless the role's `term` has ended.
pub fn ask_and_attach(
    replication: &Replication,
    client: Arc<Client>,
    mut conf: ReplicaConf,
    psync: Option<Psync>,
    term: u64,
) {
    spawn(replication, "probe", move |replication| {
        match ask(replication, &client.peer.address, conf.port) {
            Ok(target) => conf.release = Some(target),
            Err(error) => log::warn!(
                "Cannot ask the replica at {} for its version, on its port {}: {error}",
                client.peer.address,
                conf.port
            ),
        }
        attach_later(replication, client, conf, psync, term);
    });
}

/// Goes only to the host that the replica came from, never to one that it announces.
fn ask(replication: &Replication, peer: &str, port: u16) -> io::Result<Target> {
    let host = peer.parse::<SocketAddr>().map_err(io::Error::other)?.ip().to_string();
    let config = &replication.engine.state().config;
    let mut link = Outbound::connect(config, &replication.listeners, &host, port, TIMEOUT)?;
    link.write_all(&probe::request())?;
    let lines = BufReader::new(link.take(LONGEST_ANSWER)).lines().map_while(Result::ok);
    probe::release(lines).ok_or_else(|| io::Error::other("it does not answer as Redis does"))
}
