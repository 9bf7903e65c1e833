//! An RDB file, or else the body of a RESTORE payload. Neither needs a checksum.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca::fuzzing::Sandbox;
use ostraca_fuzz::server::{self, KEYS, call, requests, run};
use ostraca_fuzz::{project_path, seed};
use ostraca_persistence::Input;
use ostraca_persistence::rdb::{self, NEWEST_VERSION, Reader, Record, Writer};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Value};
use std::fs;
use std::sync::LazyLock;

const VALKEY_VERSION: u16 = 80;
const FOOTER_SIZE: usize = 10;

/// Encodings that ostraca reads and never writes.
const FOREIGN_SEEDS: [&[u8]; 13] = [
    b"\x00\xc3\x05\x09\x00a\xc0\x00\x00",
    b"\x03\x02\x01a\x031.5\x01b\xfe",
    b"\x0a\x11\x11\0\0\0\x0e\0\0\0\x02\0\0\x02hi\x04\xf3\xff",
    b"\x0b\x0c\x02\0\0\0\x02\0\0\0\x01\0\x07\0",
    b"\x0c\x11\x11\0\0\0\x0e\0\0\0\x02\0\0\x02hi\x04\xf3\xff",
    b"\x0d\x11\x11\0\0\0\x0e\0\0\0\x02\0\0\x02hi\x04\xf3\xff",
    b"\x0e\x01\x11\x11\0\0\0\x0e\0\0\0\x02\0\0\x02hi\x04\xf3\xff",
    b"\x10\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff",
    b"\x11\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff",
    b"\x12\x02\x01\x01x\x02\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff",
    b"\x14\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff",
    b"\x16\x01\x01a\x01b\0\0\0\0\0\x10\0\0",
    b"\x19\0\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81a\x02\x05\x01\0\x01\xff",
];

static SERVER: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new(server::config()));

fn seeds() -> Vec<Vec<u8>> {
    let more = "XADD x0 IDMP p m * f d\nXNACK x0 g FAIL IDS 1 1-1\nXDEL x0 1-2\nSETBIT k1 999 1";
    run(&SERVER, &requests([KEYS, more].concat()));
    let mut seeds = Vec::from(FOREIGN_SEEDS.map(Vec::from));
    for key in call(&SERVER, &[b"KEYS", b"*"]).unwrap().items() {
        let payload = call(&SERVER, &[b"DUMP", key.bytes()]).unwrap();
        seeds.push(payload.bytes()[..payload.bytes().len() - FOOTER_SIZE].into());
    }
    seeds.extend(seeds.iter().flat_map(|seed| with_extremes(seed)).collect::<Vec<_>>());
    for name in [
        "version-1/ostraca-1-0.rdb",
        "version-1/ostraca-1-1.rdb",
        "version-1-filters/ostraca-2-0.rdb",
    ] {
        let file = fs::read(project_path("tests/durability").join(name)).unwrap();
        seeds.push(file[..file.len() - 8].into());
    }
    seeds
}

/// Each byte in turn as the start of the largest length, and of the earliest time.
fn with_extremes(seed: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (1..seed.len()).flat_map(|at| {
        let (before, after_time) = (&seed[..at], seed.get(at + 8..).unwrap_or_default());
        let length = [before, &[0x81], &[0xff; 8], &seed[at + 1..]].concat();
        [length, [before, &i64::MIN.to_le_bytes(), after_time].concat()]
    })
}

