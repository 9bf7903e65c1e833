use super::path::{Budget, Exceeded, Path, PathError};
use super::*;
use fastrand::Rng;

fn json(text: &str) -> Json {
    Json::parse(text, None).unwrap().value
}

fn text(node: Node<'_>) -> String {
    let mut out = Vec::new();
    Printer::new(&mut out, Style::default(), usize::MAX).value(node);
    String::from_utf8(out).unwrap()
}

#[derive(Clone)]
enum Model {
    Scalar(String),
    Text(String),
    /// An array's names are not used.
    Container(bool, Vec<(String, Model)>),
}

impl Model {
    fn random(rng: &mut Rng, mut room: usize) -> Self {
        room = rng.usize(..=room);
        match rng.u8(..if room < 2 { 4 } else { 16 }) {
            0 => Self::Scalar((rng.i64(..) >> rng.u8(..64)).to_string()),
            1 => Self::Scalar(rng.choice(["null", "true", "0.25", "-1e300", "7"]).unwrap().into()),
            2 => Self::Text("é\n".repeat(rng.usize(..3))),
            3 => Self::Text("x".repeat(rng.usize(..1500) >> rng.u8(..8))),
            kind => {
                let count = rng.usize(..=room) >> (3 * rng.u8(..3));
                let mut item = |_| (name(rng), Self::random(rng, 2 * room / (count + 1)));
                Self::Container(kind % 2 == 0, (0..count).map(&mut item).collect())
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Scalar(text) => text.clone(),
            Self::Text(text) => format!("{text:?}"),
            Self::Container(is_named, items) => {
                let item = |(name, value): &(String, Self)| {
                    if *is_named { format!("{name:?}:{}", value.text()) } else { value.text() }
                };
                let body = items.iter().map(item).collect::<Vec<_>>().join(",");
                if *is_named { format!("{{{body}}}") } else { format!("[{body}]") }
            }
        }
    }

    /// Makes a random change, and returns it. Its location is added to `location`.
    fn change(&mut self, rng: &mut Rng, location: &mut Vec<Step>) -> Change {
        let new = Self::random(rng, if location.len() > 4 { 0 } else { 200 });
        let value = json(&new.text());
        match self {
            Self::Container(is_named, items) if location.is_empty() || rng.u8(..20) > 0 => {
                let at = rng.usize(..=items.len());
                if at < items.len() && rng.bool() {
                    let name = Step::Name(items[at].0.as_bytes().into());
                    location.push(if *is_named { name } else { Step::Index(at) });
                    items[at].1.change(rng, location)
                } else if !*is_named {
                    let range = at..at + (rng.usize(..=items.len() - at) >> rng.u8(..8));
                    let count = rng.usize(..4);
                    items.splice(range.clone(), vec![(String::new(), new); count]);
                    Change::Splice(range, (0..count).map(|_| value.node().copy()).collect())
                } else if at < items.len() && rng.bool() {
                    items.swap_remove(at);
                    Change::Remove(at)
                } else {
                    let (name, last) = (name(rng), items.len());
                    items.push((name.clone(), new));
                    items.swap(at, last);
                    Change::Insert(at, name.as_bytes().into(), value)
                }
            }
            Self::Text(text) if rng.bool() => {
                let (kept, added) = (text.len(), "\"y".repeat(rng.usize(..300)));
                *text += &added;
                Change::Append(kept, added.as_bytes().into())
            }
            _ => {
                *self = new;
                Change::Replace(value)
            }
        }
    }
}

fn name(rng: &mut Rng) -> String {
    let length = if rng.u8(..40) == 0 { 130 } else { 10 };
    (0..length).map(|_| rng.alphanumeric()).collect()
}

#[test]
fn changes_follow_a_model_spare_clones_and_can_be_taken_back() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let items = (0..seed * 40).map(|_| (name(rng), Model::random(rng, 6)));
        let mut model = Model::Container(seed % 2 == 0, items.collect());
        let (first, mut inverses) = (model.text(), Vec::new());
        let mut document = json(&first);
        let clone = document.clone();
        for round in 0..300 {
            let mut location = Vec::new();
            let change = model.change(rng, &mut location);
            let inverse = change.inverse(document.node().at(&location).unwrap());
            document.apply(&location, change);
            inverses.push((location, inverse));
            if round % 30 == 29 {
                let mut cursor = document.defragment(0);
                while let Some(next @ 1..) = cursor {
                    cursor = document.defragment(next);
                }
                assert!(text(document.node()) == model.text(), "seed {seed}, round {round}");
                assert!(document.node() == json(&model.text()).node());
            }
        }
        for (location, inverse) in inverses.into_iter().rev() {
            document.apply(&location, inverse);
        }
        assert!(text(document.node()) == first && text(clone.node()) == first, "seed {seed}");
    }
}

#[test]
fn a_float_is_the_nearest_to_its_text_and_prints_in_the_fewest_digits() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let (width, whole) = (rng.usize(1..19), rng.i64(..) >> rng.u8(..64) >> rng.u8(..64));
        let input = format!("{whole}.{:0width$}", rng.u64(..) >> rng.u8(..64));
        let (expected, value): (f64, _) = (input.parse().unwrap(), json(&input));
        assert_eq!(value.node().view(), View::Number(Number::Float(expected)), "{input}");
        assert_eq!(text(value.node()), ryu::Buffer::new().format(expected));
        let cbor = Json::from_cbor(&[&[0xfb][..], &expected.to_be_bytes()].concat()).unwrap();
        assert_eq!(text(cbor.node()), text(value.node()));
    }
    let edges = "[-9223372036854775808,18446744073709551615,-0.0,0.0,127,128,-1,0.00001,1e-6]";
    assert_eq!(text(json(edges).node()), edges);
}

