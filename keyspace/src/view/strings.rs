//! Reading a string that may be [packed](crate::packing).
//!
//! Invariant: a read changes no entry but its usage. A string that is slow to unpack is left to a
//! reader thread wherever the reply can wait for it, and otherwise unpacked while its shard waits.

use super::{Keyspace, OpenKey};
use crate::offload::{Consumer, Feed, SLOW};
use crate::packing::{Origin, Promotion};
use crate::{CommandError, Outcome, budget};
use ostraca_buffers::{Chain, LARGE_VALUE, Slice};
use ostraca_protocol::Reply;
use ostraca_storage::{Entry, Kind, PackedRef, Unreadable, memory};
use std::borrow::Cow;
use std::sync::Arc;

/// Of the reads that find a compressed value read lately, one in so many makes it plain. So a value
/// must be hot to take its memory back, and hotter if other values must make way.
const PROMOTION_ODDS: u32 = 4;
const TIGHT_PROMOTION_ODDS: u32 = 64;
/// A shorter value may be read before its connection is ready for it.
const LONGEST_READ_AHEAD: usize = 128 * 1024;

/// A string whose bytes may have yet to be made.
#[derive(Clone, Copy)]
pub enum StoredString<'a> {
    Plain(&'a [u8]),
    Packed(Entry<'a>),
}

impl<'a> StoredString<'a> {
    /// `None` for a key of another type.
    #[inline(always)]
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        match entry.string() {
            Some(bytes) => Some(Self::Plain(bytes)),
            None => (entry.kind() == Kind::String).then_some(Self::Packed(entry)),
        }
    }

    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Packed(entry) => packed(entry).len(),
        }
    }

    /// What unpacking it adds to a command's cost.
    #[inline]
    pub fn cost(self) -> usize {
        if matches!(self, Self::Packed(entry) if packed(entry).is_slow()) { SLOW } else { 0 }
    }
}

