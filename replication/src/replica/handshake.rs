//! A replica's handshake: AUTH, REPLCONF and PSYNC, each sent after the reply to the one before.

use crate::backlog::Backlog;
use crate::error::LinkError;
use crate::resp::{LineReader, command};
use ostraca_config::Config;
use std::collections::VecDeque;

/// Valkey refuses to send deadlines of hash fields to a replica that does not name a version.
const VALKEY_VERSION: &str = "9.1.0";

#[derive(Clone, Copy)]
enum Request {
    Auth,
    Replconf,
    /// Redis refuses this option.
    Version,
    /// So do Valkey and ostraca's first release.
    Stream,
    Psync,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PsyncReply {
    /// The stream goes on from the replica's offset, perhaps under a new replid.
    Continue { replid: String },
    /// A snapshot follows, and then the stream from `offset`.
    FullResync { replid: String, offset: i64 },
}

/// Which server the primary is, as far as the options that it refuses tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrimaryKind {
    Redis,
    ValkeyOrFirstRelease,
    Ostraca,
}

pub struct Handshake {
    pub primary: PrimaryKind,
    unsent: VecDeque<(Request, Vec<u8>)>,
    awaiting: Option<Request>,
    lines: LineReader,
    /// What PSYNC asks for. `?` asks for a full sync.
    replid: String,
}

impl Handshake {
    /// Asks to continue `backlog`, if it is active. `is_failover` also asks the other server to
    /// become the primary.
    pub fn new(config: &Config, backlog: &Backlog, is_failover: bool) -> Self {
        let mut unsent = VecDeque::new();
        if let Some(password) = &config.masterauth {
            let mut words = vec![b"AUTH".as_slice()];
            words.extend(config.masteruser.as_deref());
            words.push(password);
            unsent.push_back((Request::Auth, command(&words)));
        }

        let mut replconf = |words: &[&str]| unsent.push_back((Request::Replconf, command(words)));
        replconf(&["REPLCONF", "listening-port", &announced_port(config).to_string()]);
        if let Some(host) = &config.replica_announce_ip {
            replconf(&["REPLCONF", "ip-address", host]);
        }
        replconf(&["REPLCONF", "capa", "eof", "capa", "psync2", "capa", "ostraca"]);
        unsent.push_back((Request::Version, command(&["REPLCONF", "version", VALKEY_VERSION])));
        unsent.push_back((Request::Stream, command(&["REPLCONF", "ostraca-stream", "2"])));

        let (replid, offset) = if backlog.is_active() {
            (backlog.replid(), (backlog.offset() + 1).to_string())
        } else {
            ("?", "-1".into())
        };
        let mut psync = vec!["PSYNC", replid, &offset];
        if is_failover {
            psync.push("FAILOVER");
        }
        unsent.push_back((Request::Psync, command(&psync)));
        Self {
            primary: PrimaryKind::Ostraca,
            unsent,
            awaiting: None,
            lines: LineReader::default(),
            replid: replid.into(),
        }
    }

    /// The next request, unless the last one is still unanswered.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        if self.awaiting.is_some() {
            return None;
        }
        let (request, bytes) = self.unsent.pop_front()?;
        self.awaiting = Some(request);
        Some(bytes)
    }

    /// Takes at most one reply from the front of `input`. PSYNC's ends the handshake.
    pub fn receive(&mut self, input: &mut &[u8]) -> Result<Option<PsyncReply>, LinkError> {
        let Some(reply) = self.lines.receive(input)? else { return Ok(None) };
        let is_unknown = reply.starts_with("-ERR Unrecognized");
        match self.awaiting.take() {
            Some(Request::Auth) if reply.starts_with('-') => Err(LinkError::Auth(reply)),
            Some(Request::Psync) => self.parse_psync_reply(&reply).map(Some),
            Some(Request::Version) if is_unknown => {
                self.primary = PrimaryKind::Redis;
                self.unsent.retain(|(request, _)| !matches!(request, Request::Stream));
                Ok(None)
            }
            Some(Request::Stream) if is_unknown => {
                self.primary = PrimaryKind::ValkeyOrFirstRelease;
                Ok(None)
            }
            // A primary may not know a REPLCONF option. Any other problem shows in PSYNC's reply.
            _ => Ok(None),
        }
    }

    fn parse_psync_reply(&self, reply: &str) -> Result<PsyncReply, LinkError> {
        let can_continue = is_replid(&self.replid);
        match reply.split(' ').collect::<Vec<_>>()[..] {
            ["+CONTINUE"] if can_continue => {
                Ok(PsyncReply::Continue { replid: self.replid.clone() })
            }
            ["+CONTINUE", replid] if can_continue && is_replid(replid) => {
                Ok(PsyncReply::Continue { replid: replid.into() })
            }
            ["+FULLRESYNC", replid, offset] if is_replid(replid) => {
                Ok(PsyncReply::FullResync { replid: replid.into(), offset: offset.parse()? })
            }
            _ => Err(LinkError::Psync(reply.into())),
        }
    }
}

fn is_replid(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn announced_port(config: &Config) -> u16 {
    let tls_port = if config.tls_replication { config.tls_port } else { 0 };
    let ports = [config.replica_announce_port, tls_port, config.port];
    ports.into_iter().find(|port| *port != 0).unwrap_or(0)
}
