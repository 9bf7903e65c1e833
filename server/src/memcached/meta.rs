//! The meta commands. The right to recache an item (`W`) is the lease of CACHE.GET, and a stale
//! item (`X`) is one past its freshness.

use super::flags::{self, Facts, Flags};
use super::items::{
    self, Counted, Item, Mode, NOT_A_NUMBER, Store, Stored, UNREADABLE, write_number, write_value,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use ostraca_commands::data::cache::leases::{DEFAULT_LEASE, is_stale, may_lease};
use ostraca_commands::prelude::*;
use ostraca_keyspace::notes;
use ostraca_keyspace::notes::Note;
use ostraca_storage::Extension;

/// A request whose flags are valid.
struct Meta<'a> {
    key: &'a [u8],
    flags: Flags<'a>,
}

/// A whole error line in memcached's protocol.
type ErrorLine = &'static str;

fn with_flags(
    args: Args,
    reply: &mut Reply,
    run: impl FnOnce(Meta, &mut Reply) -> Result<(), ErrorLine>,
) -> Outcome {
    let result = Flags::parse(args).and_then(|flags| run(Meta { key: &args[1], flags }, reply));
    if let Err(line) = result {
        reply.raw(line.as_bytes());
    }
    Ok(())
}

impl Meta<'_> {
    /// A line without a value. `q` hides it if it is the command's usual outcome.
    fn answer(&self, code: &str, is_usual: bool, facts: Facts, reply: &mut Reply) {
        if !(is_usual && self.flags.has(b'q')) {
            reply.raw(code.as_bytes());
            self.flags.write(self.key, facts, reply);
            reply.raw(b"\r\n");
        }
    }

    /// All of a line that may have a value after it, but its end. `states` are the letters that tell
    /// of leases and staleness.
    fn begin_answer(&self, length: usize, facts: Facts, states: &str, reply: &mut Reply) {
        if self.flags.has(b'v') {
            write_number(reply, "VA ", length)
        } else {
            reply.raw(b"HD")
        }
        self.flags.write(self.key, facts, reply);
        reply.raw(states.as_bytes());
    }

    fn answer_with(&self, value: &[u8], facts: Facts, states: &str, reply: &mut Reply) {
        self.begin_answer(value.len(), facts, states, reply);
        if self.flags.has(b'v') { write_value(reply, value, None) } else { reply.raw(b"\r\n") }
    }

    fn version(&self, db: &mut Keyspace) -> Option<u64> {
        self.flags.has(b'c').then(|| items::version(db, self.key))
    }

    /// Whether `C` names a version that the item does not have.
    fn is_outdated(&self, item: Item) -> bool {
        self.flags
            .number::<u64>(b'C')
            .is_some_and(|given| given == 0 || given != item.marks.version)
    }
}

fn seconds_left(db: &Keyspace, deadline: Option<i64>) -> Option<i64> {
    Some(deadline.map_or(-1, |deadline| (deadline - db.now()).max(0).saturating_add(999) / 1000))
}

pub fn get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    with_flags(args, reply, |meta, reply| {
        let Meta { key, flags } = meta;
        let Some(item) = Item::of(db.inspect(key)) else {
            return get_missing(db, args, &meta, reply);
        };
        let (now, idle_seconds, is_stale) =
            (db.now(), db.idle_seconds(item.entry), is_stale(item.entry, db.now()));
        let (old_deadline, new_time) = (item.entry.deadline(), flags.number(b'T'));
        let deadline_for = |letter| match new_time {
            Some(exptime) if flags.is_before(b'T', letter) => items::time(db, exptime),
            _ => old_deadline,
        };
        let recache_at = flags.number(b'R').and_then(|seconds| items::time(db, seconds));
        let is_due =
            deadline_for(b'R').zip(recache_at).is_some_and(|(deadline, time)| deadline < time);
        let seconds_left = seconds_left(db, deadline_for(b't'));
        if !flags.has(b'u') {
            db.touch(item.entry);
        }
        let states = match (notes::get(db, key).is_some(), is_stale) {
            (true, true) => " Z X",
            (true, false) => " Z",
            (false, true) if may_lease(db, args) => " X W",
            (false, true) => " X",
            (false, false) if is_due && may_lease(db, args) => " W",
            (false, false) => "",
        };
        if states.ends_with('W') {
            notes::grant_lease(db, key, now + DEFAULT_LEASE);
        }
        db.stats.counters.cache_stale_answers.add(is_stale.into());
        let version = meta.version(db);
        let item = Item::of(db.peek(key)).expect("it was just seen");
        let (client_flags, size) = (Some(item.marks.flags), Some(item.value.len()));
        let (is_fetched, idle_seconds) = (Some(item.is_fetched), Some(idle_seconds));
        let facts = Facts { version, client_flags, is_fetched, idle_seconds, size, seconds_left };
        let start = reply.mark();
        meta.begin_answer(item.value.len(), facts, states, reply);
        if flags.has(b'v') {
            items::write_item(db, item, (start, UNREADABLE), reply);
        } else {
            reply.raw(b"\r\n");
        }
        if flags.has(b'h') && !flags.has(b'u') {
            items::note_fetch(db, key);
        }
        if let Some(exptime) = new_time {
            items::touch(db, key, exptime);
        }
        Ok(())
    })
}

