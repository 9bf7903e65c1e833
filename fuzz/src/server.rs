//! Commands as lines of text, and a server in this process to run them.

use ostraca::fuzzing::Sandbox;
use ostraca_config::Config;
use ostraca_test_support::Reply;
use ostraca_text::{quote, split_words};
use std::sync::LazyLock;

pub type Request = Vec<Vec<u8>>;

/// A few keys of each type, under the names that `tests/workloads/` uses.
pub const KEYS: &str = "\
MSET k0 hello k1 \"\" n0 10 n1 -1.5 n2 9223372036854775807
SET k2 timed PXAT 99999999999999
RPUSH l0 a b c 1 2 a
RPUSH l1 a
SADD s0 a b c 1 2
SADD s1 1 2 70000
ZADD z0 1 a 2 b 2 c -inf 1 1e300 2
ZADD z1 0 a 0 b
HSET h0 a 1 b 2.5 c text 1 1 2 2
HSET h1 a 1 b 2
HPEXPIREAT h1 99999999999999 FIELDS 1 a
XADD x0 1-1 f a
XADD x0 1-2 f b g 7
XADD x0 2-0 f c
XGROUP CREATE x0 g 0
XREADGROUP GROUP g a COUNT 2 STREAMS x0 >
XGROUP CREATE x1 g $ MKSTREAM
ARINSERT a0 a 1 1.5 a-longer-string
ARMSET a1 2 a 18446744073709551614 b
JSON.SET j0 $ {\"a\":[1,2.5,\"x\"],\"b\":{\"a\":true},\"c\":7}
PFADD p0 a b c
GEOADD g0 13.3 38.1 a 15 37.5 b -179.9 -85 c
BF.INSERT b0 CAPACITY 2 ITEMS a b c
CF.INSERT c0 CAPACITY 4 ITEMS a b c d e
CMS.INITBYDIM m0 3 2
CMS.INCRBY m0 a 2
TOPK.RESERVE t0 2 2 2 0.9
TOPK.ADD t0 a b c a
TDIGEST.CREATE d0 COMPRESSION 2
TDIGEST.ADD d0 1 2 2 7.5
";

/// Three shards, and limits that keep one command's memory and time small.
pub fn config() -> Config {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        let mut config = Config::default();
        (config.workers, config.databases) = (3, 4);
        (config.proto_max_bulk_len, config.busy_reply_threshold) = (1 << 16, 20);
        config
    });
    CONFIG.clone()
}

/// A request for each line that has words. Quotes that do not balance are ordinary bytes.
pub fn requests(text: impl AsRef<[u8]>) -> Vec<Request> {
    let words = |line: &[u8]| {
        split_words(line)
            .unwrap_or_else(|_| line.split(|byte| *byte == b' ').map(Vec::from).collect())
    };
    let lines = text.as_ref().split(|byte| *byte == b'\n');
    lines.map(words).filter(|words| !words.is_empty()).collect()
}

/// The inverse of [`requests`].
pub fn text(requests: &[Request]) -> Vec<u8> {
    let word = |word: &Vec<u8>| {
        let is_bare = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
        if !word.is_empty() && word.iter().all(is_bare) { word.clone() } else { quote(word).into() }
    };
    let line = |words: &Request| words.iter().map(word).collect::<Vec<_>>().join(&b' ');
    requests.iter().map(line).collect::<Vec<_>>().join(&b'\n')
}

/// The replies, which must be well formed, and whether they are all that were due.
pub fn run(server: &Sandbox, requests: &[Request]) -> (Vec<Reply>, bool) {
    let transcript = server.resp(requests);
    (Reply::parse_all(&transcript.replies), !transcript.is_cut_short)
}

/// The reply to one request, unless the server hung up.
pub fn call(server: &Sandbox, words: &[&[u8]]) -> Option<Reply> {
    run(server, &[words.iter().copied().map(Vec::from).collect()]).0.pop()
}

/// What a command has made must be loadable, or a snapshot of it would be lost.
pub fn assert_keys_can_be_restored(server: &Sandbox) {
    let Some(Reply::Array(keys)) = call(server, &[b"KEYS", b"*"]) else { return };
    let dump = |key: &Reply| vec![b"DUMP".into(), key.bytes().into()];
    let (payloads, _) = run(server, &keys.iter().map(dump).collect::<Vec<_>>());
    for (key, payload) in keys.iter().zip(payloads) {
        if let Reply::Bulk(payload) = payload {
            let restored = ostraca_persistence::rdb::restore(&payload, Default::default());
            assert!(restored.is_ok(), "the DUMP of {key:?} does not load");
        }
    }
}
