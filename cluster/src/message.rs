//! The packets of the bus, version 1, as Redis and Valkey share them. Numbers are big-endian.
//!
//! Invariant: every length is checked against the packet before it is used, and no text that is
//! decoded can break a line of `nodes.conf` or of a reply.
//!
//! Only ping extensions 0 to 3 mean the same to both vendors, so no other is ever sent. Number 4 is
//! Valkey's client address and Redis's internal secret, which is dropped unread.

use crate::node::ID_BYTES;
use crate::slots::BITMAP_BYTES;
use crate::{Flags, NodeId, SlotSet};
use std::net::Ipv4Addr;

const SIGNATURE: &[u8; 4] = b"RCmb";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 2256;
const GOSSIP_BYTES: usize = 104;
const IP_BYTES: usize = 46;
const MAX_NAME_BYTES: usize = 255;
/// Room for a MEET from the largest cluster.
const MAX_STRANGER_BYTES: usize = 256 << 10;
/// Room for gossip about more nodes than a cluster may have.
const MAX_CONTROL_BYTES: usize = 4 << 20;
/// Room for a channel and a message of 512 MB each.
const MAX_PUBLISH_BYTES: usize = HEADER_BYTES + 8 + (1 << 30);
/// Epochs are only ever raised by one, so this keeps them from overflowing.
const MAX_EPOCH: u64 = i64::MAX as u64;

/// Valkey sets this among its own flags.
const VALKEY: u16 = 1 << 11;
const PAUSED: u8 = 1;
const FORCED: u8 = 2;
const TAKES_EXTENSIONS: u8 = 4;

const HOSTNAME: u16 = 0;
const NAME: u16 = 1;
const FORGOTTEN: u16 = 2;
const SHARD_ID: u16 = 3;
const VALKEY_CLIENT_IPV4: u16 = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadPacket(pub &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ping,
    Pong,
    Meet,
    Fail,
    Publish,
    VoteRequest,
    Vote,
    Update,
    PauseRequest,
    Module,
    PublishShard,
}

impl Kind {
    /// Each by its number, with the name that CLUSTER INFO gives it.
    pub const ALL: [(Self, &str); 11] = [
        (Self::Ping, "ping"),
        (Self::Pong, "pong"),
        (Self::Meet, "meet"),
        (Self::Fail, "fail"),
        (Self::Publish, "publish"),
        (Self::VoteRequest, "auth-req"),
        (Self::Vote, "auth-ack"),
        (Self::Update, "update"),
        (Self::PauseRequest, "mfstart"),
        (Self::Module, "module"),
        (Self::PublishShard, "publishshard"),
    ];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub kind: Kind,
    pub(crate) header: Header,
    pub body: Body,
}

/// What every packet says of its sender. A replica gives its primary's slots and config epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub sender: NodeId,
    pub flags: Flags,
    pub primary: Option<NodeId>,
    pub current_epoch: u64,
    pub config_epoch: u64,
    pub offset: u64,
    pub slots: SlotSet,
    pub address: WireAddress,
    pub is_cluster_up: bool,
    /// It has stopped writes for a manual failover, so its offset is final.
    pub is_paused: bool,
    /// It asks for a vote although its primary has not failed.
    pub is_forced: bool,
    pub takes_extensions: bool,
    /// It is only ever read. Valkey would send this node its own kinds of packet.
    pub is_valkey: bool,
}

/// The first port is the TLS port if the bus uses TLS, and the second is the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WireAddress {
    pub ip: String,
    pub ports: [u16; 2],
    pub bus_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Heartbeat(Heartbeat),
    Failed(NodeId),
    Publication(Publication),
    Update { owner: NodeId, config_epoch: u64, slots: SlotSet },
    Empty,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub is_sharded: bool,
    pub channel: Vec<u8>,
    pub message: Vec<u8>,
}

