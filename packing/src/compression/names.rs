//! Tells a key's family from the words of its name: `app:user:42:cart` is of `app user cart`.

/// Later words are more likely to be data, such as the title in a page's path.
const MOST_WORDS: usize = 4;
const LONGEST_WORD: usize = 24;
const LONGEST_READ: usize = 128;

/// The family of the keys that have no words, or whose own family has too few values.
pub(super) const COMMON: u64 = 0;

/// The letters of a part such as `user`, `v2` or `key0017`. An id has none, in hexadecimal too.
fn word(part: &[u8]) -> Option<&[u8]> {
    let (letters, rest) =
        part.split_at(part.iter().take_while(|it| it.is_ascii_alphabetic()).count());
    let is_id = part.len() >= 4 && part.iter().all(u8::is_ascii_hexdigit);
    let is_word =
        (1..=LONGEST_WORD).contains(&letters.len()) && rest.iter().all(u8::is_ascii_digit);
    (is_word && !is_id).then_some(letters)
}

pub(super) fn family_of(key: &[u8]) -> u64 {
    let key = &key[..key.len().min(LONGEST_READ)];
    let parts = || key.split(|byte| !byte.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    // Unless an id comes earlier, the last part is the id, as in `user:alice`.
    let count = parts().count();
    let has_id = parts().any(|part| word(part) != Some(part));
    let words = parts().take(if has_id { count } else { count.saturating_sub(1) }).filter_map(word);
    words
        .take(MOST_WORDS)
        .fold(COMMON, |hash, word| xxhash_rust::xxh3::xxh3_64_with_seed(word, hash))
}

#[test]
fn keys_that_differ_only_in_their_ids_are_one_family() {
    let families: [&[&str]; 8] = [
        &["17", "550e8400-e29b-41d4-a716-446655440000", "beef", "plain", ""],
        &["user:1", "user:alice", "user:{77}", "user_2", "user0003"],
        &["user:1:cart", "user:8f3a9c01:cart"],
        &["user:1:profile"],
        &["app:films:1", "app:films:200"],
        &["app:quakes:1"],
        &["memtier-1", "memtier-999"],
        &[":1:views.cache.page.GET.9f86d081", ":1:views.cache.page.GET.60303ae2.en"],
    ];
    let mut seen = Vec::new();
    for keys in families {
        let family = family_of(keys[0].as_bytes());
        assert!(keys.iter().all(|key| family_of(key.as_bytes()) == family), "{keys:?}");
        assert!(!seen.contains(&family), "{keys:?}");
        seen.push(family);
    }
    assert_eq!(seen[0], COMMON);
}
