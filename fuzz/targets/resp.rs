//! A byte that says how the rest is split, and then what a client sends.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::seed;
use ostraca_fuzz::server::{KEYS, Request, requests};
use ostraca_protocol::{Args, Limits, Parsed, Progress, ProtocolError, encode_command, parse};
use ostraca_text::{quote, split_words};

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![b"\x01SET \"a\\x00\\n\" 'it\\'s'\r\n\nPING\n*0\r\n*-1\r\n".to_vec()];
    for (words, piece) in requests(KEYS).iter().zip(0..) {
        let mut seed = vec![piece];
        encode_command(&mut seed, words.iter());
        seeds.push(seed);
    }
    seeds
}

/// The request at `start`, and its end.
fn request(
    input: &[u8],
    start: usize,
    limits: Limits,
) -> Result<Option<(Request, usize)>, ProtocolError> {
    let mut spans = Vec::new();
    let parsed = parse(input, start, limits, &mut spans);
    assert!(spans.is_empty() || matches!(parsed, Ok(Parsed::Array { .. })));
    Ok(match parsed? {
        Parsed::Array { end } => {
            Some((Args::new(input, &spans).iter().map(Vec::from).collect(), end))
        }
        Parsed::Inline { end, words } => Some((words, end)),
        Parsed::Incomplete => None,
    })
}

/// The same, as a connection finds it when the bytes arrive `piece` at a time.
fn request_in_pieces(
    input: &[u8],
    piece: usize,
    limits: Limits,
) -> Result<Option<(Request, usize)>, ProtocolError> {
    let mut progress = Progress::default();
    for arrived in (piece..input.len()).step_by(piece).chain([input.len()]) {
        let parsed = request(&input[..arrived], 0, limits);
        match progress.request_length(&input[..arrived], limits) {
            Ok(None) => assert_eq!(parsed, Ok(None)),
            Ok(Some(length)) => return request(&input[..length], 0, limits),
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

fn check(piece: usize, input: &[u8], limits: Limits) {
    let mut start = 0;
    loop {
        let whole = request(input, start, limits);
        let pieces = request_in_pieces(&input[start..], piece, limits);
        assert_eq!(whole, pieces.map(|found| found.map(|(words, end)| (words, start + end))));
        let Ok(Some((words, end))) = whole else { return };
        assert!(start < end && end <= input.len());

        let mut encoded = Vec::new();
        encode_command(&mut encoded, words.iter());
        let unlimited = Limits { max_bulk: usize::MAX >> 1, authenticated: true };
        assert_eq!(request(&encoded, 0, unlimited), Ok(Some((words.clone(), encoded.len()))));
        let quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
        assert_eq!(split_words(quoted.join(" ").as_bytes()), Ok(words));
        start = end;
    }
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    if let [how, input @ ..] = data {
        let limits = Limits { max_bulk: 1000, authenticated: how & 0x80 == 0 };
        check(usize::from(how & 0x7f) + 1, input, limits);
    }
});