/// The body of PING, PONG and MEET.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub(crate) gossip: Vec<Gossip>,
    pub(crate) hostname: String,
    pub(crate) name: String,
    pub(crate) client_ip: String,
    pub(crate) shard_id: Option<NodeId>,
    /// Nodes to forget, and for how many seconds.
    pub(crate) forgotten: Vec<(NodeId, u64)>,
}

/// What the sender knows of a third node. Times are Unix seconds, or 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gossip {
    pub id: NodeId,
    pub ping_sent: u32,
    pub pong_received: u32,
    pub address: WireAddress,
    pub flags: Flags,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], BadPacket> {
        self.0.split_off(..length).ok_or(BadPacket("it is shorter than its contents"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], BadPacket> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    fn u16(&mut self) -> Result<u16, BadPacket> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, BadPacket> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, BadPacket> {
        self.array().map(u64::from_be_bytes)
    }

    fn epoch(&mut self) -> Result<u64, BadPacket> {
        Some(self.u64()?).filter(|it| *it <= MAX_EPOCH).ok_or(BadPacket("an epoch is too large"))
    }

    fn id(&mut self) -> Result<NodeId, BadPacket> {
        NodeId::parse(self.take(ID_BYTES)?).ok_or(BadPacket("a node id is malformed"))
    }

    fn slots(&mut self) -> Result<SlotSet, BadPacket> {
        Ok(SlotSet::from_bitmap(&self.array::<BITMAP_BYTES>()?))
    }

    fn ip(&mut self) -> Result<String, BadPacket> {
        Ok(text(&self.take(IP_BYTES)?[..IP_BYTES - 1]))
    }
}

/// The text up to a NUL. One that could not be written safely counts as absent.
fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    let is_safe = |byte: &u8| byte.is_ascii_graphic() && !b",=\"'\\".contains(byte);
    if text.len() > MAX_NAME_BYTES || !text.iter().all(is_safe) {
        return String::new();
    }
    String::from_utf8_lossy(text).into_owned()
}

impl Message {
    /// The length of the packet that `input` starts with, once enough has come to tell. Only a known
    /// node may send a long one, since the caller has to buffer it.
    pub fn length(
        input: &[u8],
        is_known: impl FnOnce(NodeId) -> bool,
    ) -> Result<Option<usize>, BadPacket> {
        if !SIGNATURE.starts_with(&input[..input.len().min(SIGNATURE.len())]) {
            return Err(BadPacket("it is not of the cluster bus"));
        }
        let Some(start) = input.get(SIGNATURE.len()..40 + ID_BYTES) else { return Ok(None) };
        let mut start = Reader(start);
        let length = start.u32()? as usize;
        start.take(4)?;
        let kind = start.u16()?;
        start.take(26)?;
        let is_publication = [Kind::Publish as u16, Kind::PublishShard as u16].contains(&kind);
        let most = if is_publication { MAX_PUBLISH_BYTES } else { MAX_CONTROL_BYTES };
        let is_allowed = match length {
            ..HEADER_BYTES => false,
            HEADER_BYTES..=MAX_STRANGER_BYTES => true,
            _ => length <= most && is_known(start.id()?),
        };
        if is_allowed { Ok(Some(length)) } else { Err(BadPacket("its length is out of range")) }
    }

