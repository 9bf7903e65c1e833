//! What the clients ask. A few keys and a few kinds of command at a time make them collide.
//!
//! Invariant: a reply follows from the order and the rounds' times alone. So nothing here picks at
//! random, or counts keys that have expired.

use fastrand::Rng;
use ostraca_lua::sha1_hex;
use ostraca_protocol::encode_command;
use std::fmt;

/// In a form, `$s`, `$l`, `$e`, `$z`, `$h` and `$x` are keys meant for a string, list, set, sorted
/// set, hash and stream, and `$k` is any of them. See [`Workload::word`] for the rest.
const FAMILIES: &[(&str, &str)] = &[
    (
        "s",
        "SET $s $v; GET $s; INCR $s; APPEND $s $m; GETDEL $s; SET $s $v NX GET; MGET $s $s $k; \
         MSET $s $v $s $v $s $v; MSETNX $s $v $s $v; INCRBYFLOAT $s 0.5",
    ),
    (
        "s",
        "SET $s $v PX $t; PEXPIRE $k $t; PEXPIRE $k $t; PTTL $k; PERSIST $k; GETEX $s PX $t; \
         INCR $s; EXISTS $k $k",
    ),
    (
        "l",
        "RPUSH $l $v; LPUSH $l $v $v; LPOP $l; LLEN $l; LRANGE $l 0 -1; LMOVE $l $l LEFT RIGHT; \
         LMPOP 2 $l $l RIGHT; LTRIM $l 1 -1; SORT $l DESC STORE $l",
    ),
    (
        "l",
        "BLPOP $l $w; BRPOP $l $l $w; BLMOVE $l $l LEFT RIGHT $w; BLMPOP $w 2 $l $l LEFT COUNT 2; \
         RPUSH $l $v; RPUSH $l $v; LPUSH $l $v $v; LPOP $l; LLEN $l",
    ),
    (
        "e",
        "SADD $e $m $m; SREM $e $m; SMOVE $e $e $m; SMEMBERS $e; SINTER $e $e; SPOP $e 9; \
         SUNIONSTORE $e $e $e; SDIFFSTORE $e $e $e; SINTERCARD 2 $e $e",
    ),
    (
        "z",
        "ZADD $z $v $m; ZINCRBY $z 1 $m; ZPOPMIN $z; ZRANGE $z 0 -1 WITHSCORES; \
         ZUNIONSTORE $z 2 $z $z; ZREMRANGEBYRANK $z 0 0; BZPOPMAX $z $z $w",
    ),
    ("h", "HSET $h $m $v; HINCRBY $h $m 1; HDEL $h $m; HMGET $h $m $m; HLEN $h"),
    ("x", "XADD $x MAXLEN 3 * $m $v; XRANGE $x - +; XREAD BLOCK $W STREAMS $x $x $ $"),
    (
        "s",
        "DEL $k $k $k; UNLINK $k; RENAME $k $k; RENAMENX $k $k; COPY $k $k REPLACE; TYPE $k; \
         KEYS *; PING; PUBLISH news $v",
    ),
    ("s", "KEYS *; KEYS s[01]; SET $s $v; SET $s $v PX $t; DEL $k; RENAME $k $k"),
    ("s", "SELECT $d; SELECT $d; MOVE $k $d; COPY $k $k DB $d; SWAPDB 0 1; $f; SET $s $v"),
    (
        "sl",
        "EVAL $0 2 $l $l; EVAL $1 0 $s $l $v; EVAL $2 2 $s $s $v $t; EVALSHA #0 2 $l $l; \
         EVALSHA #1 0 $s $l $v; SCRIPT LOAD $1; RPUSH $l $v",
    ),
    (
        "l",
        "EVAL $3 2 $l $l $v; EVALSHA #3 1 $l $v; BRPOP $l $l $w; BLMOVE $l $l LEFT RIGHT $w; \
         PEXPIRE $l $t; LPOP $l 9; SLOWLOG RESET",
    ),
    (
        "slzh",
        "SCRIPT LOAD $4; EVALSHA #4 1 $l $z $h $l $m $v; EVAL $4 1 $l $z $h $l $m $v; \
         EVAL $5 1 $s $s $l $v $t; EVAL $5 1 $s $s $l $v $t; EVAL $5 2 $s $l $s $l $v $t; \
         BRPOP $l $l $w; LRANGE $l 0 -1; GET $s; ZRANGE $z 0 -1",
    ),
    (
        "sl",
        "SCRIPT LOAD $5; EVALSHA #5 1 s0 s0 l0 $v $t; EVALSHA #5 1 $s $s $l $v $t; \
         EVAL $5 1 $s $s $l $v $t; APPEND $s $m; BLMOVE $l $l LEFT RIGHT $w",
    ),
    ("sl", "AUTH low -; AUTH high -; RESET; EVAL $1 0 $s $l $v; GET $s; LLEN $l"),
];

