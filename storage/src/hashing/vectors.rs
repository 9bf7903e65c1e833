//! SipHash-1-3 of eight keys at once, four to an AVX2 register.
//!
//! Compilers do not vectorise it unaided. With 14-byte keys at pipeline 64, it saves about 6% of
//! the instructions of a GET.
#![allow(unsafe_code)]

use super::HASH_BATCH;
use std::arch::x86_64::*;

/// None unless the keys have the same number of whole words, and the processor can.
#[inline]
pub fn hash(secret: (u64, u64), keys: &[&[u8]; HASH_BATCH]) -> Option<[u64; HASH_BATCH]> {
    let differences = keys.iter().fold(0, |bits, key| bits | key.len() ^ keys[0].len());
    // SAFETY: the processor has the one feature that the function asks for.
    (differences < 8 && keys[0].len() >= 8 && is_x86_feature_detected!("avx2"))
        .then(|| unsafe { side_by_side(secret, keys) })
}

#[target_feature(enable = "avx2")]
fn side_by_side((k0, k1): (u64, u64), keys: &[&[u8]; HASH_BATCH]) -> [u64; HASH_BATCH] {
    let all = |word: u64| _mm256_set1_epi64x(word as i64);
    let start = |text: &[u8; 8], secret| all(u64::from_be_bytes(*text) ^ secret);
    let start = [
        start(b"somepseu", k0),
        start(b"dorandom", k1),
        start(b"lygenera", k0),
        start(b"tedbytes", k1),
    ];
    let mut states = [start; 2];
    let (halves, _) = keys.as_chunks::<4>();
    for at in 0..keys[0].len() / 8 {
        for (state, keys) in states.iter_mut().zip(halves) {
            absorb(state, gather(keys, |key| u64::from_le_bytes(key.as_chunks().0[at])));
        }
    }
    for (state, keys) in states.iter_mut().zip(halves) {
        let ends = gather(keys, |key| u64::from_le_bytes(*key.last_chunk().expect("a word")));
        let lengths = gather(keys, |key| key.len() as u64);
        let left_over = _mm256_slli_epi64::<3>(_mm256_and_si256(lengths, all(7)));
        let rests = _mm256_srlv_epi64(ends, _mm256_sub_epi64(all(64), left_over));
        absorb(state, _mm256_or_si256(rests, _mm256_slli_epi64::<56>(lengths)));
        state[2] = _mm256_xor_si256(state[2], all(0xff));
    }
    for _ in 0..3 {
        round(&mut states[0]);
        round(&mut states[1]);
    }
    let finish = |[a, b, c, d]: [__m256i; 4]| {
        _mm256_xor_si256(_mm256_xor_si256(a, b), _mm256_xor_si256(c, d))
    };
    // SAFETY: both types are 64 bytes of plain integers.
    unsafe { std::mem::transmute([finish(states[0]), finish(states[1])]) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn gather(keys: &[&[u8]; 4], word: impl Fn(&[u8]) -> u64) -> __m256i {
    let word = |lane: usize| word(keys[lane]) as i64;
    _mm256_set_epi64x(word(3), word(2), word(1), word(0))
}

#[inline]
#[target_feature(enable = "avx2")]
fn absorb(state: &mut [__m256i; 4], words: __m256i) {
    state[3] = _mm256_xor_si256(state[3], words);
    round(state);
    state[0] = _mm256_xor_si256(state[0], words);
}

#[inline]
#[target_feature(enable = "avx2")]
fn round([a, b, c, d]: &mut [__m256i; 4]) {
    let swap_halves = |words| _mm256_shuffle_epi32::<0b10_11_00_01>(words);
    mix::<13, 51>(a, b);
    *a = swap_halves(*a);
    mix::<16, 48>(c, d);
    mix::<21, 43>(a, d);
    mix::<17, 47>(c, b);
    *c = swap_halves(*c);
}

/// `LEFT` and `RIGHT` add up to 64, and make one rotation.
#[inline]
#[target_feature(enable = "avx2")]
fn mix<const LEFT: i32, const RIGHT: i32>(sum: &mut __m256i, other: &mut __m256i) {
    *sum = _mm256_add_epi64(*sum, *other);
    let rotated =
        _mm256_or_si256(_mm256_slli_epi64::<LEFT>(*other), _mm256_srli_epi64::<RIGHT>(*other));
    *other = _mm256_xor_si256(rotated, *sum);
}