    /// Reads one whole packet. One of a kind that a later version may have added is `None`.
    pub fn decode(packet: &[u8]) -> Result<Option<Self>, BadPacket> {
        let mut input = Reader(packet);
        if input.take(4)? != SIGNATURE || input.u32()? as usize != packet.len() {
            return Err(BadPacket("it is not of the cluster bus"));
        }
        if input.u16()? != VERSION {
            return Err(BadPacket("it is of another version"));
        }
        let first_port = input.u16()?;
        let Some(&(kind, _)) = Kind::ALL.get(usize::from(input.u16()?)) else { return Ok(None) };
        let gossip_count = input.u16()?;
        let (current_epoch, config_epoch, offset) = (input.epoch()?, input.epoch()?, input.u64()?);
        let (sender, slots) = (input.id()?, input.slots()?);
        let primary = match input.take(ID_BYTES)? {
            [0, ..] => None,
            id => Some(Reader(id).id()?),
        };
        if primary == Some(sender) {
            return Err(BadPacket("its sender follows itself"));
        }
        let (ip, extension_count) = (input.ip()?, input.u16()?);
        input.take(30)?;
        let address = WireAddress { ip, ports: [first_port, input.u16()?], bus_port: input.u16()? };
        let (flags, [state, marks, _, _]) = (input.u16()?, input.array()?);
        let header = Header {
            sender,
            flags: Flags::from_bits_truncate(flags),
            primary,
            current_epoch,
            config_epoch,
            offset,
            slots,
            address,
            is_cluster_up: state == 0,
            is_paused: marks & PAUSED != 0,
            is_forced: marks & FORCED != 0,
            takes_extensions: marks & TAKES_EXTENSIONS != 0,
            is_valkey: flags & VALKEY != 0,
        };
        let body = match kind {
            Kind::Ping | Kind::Pong | Kind::Meet => {
                let mut heartbeat = Heartbeat::default();
                for _ in 0..gossip_count {
                    heartbeat.gossip.push(Gossip::decode(&mut input)?);
                }
                for _ in 0..if header.takes_extensions { extension_count } else { 0 } {
                    heartbeat.decode_extension(&mut input, header.is_valkey)?;
                }
                Body::Heartbeat(heartbeat)
            }
            Kind::Fail => Body::Failed(input.id()?),
            Kind::Publish | Kind::PublishShard => {
                let lengths = [input.u32()? as usize, input.u32()? as usize];
                let (channel, message) = (input.take(lengths[0])?, input.take(lengths[1])?);
                Body::Publication(Publication {
                    is_sharded: kind == Kind::PublishShard,
                    channel: channel.into(),
                    message: message.into(),
                })
            }
            Kind::Update => {
                let config_epoch = input.epoch()?;
                Body::Update { config_epoch, owner: input.id()?, slots: input.slots()? }
            }
            Kind::Module => {
                input.0 = &[];
                Body::Empty
            }
            Kind::VoteRequest | Kind::Vote | Kind::PauseRequest => Body::Empty,
        };
        if !input.0.is_empty() {
            return Err(BadPacket("it is longer than its contents"));
        }
        Ok(Some(Self { kind, header, body }))
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut body, mut gossip_count, mut extension_count) = (Vec::new(), 0, 0);
        match &self.body {
            Body::Heartbeat(heartbeat) => {
                gossip_count = heartbeat.gossip.len() as u16;
                extension_count = heartbeat.encode(&mut body);
            }
            Body::Failed(id) => body.extend(id.as_ref()),
            Body::Publication(Publication { channel, message, .. }) => {
                body.extend((channel.len() as u32).to_be_bytes());
                body.extend((message.len() as u32).to_be_bytes());
                body.extend(channel);
                body.extend(message);
            }
            Body::Update { owner, config_epoch, slots } => {
                body.extend(config_epoch.to_be_bytes());
                body.extend(owner.as_ref());
                slots.write_bitmap(&mut body);
            }
            Body::Empty => {}
        }
        let (header, address) = (&self.header, &self.header.address);
        let mut out = Vec::with_capacity(HEADER_BYTES + body.len());
        out.extend(SIGNATURE);
        out.extend(((HEADER_BYTES + body.len()) as u32).to_be_bytes());
        put_u16s(&mut out, [VERSION, address.ports[0], self.kind as u16, gossip_count]);
        for number in [header.current_epoch, header.config_epoch, header.offset] {
            out.extend(number.to_be_bytes());
        }
        out.extend(header.sender.as_ref());
        header.slots.write_bitmap(&mut out);
        out.extend(header.primary.as_ref().map_or(&[0; ID_BYTES][..], NodeId::as_ref));
        put_ip(&mut out, &address.ip);
        put_u16s(&mut out, [extension_count]);
        out.extend([0; 30]);
        put_u16s(&mut out, [address.ports[1], address.bus_port, header.flags.bits()]);
        let marks = u8::from(header.is_paused) * PAUSED
            + u8::from(header.is_forced) * FORCED
            + u8::from(header.takes_extensions) * TAKES_EXTENSIONS;
        out.extend([u8::from(!header.is_cluster_up), marks, 0, 0]);
        out.extend(&body);
        out
    }
}

