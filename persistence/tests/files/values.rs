use fastrand::Rng;
use ostraca_persistence::Input;
use ostraca_persistence::rdb::{
    self, Attributes, Chunk, PayloadError, Reader, Record, Usage, Writer,
};
use ostraca_storage::collections::{Deadline, End, Hash, Limits, List, Set, SortedSet};
use ostraca_storage::sketch::{Sketch, bloom, count_min, cuckoo, t_digest, top_k};
use ostraca_storage::stream::{Group, Id, Stream};
use ostraca_storage::{Content, Extension, Value};

fn values() -> Vec<Value> {
    let limits = &Limits::default();
    let words = ["", "7", "-129", "70000", "007", "9000000000", &"ab".repeat(25)]
        .map(|word| word.as_bytes().to_vec());
    let mut list = List::default();
    let mut hash = Hash::default();
    let mut stream = Stream::default();
    for (word, index) in words.iter().zip(1..) {
        list.push(End::Back, word, limits);
        hash.insert(word, b"value", Deadline::At(index), limits);
        let fields = [(&words[index as usize / 4][..], &word[..])];
        stream.append(Id::new(index << 12, 9 - index), fields.into_iter(), Default::default());
    }
    let plain_stream = stream.clone();
    let mut group = Group::new(Id::new(3, 0), Some(2));
    group.add_consumer(b"consumer", 5, -1);
    group.deliver(Id::new(1, 0), b"consumer", 4, 2);
    group.release(Id::new(2, 0), 1);
    stream.add_group(b"group", group);
    stream.producers_mut().record(b"producer", b"message", Id::new(1, 0));
    let mut legacy = bloom::Filter::legacy(0.01, 10, 2).unwrap();
    let mut bloom = bloom::Filter::new(0.01, 10, 2, true, u64::MAX).unwrap();
    let mut cuckoo = cuckoo::Filter::new(cuckoo::Shape::new(8, 2, 5, 2), u64::MAX).unwrap();
    let mut counters = count_min::Counters::new(5, 2, u64::MAX).unwrap();
    let shape = top_k::Shape { width: 3, depth: 2, decay: 0.9 };
    let mut ranking = top_k::Ranking::new(3, shape, u64::MAX).unwrap();
    let mut digest = t_digest::Digest::new(5, u64::MAX).unwrap();
    for item in [&b""[..], b"\0nul", b"item"] {
        legacy.add(item, u64::MAX).unwrap();
        bloom.add(item, u64::MAX).unwrap();
        cuckoo.add(item, u64::MAX).unwrap();
        counters.add(item, 3);
        ranking.add(item, 2);
        digest.add(t_digest::Centroid { mean: item.len() as f64, weight: 1 }).unwrap();
    }
    let scores = words.iter().map(|word| (&word[..], word.len() as f64 / 3.0));
    let sorted_set = SortedSet::from_pairs(scores, limits);
    let set = Set::from_members(&words, limits);
    let strings = words.iter().map(|word| word.clone().into());
    [
        list.into(),
        hash.into(),
        set.into(),
        sorted_set.into(),
        stream.into(),
        plain_stream.into(),
        Sketch::new(legacy).into(),
        Sketch::new(bloom).into(),
        Sketch::new(cuckoo).into(),
        Sketch::new(counters).into(),
        Sketch::new(ranking).into(),
        Sketch::new(digest).into(),
    ]
    .into_iter()
    .chain(strings)
    .collect()
}

fn dump(value: &Value) -> Vec<u8> {
    rdb::dump(value.into(), true)
}

/// With the checksum that means none.
fn restore_unsummed(body: &[u8], version: u8) -> Result<Value, PayloadError> {
    rdb::restore(&[body, &[version], &[0; 9]].concat(), Limits::default())
}

#[test]
fn a_file_keeps_every_value_and_attribute() {
    let attributes = |index: usize, value: &Value| Attributes {
        database: index % 3,
        deadline: index.is_multiple_of(3).then_some(1 << 41),
        extension: matches!(value, Value::String(_)).then_some(Extension {
            flags: 1,
            version: 2,
            fresh_until: 3,
        }),
        usage: [Usage::Frequency(9), Usage::IdleSeconds(1 << 20)].get(index).copied(),
    };
    let values = values();
    let mut chunk = Chunk::new(true);
    let mut writer = Writer::new(Vec::new(), rdb::NEWEST_VERSION, true).unwrap();
    for (index, value) in values.iter().enumerate() {
        chunk.key(&[index as u8], value.into(), &attributes(index, value));
        writer.chunk(&chunk.take(0)).unwrap();
        writer.key(&[index as u8], value.into(), &attributes(index, value)).unwrap();
    }
    let file = writer.finish().unwrap();
    let mut count = 0;
    let mut input = Input::new("file", Box::new(&file[..]), 0);
    let read = Reader::read(&mut input, Limits::default(), |record, _| {
        let Record::Key { key: &[index], content, attributes: read } = record else { panic!() };
        let written = &values[usize::from(index)];
        let value = match content {
            Content::Value(value) => value,
            Content::String(string) => string.to_vec().into(),
        };
        assert_eq!((dump(&value), read), (dump(written), attributes(index.into(), written)));
        count += 1;
        Ok(())
    });
    assert!(read.is_ok() && count == 2 * values.len());
}

