//! `value-compression` and the disk tier. The differential tester and the simulation check that no
//! command can tell.

mod compression;
mod reports;
mod tier;

use ostraca_test_support::{Client, Reply, wait_until};
use std::ops::Range;
use std::sync::LazyLock;

const MIB: u64 = 1 << 20;

type Maker = fn(usize) -> Vec<u8>;

/// About 450 bytes of JSON, in one of two schemas that have no word in common.
fn record(number: usize, is_film: bool) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let (names, words) = if is_film {
        (
            "Title Distributor Director Composer Genre Rating Country Language Studio Source Format Award",
            "Paramount-Pictures Contemporary-Fiction Original-Screenplay Romantic-Comedy Widescreen",
        )
    } else {
        (
            "magnitude_type network_code review_status tsunami_alert epicentre_near detail_url \
             product_types felt_reports azimuthal_gap station_count",
            "automatically_located moment_tensor_solution southern_california phase_data_geoserve",
        )
    };
    let words: Vec<_> = words.split(' ').collect();
    let field =
        |name| format!("\"{name}\":\"{} {}\"", words[random.usize(..words.len())], random.u8(..));
    format!("{{\"id\":{number},{}}}", names.split(' ').map(field).collect::<Vec<_>>().join(","))
        .into()
}

fn film(number: usize) -> Vec<u8> {
    record(number, true)
}

/// Ten of a thousand films.
fn films(number: usize) -> Vec<u8> {
    static FILMS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (0..1000).map(film).collect());
    let mut random = fastrand::Rng::with_seed(number as u64);
    [(); 10].map(|()| FILMS[random.usize(..1000)].as_slice()).concat()
}

fn quake(number: usize) -> Vec<u8> {
    record(number, false)
}

fn noise(number: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

/// 4 KB that no other page has, and that are quick to make.
fn page(number: usize) -> Vec<u8> {
    noise(number, 64).repeat(64)
}

fn try_fill(client: &mut Client, prefix: &str, numbers: Range<usize>, make: Maker) -> Vec<Reply> {
    let set = |number| [b"SET".to_vec(), format!("{prefix}:{number}").into(), make(number)];
    let numbers: Vec<_> = numbers.collect();
    numbers.chunks(256).flat_map(|chunk| client.pipeline(chunk.iter().copied().map(set))).collect()
}

#[track_caller]
fn fill(client: &mut Client, prefix: &str, numbers: Range<usize>, make: Maker) {
    let refusal = try_fill(client, prefix, numbers, make).into_iter().find(Reply::is_error);
    assert!(refusal.is_none(), "{refusal:?}");
}

/// Checks each value that is there and can be read. Returns how many were missing, and how many errors.
#[track_caller]
fn read_back(
    client: &mut Client,
    prefix: &str,
    numbers: Range<usize>,
    make: Maker,
) -> (usize, usize) {
    let (mut missing, mut errors) = (0, 0);
    for chunk in Vec::from_iter(numbers).chunks(256) {
        let replies = client.pipeline(chunk.iter().map(|number| format!("GET {prefix}:{number}")));
        for (number, reply) in chunk.iter().zip(replies) {
            if reply.is_error() {
                assert!(reply.to_string().contains("IOERR"), "{reply}");
                errors += 1;
            } else if reply.is_null() {
                missing += 1;
            } else {
                assert!(reply.bytes() == make(*number), "{prefix}:{number} has other bytes");
            }
        }
    }
    (missing, errors)
}

#[track_caller]
fn wait_for_least(client: &mut Client, field: &str, least: u64) {
    wait_until(&format!("{field} reaches {least}"), || client.info_number(field) >= least);
}