fn put_u16s<const N: usize>(out: &mut Vec<u8>, numbers: [u16; N]) {
    out.extend_from_slice(numbers.map(u16::to_be_bytes).as_flattened());
}

fn put_ip(out: &mut Vec<u8>, ip: &str) {
    let end = out.len() + IP_BYTES;
    out.extend(&ip.as_bytes()[..ip.len().min(IP_BYTES - 1)]);
    out.resize(end, 0);
}

impl Gossip {
    fn decode(input: &mut Reader<'_>) -> Result<Self, BadPacket> {
        let (id, ping_sent, pong_received) = (input.id()?, input.u32()?, input.u32()?);
        let (ip, first_port, bus_port) = (input.ip()?, input.u16()?, input.u16()?);
        let flags = Flags::from_bits_truncate(input.u16()?);
        let address = WireAddress { ip, ports: [first_port, input.u16()?], bus_port };
        input.take(2)?;
        Ok(Self { id, ping_sent, pong_received, address, flags })
    }
}

impl Heartbeat {
    fn decode_extension(
        &mut self,
        input: &mut Reader<'_>,
        is_valkey: bool,
    ) -> Result<(), BadPacket> {
        let (length, number, _) = (input.u32()? as usize, input.u16()?, input.u16()?);
        if length < 8 || !length.is_multiple_of(8) {
            return Err(BadPacket("an extension has a bad length"));
        }
        let mut data = Reader(input.take(length - 8)?);
        match number {
            HOSTNAME => self.hostname = text(data.0),
            NAME => self.name = text(data.0),
            FORGOTTEN => self.forgotten.push((data.id()?, data.u64()?)),
            SHARD_ID => self.shard_id = Some(data.id()?),
            VALKEY_CLIENT_IPV4 if is_valkey => {
                let ip = text(data.0).parse::<Ipv4Addr>();
                self.client_ip = ip.map(|ip| ip.to_string()).unwrap_or_default();
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the number of extensions.
    fn encode(&self, out: &mut Vec<u8>) -> u16 {
        out.reserve(self.gossip.len() * GOSSIP_BYTES + 64);
        for Gossip { id, ping_sent, pong_received, address, flags } in &self.gossip {
            out.extend(id.as_ref());
            out.extend(ping_sent.to_be_bytes());
            out.extend(pong_received.to_be_bytes());
            put_ip(out, &address.ip);
            put_u16s(out, [address.ports[0], address.bus_port, flags.bits(), address.ports[1], 0]);
        }
        let mut count = 0;
        let mut extension = |number: u16, parts: [&[u8]; 2]| {
            let length = 8 + (parts[0].len() + parts[1].len()).next_multiple_of(8);
            let end = out.len() + length;
            out.extend((length as u32).to_be_bytes());
            put_u16s(out, [number, 0]);
            out.extend(parts.concat());
            out.resize(end, 0);
            count += 1;
        };
        for (number, text) in [(HOSTNAME, &self.hostname), (NAME, &self.name)] {
            if !text.is_empty() {
                extension(number, [text.as_bytes(), b"\0"]);
            }
        }
        for (id, seconds) in &self.forgotten {
            extension(FORGOTTEN, [id.as_ref(), &seconds.to_be_bytes()]);
        }
        if let Some(id) = &self.shard_id {
            extension(SHARD_ID, [id.as_ref(), b""]);
        }
        count
    }
}
