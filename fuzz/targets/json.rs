//! JSON text. Its first byte may ask for a precision.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::json::{DOCUMENTS, assert_round_trips, text};
use ostraca_fuzz::seed;
use ostraca_storage::json::{Json, Precision, Style};
use serde_json::Value;

fuzz_target!(init: seed(|| DOCUMENTS.into()), |data: &[u8]| {
    let (precision, data) = match data {
        [b'H', rest @ ..] => (Some(Precision::Half), rest),
        [b'B', rest @ ..] => (Some(Precision::Brain), rest),
        [b'S', rest @ ..] => (Some(Precision::Single), rest),
        _ => (None, data),
    };
    let Ok(input) = str::from_utf8(data) else { return };
    let (ours, theirs) = (Json::parse(input, precision), serde_json::from_str::<Value>(input));
    assert_eq!(Json::from_snapshot(input).is_ok(), theirs.is_ok());
    assert!(ours.is_ok() == theirs.is_ok() || precision.is_some() && ours.is_err());
    let (Ok(ours), Ok(theirs)) = (ours, theirs) else { return };
    assert_round_trips(&ours.value);
    let pretty = Style { indent: b"\t", newline: b"\n", space: b" " };
    for style in [Style::default(), pretty] {
        let printed: Value = serde_json::from_str(&text(ours.value.node(), style)).unwrap();
        assert!(printed == theirs || precision.is_some());
    }
});
