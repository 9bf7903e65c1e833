//! CBOR as RedisJSON saves it, or else a JSON value of an RDB file, from its encoding's version on.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::json::{DOCUMENTS, assert_round_trips};
use ostraca_fuzz::seed;
use ostraca_persistence::rdb;
use ostraca_storage::Value;
use ostraca_storage::json::Json;

/// The type byte, and the ID of `ReJSON-RL` but for its last byte.
const HEAD: &[u8] = b"\x07\x81\x45\xe2\x52\x38\xdf\x91\x2c";
const FOOTER: &[u8] = b"\0\x09\0\0\0\0\0\0\0\0\0";
const CBOR: [&[u8]; 3] = [
    b"\xa2\x61a\x86\xf6\xf5\x24\xf9\x3e\x00\x61x\xfb\x3f\xb9\x99\x99\x99\x99\x99\x9a\x61b\x80",
    b"\x83\xd8\x4d\x44\xff\xff\x2c\x01\xd8\x40\x41\xc8\xd8\x47\x48\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x83\xd8\x54\x42\x66\x2e\xda\x00\x01\x00\x00\x42\x4d\x3e\xd8\x55\x44\xcd\xcc\xcc\x3d",
];

fn seeds() -> Vec<Vec<u8>> {
    let value = |version, body: &[u8]| [&[version, 5, 0x40, body.len() as u8], body].concat();
    let texts = DOCUMENTS.map(|text| value(3, text.as_bytes()));
    CBOR.iter().flat_map(|body| [body.to_vec(), value(4, body)]).chain(texts).collect()
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    if let Some(document) = Json::from_cbor(data) {
        assert_round_trips(&document);
    }
    let payload = [HEAD, data, FOOTER].concat();
    if let Ok(Value::Json(document)) = rdb::restore(&payload, Default::default()) {
        assert_round_trips(&document);
    }
});
