//! The channels and messages of a keyspace event.

use ostraca_config::KeyspaceEvents as Channels;
use ostraca_protocol::Names;

pub struct Notification<'a> {
    /// `notify-keyspace-events`, as it was when the event happened.
    pub channels: Channels,
    pub db: u32,
    pub event: &'static str,
    pub key: &'a [u8],
    /// The fields of a hash that it concerns, if any.
    pub fields: Option<&'a Names>,
}

impl Notification<'_> {
    /// Calls back with each channel and its message, in Redis's order.
    pub(super) fn for_each_message(&self, mut publish: impl FnMut(&[u8], &[u8])) {
        let Self { channels, db, key, fields, .. } = *self;
        let event = self.event.as_bytes();
        let mut digits = itoa::Buffer::new();
        let db = digits.format(db).as_bytes();
        let mut channel = Vec::with_capacity(64 + key.len());
        let mut send = |class, family: &str, subject: &[&[u8]], message: &[u8]| {
            if channels.contains(class) {
                channel.clear();
                let head: [&[u8]; 5] = [b"__", family.as_bytes(), b"@", db, b"__:"];
                for part in head.iter().chain(subject) {
                    channel.extend_from_slice(part);
                }
                publish(&channel, message);
            }
        };
        send(Channels::KEYSPACE, "keyspace", &[key], event);
        send(Channels::KEYEVENT, "keyevent", &[event], key);
        let is_wanted =
            |fields: &&Names| !fields.is_empty() && channels.intersects(SUBKEY_CHANNELS);
        let Some(fields) = fields.filter(is_wanted) else { return };
        let list = fields.iter().map(with_length).collect::<Vec<_>>().join(&b',');
        send(Channels::SUBKEYSPACE, "subkeyspace", &[key], &[event, &list].join(&b'|'));
        send(
            Channels::SUBKEYEVENT,
            "subkeyevent",
            &[event],
            &[&with_length(key), &list[..]].join(&b'|'),
        );
        // The first line break of such a channel must be the one that ends the key.
        if !key.contains(&b'\n') {
            for field in fields.iter() {
                send(Channels::SUBKEYSPACE_ITEM, "subkeyspaceitem", &[key, b"\n", field], event);
            }
        }
        send(Channels::SUBKEYSPACE_EVENT, "subkeyspaceevent", &[event, b"|", key], &list);
    }
}

const SUBKEY_CHANNELS: Channels = Channels::SUBKEYSPACE
    .union(Channels::SUBKEYEVENT)
    .union(Channels::SUBKEYSPACE_ITEM)
    .union(Channels::SUBKEYSPACE_EVENT);

fn with_length(text: &[u8]) -> Vec<u8> {
    [itoa::Buffer::new().format(text.len()).as_bytes(), text].join(&b':')
}