/// The second and the last two touch keys that they do not declare. Those two start over if such a
/// key is on another shard.
const SCRIPTS: [&str; 6] = [
    "local v = redis.call('LPOP', KEYS[1]) if v then redis.call('RPUSH', KEYS[2], v) end return v",
    "redis.call('INCR', ARGV[1]) return redis.call('RPUSH', ARGV[2], ARGV[3])",
    "redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return redis.call('GET', KEYS[2])",
    "local call = redis.call for _, key in ipairs(KEYS) do call('RPUSH', key, ARGV[1]) end \
     call('PUBLISH', 'news', ARGV[1]) return call('EXISTS', unpack(KEYS))",
    "local v = redis.call('LPOP', KEYS[1]) redis.call('RPUSH', KEYS[1], ARGV[5], ARGV[5]) \
     redis.call('ZINCRBY', ARGV[1], 1, ARGV[4]) redis.call('HINCRBY', ARGV[2], ARGV[4], 1) \
     return {v, redis.call('LPUSH', ARGV[3], ARGV[5])}",
    "local old = redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[4], 'GET') \
     redis.call('PUBLISH', 'news', ARGV[3]) redis.pcall('RPUSH', ARGV[2], ARGV[3]) \
     return {old, redis.call('APPEND', ARGV[1], 1)}",
];

/// With purges come walks, snapshots and a script that starts over, which must all agree with them.
const PURGES: &str = "CACHE.PURGE *; CACHE.PURGE ?0; CACHE.PURGE [sl]*; SET $k $v; SET $s $v; \
    EXISTS $k $k; KEYS *; KEYS ?0; BGREWRITEAOF; EVAL $5 1 $s $s $l $v $t";

const UPKEEP: &[&str] = &["BGSAVE", "BGREWRITEAOF", "SAVE", "WAITAOF 1 0 40"];
const SWITCHES: &[&str] = &[
    "CONFIG SET appendonly yes",
    "CONFIG SET appendonly no",
    "CONFIG SET appendfsync always",
    "CONFIG SET appendfsync no",
];

#[derive(Clone, Default)]
pub struct Request {
    words: Vec<String>,
    /// Which word says how long it may block, and the milliseconds.
    timeout: Option<(usize, i64)>,
}

impl Request {
    pub fn name(&self) -> &str {
        &self.words[0]
    }

    /// It changes no data, and its reply depends on the disk.
    pub fn is_upkeep(&self) -> bool {
        matches!(self.name(), "BGSAVE" | "BGREWRITEAOF" | "SAVE" | "WAITAOF" | "CONFIG")
    }

    /// Its reply's items come in no particular order.
    pub fn is_unordered(&self) -> bool {
        matches!(self.name(), "SMEMBERS" | "SINTER" | "SPOP" | "KEYS")
    }

    /// The milliseconds for which it may block, if there is a limit.
    pub fn patience(&self) -> Option<i64> {
        self.timeout.map(|(_, milliseconds)| milliseconds).filter(|it| *it > 0)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_command(out, self.words.iter());
    }

    /// For the oracle, which has no disk, and is told where a wait ends.
    pub fn encode_untimed(&self, out: &mut Vec<u8>) {
        if self.is_upkeep() {
            return encode_command(out, ["PING"].iter());
        }
        let is_timeout = |index| self.timeout.is_some_and(|(at, _)| at == index);
        let words = self.words.iter().enumerate();
        encode_command(out, words.map(|(at, word)| if is_timeout(at) { "0" } else { word }));
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.words.join(" "))
    }
}

