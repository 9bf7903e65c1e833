//! A path, a line feed and a document.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::json::{DOCUMENTS, text};
use ostraca_fuzz::{seed, split_once};
use ostraca_storage::json::path::{Budget, Path};
use ostraca_storage::json::{Change, Json, Style};

const STEPS: usize = 50_000;
const PATHS: [&str; 7] = [
    "a.b[0]",
    "$..*",
    "$.a['b',\"c\\\"\"][-1,0]",
    "$[1:-1:2].*",
    "..[?(@.b>=1.5&&(@[0]!=$.a||@==null))]",
    "$..[?@=~'^[a-z]+\\\\d?$']",
    "$.*[?(@[?(@<true)])]",
];

fn seeds() -> Vec<String> {
    PATHS.iter().flat_map(|path| DOCUMENTS.map(|document| format!("{path}\n{document}"))).collect()
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    let (path, document) = split_once(data, b'\n');
    let (Ok(path), Ok(document)) = (str::from_utf8(path), str::from_utf8(document)) else { return };
    let Ok(path) = Path::parse(path) else { return };
    let document = Json::parse(document, None).or(Json::parse(DOCUMENTS[0], None)).unwrap().value;
    let Ok(located) = path.locate(document.node(), &mut Budget::of_steps(STEPS)) else { return };
    let located = Vec::from_iter(located);
    let found = path.select(document.node(), &mut Budget::of_steps(STEPS)).unwrap();
    assert!(found.iter().eq(located.iter().map(|(_, node)| node)));
    assert!(found.len() <= 1 || !path.is_definite());
    let (original, mut copy) = (text(document.node(), Style::default()), document.clone());
    for (location, node) in located.into_iter().take(8) {
        assert!(document.node().at(&location) == Some(node));
        let change = Change::Replace(document.node().copy());
        let inverse = change.inverse(node);
        copy.apply(&location, change);
        assert!(copy.node().at(&location) == Some(document.node()));
        copy.apply(&location, inverse);
    }
    assert_eq!(text(copy.node(), Style::default()), original);
});