fn packed(entry: Entry<'_>) -> PackedRef<'_> {
    entry.packed().expect("it is a packed string")
}

/// Reads.
impl Keyspace<'_> {
    /// Finds a key that must be a string, and leaves it packed if it is.
    #[inline(always)]
    pub fn stored_string(&self, key: &[u8]) -> Result<Option<StoredString<'_>>, CommandError> {
        let Some(entry) = self.inspect(key) else { return Ok(None) };
        // Read the string before `touch` writes to the header, so the header is decoded only once.
        let string = StoredString::of(entry);
        self.touch(entry);
        string.map(Some).ok_or(CommandError::WrongType)
    }

    /// The bytes of a string. This may wait for the disk.
    #[inline]
    pub fn bytes<'s>(&self, string: StoredString<'s>) -> Result<Cow<'s, [u8]>, CommandError> {
        match string {
            StoredString::Plain(bytes) => Ok(bytes.into()),
            StoredString::Packed(entry) => Ok(self.unpack(entry)?.into()),
        }
    }

    /// Reads a key that must be a string. This may wait for the disk.
    #[inline]
    pub fn string(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>, CommandError> {
        self.stored_string(key)?.map(|string| self.bytes(string)).transpose()
    }

    /// Like [`Self::string`], for the one key of a read, which is offloaded if that is slow.
    #[inline]
    pub fn string_for(
        &self,
        key: &[u8],
        reply: &Reply,
    ) -> Result<Option<Cow<'_, [u8]>>, CommandError> {
        let Some(string) = self.stored_string(key)? else { return Ok(None) };
        self.offload_unpacking(string, reply)?;
        self.bytes(string).map(Some)
    }

    /// Ends a read that would be slow to unpack its string. See [`Self::offload_read`].
    #[inline]
    pub fn offload_unpacking(&self, string: StoredString<'_>, reply: &Reply) -> Outcome {
        if string.cost() > 0 { self.offload_read(SLOW, reply) } else { Ok(()) }
    }

    /// Answers with the string at `key`, or with null. A large one is not copied.
    #[inline(always)]
    pub fn reply_string(
        &self,
        key: &[u8],
        string: Option<StoredString<'_>>,
        reply: &mut Reply,
    ) -> Outcome {
        match string {
            None => reply.null(),
            Some(StoredString::Plain(bytes)) => self.reply_part(key, bytes, reply),
            Some(StoredString::Packed(entry)) => return self.reply_packed(entry, reply),
        }
        Ok(())
    }

    /// Answers with some bytes of the string at `key`.
    #[inline(always)]
    pub fn reply_part(&self, key: &[u8], part: &[u8], reply: &mut Reply) {
        reply.shared_bulk(part, move || {
            Slice::of(self.stored(self.caller.db, key)?.object()?, part)
        });
    }

    #[inline(never)]
    fn reply_packed(&self, entry: Entry<'_>, reply: &mut Reply) -> Outcome {
        if !self.can_wait_for(entry, reply) {
            reply.bulk(self.unpack(entry)?);
            return Ok(());
        }
        let header = format!("${}\r\n", packed(entry).len());
        let failure = |error, reply: &mut Reply| reply.error(CommandError::from(error).text(""));
        self.read_later(entry, (header.into(), b"\r\n"), failure, reply);
        Ok(())
    }

    /// Adds a packed string and `ending` to a reply whose header begins at `start`. If the string
    /// cannot be read, what `failure` writes takes the place of all three.
    #[inline(never)]
    pub fn append_packed(
        &self,
        entry: Entry<'_>,
        (start, ending): (usize, &'static [u8]),
        failure: impl FnOnce(Unreadable, &mut Reply) + Send + 'static,
        reply: &mut Reply,
    ) {
        if self.can_wait_for(entry, reply) {
            let header = reply.bytes()[start..].to_vec();
            reply.truncate(start);
            return self.read_later(entry, (header, ending), failure, reply);
        }
        match self.unpack(entry) {
            Ok(bytes) => reply.shared_then(&bytes, ending, || None),
            Err(error) => {
                reply.truncate(start);
                failure(error, reply);
            }
        }
    }

    fn can_wait_for(&self, entry: Entry<'_>, reply: &Reply) -> bool {
        packed(entry).is_slow() && reply.accepts_pending() && self.shared.has_pool()
    }

    /// Leaves a pending reply: the string between a header and an ending.
    fn read_later(
        &self,
        entry: Entry<'_>,
        (mut header, ending): (Vec<u8>, &'static [u8]),
        failure: impl FnOnce(Unreadable, &mut Reply) + Send + 'static,
        reply: &mut Reply,
    ) {
        let (string, length) = (packed(entry).share(), packed(entry).len());
        if length > reply.output_budget() {
            return reply.overflow();
        }
        let (origin, promotes) = (self.origin(entry), self.is_read_again(entry));
        let feed = Feed::new(self.client(), self.shared.waker());
        let (packing, sink) = (Arc::clone(&self.shared.packing), Arc::clone(&feed));
        let read = move || {
            if sink.is_cancelled() {
                return;
            }
            let scratch = memory::Scratch::begin();
            let outcome = string.unpack_shared();
            if length < LARGE_VALUE {
                header.reserve_exact(length + ending.len());
            }
            let mut chain = Chain::from(header);
            match outcome {
                Ok(plain) => {
                    if length < LARGE_VALUE {
                        chain.extend(&plain);
                    } else {
                        chain.share(Slice::of(&plain, &plain).expect("it is its own part"));
                    }
                    if promotes {
                        origin.send_read(string, plain);
                    } else {
                        plain.abandon();
                    }
                    chain.extend(ending);
                }
                Err(error) => {
                    origin.send_unreadable(string);
                    let mut reply = Reply::default();
                    failure(error, &mut reply);
                    chain = std::mem::take(reply.chain_mut());
                }
            }
            drop(scratch);
            sink.finish(Some(chain));
        };
        let start = move || {
            (packing.helpers.get().expect("there is a pool").read)(Box::new(read));
        };
        let consumer = Consumer::of_reply(feed, start);
        reply.add_pending(if length <= LONGEST_READ_AHEAD { consumer.eager() } else { consumer });
    }

    fn origin(&self, entry: Entry<'_>) -> Origin {
        Origin::new(self.shared, self.caller.db, entry.key())
    }

    /// Notes a read of a packed string. Returns whether it should come back plain.
    fn is_read_again(&self, entry: Entry<'_>) -> bool {
        let (string, was_idle) = (packed(entry), entry.is_idle());
        entry.set_idle(false);
        let (shared, state) = (self.shared, self.state());
        if was_idle || budget::counted(shared) + string.len() > shared.packing.limit(state) {
            return false;
        }
        let is_tight = state.config.maxmemory > 0 && budget::is_near_limit(shared, state);
        let odds = if is_tight { TIGHT_PROMOTION_ODDS } else { PROMOTION_ODDS };
        string.is_slow() || self.scratch.random.borrow_mut().u32(..odds) == 0
    }

    #[inline(never)]
    fn unpack(&self, entry: Entry<'_>) -> Result<Vec<u8>, Unreadable> {
        let string = packed(entry);
        let outcome = string.unpack();
        match &outcome {
            Ok(bytes) if self.is_read_again(entry) => {
                let (packed, plain) = (string.share(), Arc::new(bytes.clone().into()));
                if string.is_slow() && self.is_nested() {
                    let (key, packed, plain) =
                        (entry.key().into(), packed.clone(), Arc::clone(&plain));
                    self.scratch.promotion.set(Some(Box::new(Promotion { key, packed, plain })));
                }
                self.origin(entry).send_read(packed, plain);
            }
            Ok(_) => {}
            Err(_) => self.origin(entry).send_unreadable(string.share()),
        }
        outcome
    }
}

/// Writes.
impl OpenKey<'_, '_> {
    /// Whether the key holds a string. Another type is an error.
    #[inline]
    pub fn has_string(&self) -> Result<bool, CommandError> {
        match self.entry().map(Entry::kind) {
            Some(Kind::String) => Ok(true),
            Some(_) => Err(CommandError::WrongType),
            None => Ok(false),
        }
    }

    /// The key's string, which becomes plain for the change to come. This may wait for the disk.
    #[inline]
    pub fn string(&mut self) -> Result<Option<&[u8]>, CommandError> {
        if self.entry().is_some_and(|entry| entry.string().is_none()) {
            self.make_plain()?;
        }
        Ok(self.entry().and_then(Entry::string))
    }

    #[cold]
    fn make_plain(&mut self) -> Outcome {
        let (slot, entry) = self.slot.zip(self.entry()).expect("the key exists");
        let string = entry.packed().ok_or(CommandError::WrongType)?;
        let plain = string.unpack().inspect_err(|_| {
            let string = string.share();
            if self.db.is_replay() {
                string.condemn();
            }
            self.db.origin(entry).send_unreadable(string);
        })?;
        let is_loading = self.db.state().loading;
        let table = &mut self.database().table;
        let old = table.unpack(slot, Arc::new(plain.into()));
        // A load compresses even hot values, and an AOF may go on editing this one.
        if is_loading {
            table.mark_tried(slot);
        }
        self.db.shared.lazyfree.discard_value(old);
        Ok(())
    }
}