/// What to ask of a value, in the key `v`.
fn exercises(value: &Value) -> &'static str {
    match value {
        Value::String(_) => "PFCOUNT v\nPFADD v a b\nPFMERGE w v\nPFDEBUG GETREG v\nAPPEND v a",
        Value::Packed(_) => unreachable!("a decoder makes plain strings"),
        Value::List(_) => "LINSERT v AFTER a b\nLREM v -1 a\nSORT v\nLRANGE v 0 -1\nRPOP v 2",
        Value::Set(_) => "SADD v a 1\nSINTER v v\nSSCAN v 0\nSRANDMEMBER v -3\nSPOP v 2",
        Value::SortedSet(_) => {
            "ZINCRBY v 1 a\nZUNION 2 v v WITHSCORES\nZRANGE v - + BYLEX\nZREMRANGEBYLEX v [a [c\n\
             GEOSEARCH v FROMLONLAT 0 0 BYRADIUS 99999 km WITHCOORD\nGEOHASH v a b\nZPOPMAX v 2"
        }
        Value::Hash(_) => {
            "HGETALL v\nHPTTL v FIELDS 2 a b\nHINCRBY v a 1\nHRANDFIELD v 2\nHPERSIST v FIELDS 1 a"
        }
        Value::Array(_) => {
            "ARINFO v FULL\nARLASTITEMS v 9\nAROP v 0 99 SUM\nARGREP v + - RE a\nARINSERT v a\n\
             ARDEL v 1\nARRING v 3 a b\nARDELRANGE v 9 1\nARSCAN v 0 18446744073709551614"
        }
        Value::Stream(_) => {
            "XINFO STREAM v FULL\nXINFO GROUPS v\nXINFO CONSUMERS v g\nXREVRANGE v + -\n\
             XPENDING v g\nXPENDING v g IDLE 1 - + 9\nXREADGROUP GROUP g a STREAMS v 0\n\
             XREADGROUP GROUP g b COUNT 2 CLAIM 0 STREAMS v >\nXAUTOCLAIM v g c 0 0\n\
             XCLAIM v g a 0 1-1 1-2\nXADD v * f a\nXADD v IDMP p m * f a\nXACKDEL v g IDS 1 1-1\n\
             XREADGROUP GROUP g a STREAMS v >\nXDEL v 1-2\nXINFO STREAM v\nXTRIM v MAXLEN 1\n\
             XGROUP DELCONSUMER v g a\nXINFO GROUPS v"
        }
        Value::Json(_) => {
            "JSON.GET v\nJSON.RESP v\nJSON.ARRPOP v $..*\nJSON.NUMINCRBY v $..* 1\nJSON.DEL v $..a"
        }
        // An add could give these a layer of gigabytes.
        Value::Bloom(it) if it.capacity() > 1000 || it.expansion() > 4 => {
            "BF.DEBUG v\nBF.EXISTS v a"
        }
        Value::Cuckoo(it) if it.shape().expansion > 4 => "CF.COUNT v a\nCF.DEL v a\nCF.COMPACT v",
        Value::Bloom(_) => "BF.INFO v\nBF.EXISTS v a\nBF.SCANDUMP v 0\nBF.DEBUG v\nBF.ADD v a",
        Value::Cuckoo(_) => {
            "CF.INFO v\nCF.COUNT v a\nCF.SCANDUMP v 1\nCF.ADD v a\nCF.DEL v a\nCF.COMPACT v"
        }
        Value::CountMin(_) => "CMS.INFO v\nCMS.INCRBY v a 7\nCMS.MERGE v 2 v c\nCMS.QUERY v a",
        Value::TopK(_) => {
            "TOPK.LIST v WITHCOUNT\nTOPK.INCRBY v a 9 z 1\nTOPK.COUNT v a\nTOPK.LIST v"
        }
        Value::TDigest(_) => {
            "TDIGEST.QUANTILE v 0 0.5 1\nTDIGEST.RANK v 1 2\nTDIGEST.TRIMMED_MEAN v 0.1 0.9\n\
             TDIGEST.ADD v 1 2\nTDIGEST.MERGE v 1 c\nTDIGEST.BYREVRANK v 1\nTDIGEST.INFO v"
        }
    }
}

/// Equal for equal values. A set or hash has no order, so only its bytes are counted.
fn canonical(value: &Value) -> Vec<u8> {
    let mut payload = rdb::dump(value.into(), false);
    if matches!(value, Value::Set(_) | Value::Hash(_)) {
        payload.truncate(payload.len() - FOOTER_SIZE);
        payload.sort_unstable();
    }
    payload
}

fn check_value(value: &Value) {
    let payload = rdb::dump(value.into(), true);
    let restored = rdb::restore(&payload, Limits::default()).expect("a DUMP loads");
    assert_eq!(canonical(&restored), canonical(value));
}

fn check_payload(payload: &[u8]) -> bool {
    _ = rdb::restore_functions(payload);
    let Ok(value) = rdb::restore(payload, Limits::default()) else { return false };
    check_value(&value);
    let mut script = requests(format!("FLUSHALL\nRESTORE v 0\nCOPY v c\n{}", exercises(&value)));
    script[1].push(payload.into());
    let (replies, is_whole) = run(&SERVER, &script);
    assert!(!replies[1].is_error() && (replies.len() == script.len() || !is_whole), "{replies:?}");
    server::assert_keys_can_be_restored(&SERVER);
    true
}

/// A key with its attributes, and its value.
type Key = (String, Vec<u8>);

/// The keys of a file, and a new file of them.
fn read_file(file: &[u8]) -> Option<(Vec<Key>, Vec<u8>)> {
    let (mut keys, mut writer) = (Vec::new(), Writer::new(vec![], NEWEST_VERSION, true).unwrap());
    let mut input = Input::new("file", Box::new(file), 0);
    let read = Reader::read(&mut input, Limits::default(), |record, _| {
        if let Record::Key { key, content, attributes } = record {
            let value = match content {
                Content::Value(value) => value,
                Content::String(string) => string.to_vec().into(),
            };
            writer.key(key, (&value).into(), &attributes).unwrap();
            // A file has no place for the other attributes of the first release's filters.
            let attributes =
                Some(attributes).filter(|_| !matches!(&value, Value::Bloom(it) if it.is_legacy()));
            keys.push((format!("{key:?} {attributes:?}"), canonical(&value)));
        }
        Ok(())
    });
    read.ok().map(|()| (keys, writer.finish().unwrap()))
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    let no_checksum = [0; 8];
    if let Some((keys, copy)) = read_file(&[data, &no_checksum].concat()) {
        assert_eq!(read_file(&copy).expect("a written file loads").0, keys);
    }
    let payload = |version: u16| [data, &version.to_le_bytes(), &no_checksum].concat();
    _ = check_payload(&payload(NEWEST_VERSION)) || check_payload(&payload(VALKEY_VERSION));
});