/// A leased key shows as an empty item, like memcached's placeholder.
fn get_missing(
    db: &mut Keyspace,
    args: Args,
    meta: &Meta,
    reply: &mut Reply,
) -> Result<(), ErrorLine> {
    let (lease, deadline, state) = match (notes::get(db, meta.key), meta.flags.number(b'N')) {
        (Some((Note::Lease(lease), deadline)), _) => (lease, deadline, " Z"),
        (None, Some(exptime)) if may_lease(db, args) => {
            let deadline = items::time(db, exptime).unwrap_or(db.now() + DEFAULT_LEASE);
            (notes::grant_lease(db, meta.key, deadline), deadline, " W")
        }
        _ => {
            meta.answer("EN", true, Facts::default(), reply);
            return Ok(());
        }
    };
    let seconds_left = seconds_left(db, Some(deadline));
    let facts = Facts {
        version: Some(lease),
        client_flags: Some(0),
        is_fetched: Some(false),
        idle_seconds: Some(0),
        size: Some(0),
        seconds_left,
    };
    meta.answer_with(b"", facts, state, reply);
    Ok(())
}

pub fn set(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    with_flags(args, reply, |meta, reply| {
        let flags = meta.flags;
        let store = Store {
            mode: match flags.token(b'M').map(|mode| mode[0].to_ascii_uppercase()) {
                None | Some(b'S') => Mode::Set,
                Some(b'E') => Mode::Add,
                Some(b'R') => Mode::Replace,
                Some(b'A') => Mode::Append,
                Some(b'P') => Mode::Prepend,
                Some(_) => return Err("CLIENT_ERROR invalid mode for ms M token\r\n"),
            },
            value: &args[args.len() - 1],
            flags: flags.number(b'F').unwrap_or(0),
            exptime: flags.number(b'T').unwrap_or(0),
            if_version: flags.number(b'C'),
            version: 0,
            invalidates: flags.has(b'I'),
        };
        let stored = items::store(db, meta.key, &store).or(Err(UNREADABLE))?;
        let code = match stored {
            Stored::Yes => "HD",
            Stored::No => "NS",
            Stored::Exists => "EX",
            Stored::NotFound => "NF",
        };
        let version = if stored == Stored::Yes { meta.version(db) } else { Some(0) };
        meta.answer(code, stored == Stored::Yes, Facts { version, ..Facts::default() }, reply);
        Ok(())
    })
}

/// With `I`, the item stays, as stale.
pub fn delete(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    with_flags(args, reply, |meta, reply| {
        let Meta { key, flags } = meta;
        let code = match Item::of(db.peek(key)) {
            None => {
                let was_leased = matches!(notes::get(db, key), Some((Note::Lease(_), _)));
                items::delete(db, key);
                if was_leased { "HD" } else { "NF" }
            }
            Some(item) if meta.is_outdated(item) => "EX",
            Some(item) if flags.has(b'I') => {
                let deadline = flags
                    .number(b'T')
                    .map_or(Deadline::Keep, |exptime| items::deadline(db, key, exptime));
                let marks = Extension { version: 0, fresh_until: db.now(), ..item.marks };
                let value = db.bytes(item.value).or(Err(UNREADABLE))?.into_owned();
                items::write(db, key, &value, deadline, marks);
                "HD"
            }
            Some(_) => {
                items::delete(db, key);
                "HD"
            }
        };
        meta.answer(code, code == "HD", Facts::default(), reply);
        Ok(())
    })
}

pub fn count(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    with_flags(args, reply, |meta, reply| {
        let Meta { key, flags } = meta;
        let is_increment = match flags.token(b'M').map(|mode| mode[0].to_ascii_uppercase()) {
            None | Some(b'I' | b'+') => true,
            Some(b'D' | b'-') => false,
            Some(_) => return Err("CLIENT_ERROR invalid mode for ma M token\r\n"),
        };
        let mut failure = |code| {
            meta.answer(code, false, Facts::default(), reply);
            Ok(())
        };
        if Item::of(db.peek(key)).is_some_and(|item| meta.is_outdated(item)) {
            return failure("EX");
        }
        let (count, is_new) = match (
            items::count(db, key, is_increment, flags.number(b'D').unwrap_or(1))
                .or(Err(UNREADABLE))?,
            flags.number(b'N'),
        ) {
            (Counted::To(count), _) => (count, false),
            (Counted::NotANumber, _) => return Err(NOT_A_NUMBER),
            (Counted::NotFound, None) => return failure("NF"),
            (Counted::NotFound, Some(exptime)) => {
                let initial = flags.number(b'J').unwrap_or(0);
                if !items::create_counter(db, key, initial, exptime) {
                    return failure("NS");
                }
                (initial, true)
            }
        };
        if let Some(exptime) = flags.number(b'T') {
            items::touch(db, key, exptime);
        }
        let seconds_left = seconds_left(db, db.peek(key).and_then(|entry| entry.deadline()));
        let facts = Facts { version: meta.version(db), seconds_left, ..Facts::default() };
        if is_new || !flags.has(b'q') {
            meta.answer_with(count.to_string().as_bytes(), facts, "", reply);
        }
        Ok(())
    })
}

pub fn debug(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let version = items::version(db, &args[1]);
    let Some(Item { entry, value, .. }) = Item::of(db.peek(&args[1])) else {
        reply.raw(b"EN\r\n");
        return Ok(());
    };
    let (left, idle) = (seconds_left(db, entry.deadline()).unwrap_or(-1), db.idle_seconds(entry));
    let size = entry.plain_block_size().max(value.len());
    let is_encoded = flags::asks_for_base64(args.from(2));
    let key = if is_encoded { BASE64_STANDARD.encode(&args[1]).into() } else { args[1].to_vec() };
    reply.raw(&[b"ME ", key.as_slice()].concat());
    reply.raw(format!(" exp={left} la={idle} cas={version} size={size}\r\n").as_bytes());
    Ok(())
}
