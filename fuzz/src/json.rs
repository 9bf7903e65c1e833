//! What the targets for JSON share.

use ostraca_persistence::rdb;
use ostraca_storage::json::{Json, Node, Printer, Style};
use ostraca_storage::{Value, ValueRef};

pub const DOCUMENTS: [&str; 3] = [
    r#"{"a":{"b":[1,2.5,"x"],"c":[[true],{"b":2}]},"long_name":null,"a":{"b":[0]},"d":"abc1"}"#,
    r#"["é\n\u00e9\ud83d\ude00", -0, 1e308, 18446744073709551615, 0.000010, {}, [], false]"#,
    "[[0.5 ,0.10009765625\t,1.5\r],[-70000,123456789.123456789]]",
];

pub fn text(node: Node<'_>, style: Style<'_>) -> String {
    let mut out = Vec::new();
    Printer::new(&mut out, style, usize::MAX).value(node);
    String::from_utf8(out).expect("JSON text is UTF-8")
}

/// What has been accepted must load again, with the same values and the same text.
pub fn assert_round_trips(document: &Json) {
    let payload = rdb::dump(ValueRef::Json(document), true);
    let Ok(Value::Json(restored)) = rdb::restore(&payload, Default::default()) else {
        panic!("a DUMP does not load")
    };
    assert!(restored.node() == document.node());
    assert_eq!(text(restored.node(), Style::default()), text(document.node(), Style::default()));
}