#[test]
fn every_narrow_float_survives_a_snapshot_and_its_short_text() {
    for (precision, end) in [(Precision::Half, 0x7c00_u16), (Precision::Brain, 0x7f80)] {
        let floats = (0..end).step_by(3).map(|bits| -precision.read(&bits.to_le_bytes()));
        let exact = format!("{:?}", floats.collect::<Vec<_>>());
        let value = Json::parse(&exact, Some(precision)).unwrap().value;
        assert!(value.node() == json(&exact).node());
        let short = text(value.node());
        assert!(Json::parse(&short, Some(precision)).unwrap().value.node() == value.node());
        let mut saved = Vec::new();
        Printer::for_snapshot(&mut saved).value(value.node());
        let saved = String::from_utf8(saved).unwrap();
        assert!(json(&saved).node() == value.node());
        assert!(text(Json::from_snapshot(&saved).unwrap().node()) == short);
    }
}

#[test]
fn a_repeated_name_keeps_its_first_place_and_its_last_value() {
    for count in [1, 40, 1000] {
        let members = |value| (0..count).map(|n| format!("\"m{n}\":{value}")).collect::<Vec<_>>();
        let document = json(&format!("{{{},{}}}", members(1).join(","), members(2).join(",")));
        assert_eq!(text(document.node()), format!("{{{}}}", members(2).join(",")));
    }
}

#[test]
fn cbor_is_read_with_its_typed_arrays_and_refused_if_json_cannot_hold_it() {
    let read = |bytes: &[u8]| Json::from_cbor(bytes).map(|value| text(value.node()));
    let sound = b"\xa3\x61a\x85\xf6\xf5\x24\xf9\x3e\x00\x61x\x61b\xd8\x4d\x44\xff\xff\x2c\x01\
        \x61c\x82\xd8\x54\x42\x66\x2e\xda\x00\x01\x00\x00\x42\x4d\x3e";
    assert_eq!(
        read(sound).unwrap(),
        r#"{"a":[null,true,-5,1.5,"x"],"b":[-1,300],"c":[[0.1],[0.2]]}"#
    );
    assert!((0..sound.len()).all(|length| read(&sound[..length]).is_none()));
    let deep = [[0x81; MAX_DEPTH].as_slice(), b"\x80"].concat();
    let huge = b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff\x00";
    for bad in [
        &b"\xf9\x7c\x00"[..],
        b"\xa1\x01\x01",
        b"\x61\xff",
        b"\xd8\x4d\x41\x00",
        b"\0\0",
        huge,
        &deep,
    ] {
        assert_eq!(read(bad), None, "{bad:x?}");
    }
    assert!(read(&deep[1..]).is_some());
}

#[test]
fn a_path_is_refused_past_its_length_its_nesting_or_its_steps() {
    let error = |text: String| Path::parse(&text).err();
    assert_eq!(error("a".repeat(path::MAX_LENGTH + 1)), Some(PathError::TooLong));
    assert_eq!(error(format!("$[?{}", "(".repeat(9999))), Some(PathError::TooDeep));
    assert_eq!(error(format!("${}", "[?@".repeat(9999))), Some(PathError::TooDeep));
    let deep = json(&format!("{}{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH)));
    let count = |text: &str, document: &Json| {
        let budget = &mut Budget::of_steps(1 << 20);
        Path::parse(text).unwrap().select(document.node(), budget).map(|found| found.len())
    };
    assert_eq!(count("$..*", &deep), Ok(MAX_DEPTH - 1));
    let down = "[0]".repeat(120);
    let nested = format!("${}{}", format!("{down}[?$").repeat(30), "]".repeat(30));
    for path in ["$..*..*..*..*..*..*", &format!("${}", "[0,0]".repeat(60)), &nested] {
        assert_eq!(count(path, &deep), Err(Exceeded::Steps));
    }
    let letters = json(&format!("[\"{}\"]", "a".repeat(5000)));
    assert_eq!(count("$[?@=~'^(a+)+b']", &letters), Ok(0));
    assert_eq!(count(r"$[?@=~'^\\w+$']", &letters), Ok(1));
    assert_eq!(count("$[?@=~'((a{99}){99}){99}']", &letters), Err(Exceeded::Steps));
}

#[test]
fn records_take_less_memory_than_their_text_however_they_arrive() {
    let record = |n| format!(r#"{{"ID{0}":{n},"P{0}":{n}.25,"tag":"sale"}}"#, n % 2);
    let all = format!("[{}]", (0..5000).map(record).collect::<Vec<_>>().join(","));
    let mut grown = Json::empty_array();
    for n in 0..5000 {
        grown.apply(&[], Change::Splice(n / 2..n / 2, vec![json(&record(n))]));
    }
    assert!(json(&all).heap_bytes() < all.len() && grown.heap_bytes() < all.len());
    grown.apply(&[], Change::Splice(1..4999, Vec::new()));
    assert!(grown.heap_bytes() < 512);
}