pub struct Workload {
    random: Rng,
    forms: Vec<&'static str>,
    /// The first letters of the keys in use.
    prefixes: Vec<char>,
    keys_per_prefix: u8,
    last_value: u64,
    /// The clients may change the AOF's settings, which voids its promises.
    pub switches_aof: bool,
    pub purges: bool,
}

impl Workload {
    pub fn new(mut random: Rng) -> Self {
        let count = random.usize(1..=5);
        let families = random.choose_multiple(FAMILIES.iter(), count);
        Self {
            forms: families.iter().flat_map(|(_, forms)| forms.split("; ")).collect(),
            prefixes: families.iter().flat_map(|(prefixes, _)| prefixes.chars()).collect(),
            keys_per_prefix: random.u8(2..=4),
            last_value: 0,
            switches_aof: random.u8(..8) == 0,
            purges: false,
            random,
        }
    }

    pub fn add_purges(&mut self) {
        self.purges = true;
        self.forms.extend(PURGES.split("; "));
    }

    /// One request, or a whole transaction.
    pub fn next(&mut self) -> Vec<Request> {
        match self.random.u8(..40) {
            0 => vec![self.one_of(UPKEEP)],
            1 if self.switches_aof => vec![self.one_of(SWITCHES)],
            2..6 => self.transaction(),
            _ => vec![self.command()],
        }
    }

    fn transaction(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        if self.random.bool() {
            requests.extend([self.request("WATCH $k $k"), self.request("EXISTS $k")]);
        }
        requests.push(self.request("MULTI"));
        let count = self.random.u8(1..=4);
        let fits =
            |it: &Request| !it.is_unordered() && !it.is_upkeep() && it.name() != "CACHE.PURGE";
        requests.extend((0..count).map(|_| self.command()).filter(fits));
        requests.push(self.one_of(&["EXEC", "EXEC", "EXEC", "EXEC", "EXEC", "DISCARD"]));
        requests
    }

    fn command(&mut self) -> Request {
        let form = self.forms[self.random.usize(..self.forms.len())];
        self.request(form)
    }

    fn one_of(&mut self, forms: &[&str]) -> Request {
        let form = forms[self.random.usize(..forms.len())];
        self.request(form)
    }

    pub fn request(&mut self, form: &str) -> Request {
        let mut request = Request::default();
        for word in form.split(' ') {
            let word = if let "$w" | "$W" = word {
                let seconds = self.random.choice([0.0, 0.0078125, 0.015625, 0.03125]).unwrap();
                let milliseconds = (seconds * 1000.0) as i64;
                request.timeout = Some((request.words.len(), milliseconds));
                if word == "$w" { f64::to_string(&seconds) } else { milliseconds.to_string() }
            } else {
                self.word(word)
            };
            request.words.push(word);
        }
        request
    }

    fn word(&mut self, word: &str) -> String {
        let random = &mut self.random;
        let script = |digit: &u8| SCRIPTS[usize::from(digit - b'0')];
        match word.as_bytes() {
            b"$v" => {
                self.last_value += 1;
                self.last_value.to_string()
            }
            b"$m" => random.choice(["a", "b", "c", "1", "2"]).unwrap().into(),
            b"$t" => random.choice([1, 2, 5, 20, 80, 60_000]).unwrap().to_string(),
            b"$d" => random.u8(..2).to_string(),
            b"$f" => random.choice(["FLUSHDB", "FLUSHALL"]).unwrap().into(),
            [b'$', digit @ b'0'..=b'9'] => script(digit).into(),
            [b'#', digit] => String::from_utf8(sha1_hex(script(digit).as_bytes()).into()).unwrap(),
            [b'$', letter] => {
                let any = *random.choice(&self.prefixes).unwrap();
                let prefix = if *letter == b'k' { any } else { char::from(*letter) };
                format!("{prefix}{}", random.u8(..self.keys_per_prefix))
            }
            _ => word.into(),
        }
    }
}