#[test]
fn a_payload_states_the_oldest_version_that_holds_it() {
    let versions: Vec<_> =
        values().iter().map(dump).map(|payload| payload[payload.len() - 10]).collect();
    assert_eq!(versions[..6], [9, 12, 9, 9, 14, 9]);
}

#[test]
fn ziplists_of_every_item_form_are_read() {
    let items: &[&[u8]] =
        &[b"\x02hi", b"\x40\x01x", b"\xf3", b"\xfe\xff", b"\xc0\x00\x80", b"\xf0\x00\x00\x80"];
    let body: Vec<u8> = items.iter().flat_map(|item| [&[0], *item].concat()).collect();
    let size = body.len() as u8 + 11;
    let ziplist = [&[14, 1, size, size, 0, 0, 0, 0, 0, 0, 0, 6, 0], &body[..], &[0xff]].concat();
    let Ok(Value::List(list)) = restore_unsummed(&ziplist, 9) else { panic!() };
    assert!(list.iter().eq(["hi", "x", "2", "-1", "-32768", "-8388608"].map(str::as_bytes)));
}

#[test]
fn claimed_lengths_reserve_nothing() {
    let huge = [0x81, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
    for kind in 0..=30 {
        for prefix in [&[][..], &[0xc3], &[0xc3, 2], &[1]] {
            let body = [&[kind], prefix, &huge, &[0, b'a']].concat();
            assert!(restore_unsummed(&body, 14).is_err() || prefix == [1], "{body:?}");
        }
    }
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_sound_value() {
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for value in values() {
        let payload = rdb::dump((&value).into(), random.bool());
        for _ in 0..3000 {
            let mut body = payload[..payload.len() - 10].to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..body.len());
                body[at] = [random.u8(..), random.u8(..30), body[at] ^ 1][random.usize(..3)];
            }
            if let Ok(value) = restore_unsummed(&body, 14) {
                assert_eq!(
                    dump(&rdb::restore(&dump(&value), Limits::default()).unwrap()).len(),
                    dump(&value).len()
                );
                accepted += 1;
            }
        }
        let mut flipped = payload;
        flipped[0] ^= 1;
        assert_eq!(rdb::restore(&flipped, Limits::default()).err(), Some(PayloadError::Footer));
    }
    assert!(accepted > 1000);
}

fn restored_hash(body: &[u8], version: u8) -> Vec<(String, usize, Option<u64>)> {
    let Ok(Value::Hash(hash)) = restore_unsummed(body, version) else { panic!("no hash") };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut fields: Vec<_> =
        hash.iter().map(|it| (text(it.name), it.value.len(), it.deadline)).collect();
    fields.sort();
    fields
}

#[test]
fn a_zipmap_is_read_with_its_long_and_padded_values() {
    let payload = |count: u8| {
        let long = [&b"\x01b\xfe\x2c\x01\0\0\0"[..], &[b'x'; 300]].concat();
        let map = [&[count][..], b"\x01a\x02\x03vv---", &long, b"\xff"].concat();
        [&[9, 0x40 | (map.len() >> 8) as u8, map.len() as u8][..], &map].concat()
    };
    // 254 stands for a count that was not kept.
    for count in [2, 254] {
        assert_eq!(
            restored_hash(&payload(count), 3),
            [("a".into(), 2, None), ("b".into(), 300, None)]
        );
    }
    assert_eq!(restore_unsummed(&payload(3), 3).err(), Some(PayloadError::Body));
}

#[test]
fn field_deadlines_of_a_prerelease_of_redis_7_4_are_read() {
    let deadline = 4_000_000_000_000_u64;
    let expected = [("a".into(), 1, Some(deadline)), ("b".into(), 1, None)];
    let table = [&b"\x16\x02\x81"[..], &deadline.to_be_bytes(), b"\x01a\x01v\0\x01b\x01w"].concat();
    assert_eq!(restored_hash(&table, 12), expected);
    let start = b"\x17\x1f\x1f\0\0\0\x06\0\x81a\x02\x81v\x02\xf4";
    let packed =
        [&start[..], &deadline.to_le_bytes(), b"\x09\x81b\x02\x81w\x02\0\x01\xff"].concat();
    assert_eq!(restored_hash(&packed, 12), expected);
}

#[test]
fn both_widths_of_a_back_length_are_read() {
    for (size, short) in [(16_383, &b"\x7f\xff"[..]), (2_097_151, b"\x7f\xff\xff")] {
        let long = [&[0][..], &vec![0xff; short.len()]].concat();
        for back_length in [short, &long] {
            let text = vec![b'a'; size - 5];
            let items = [
                &[0xf0][..],
                &(text.len() as u32).to_le_bytes(),
                &text,
                back_length,
                b"\x81x\x02\xff",
            ]
            .concat();
            let total = items.len() as u32 + 6;
            let body = [
                &b"\x12\x01\x02\x80"[..],
                &total.to_be_bytes(),
                &total.to_le_bytes(),
                &[2, 0],
                &items,
            ]
            .concat();
            let Ok(Value::List(list)) = restore_unsummed(&body, 11) else { panic!("no list") };
            assert!(list.iter().eq([&text[..], b"x"]));
        }
    }
}
