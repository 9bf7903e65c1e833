//! The declarations, written out for people.
//!
//! Invariant: every directive that the reader knows appears in the reference.

use crate::kinds::word;
use crate::reader::REFUSED;
use crate::setting::{Mark, Role, SETTINGS, Setting};

/// Each active setting with its help, and with its topic if it is the first of that topic.
fn active() -> impl Iterator<Item = (Option<&'static str>, &'static Setting, &'static str)> {
    let mut current = "";
    SETTINGS.iter().filter_map(move |setting| {
        let Role::Active { topic, help } = setting.role else { return None };
        Some(((std::mem::replace(&mut current, topic) != topic).then_some(topic), setting, help))
    })
}

/// Every flag that has an effect, by topic, for `--help`.
pub fn flags_summary() -> String {
    let mut text = String::new();
    for (topic, setting, help) in active() {
        text.extend(topic.map(|topic| format!("\n{topic}:\n")));
        let (name, takes) = (&setting.name, setting.value.takes());
        let default = word(setting.default.as_bytes());
        text += &format!("  --{name} <{takes}>  [default: {default}]\n      {help}\n");
    }
    text
}

/// The Markdown tables of the manual's page on configuration.
pub fn reference() -> String {
    let mut text = String::new();
    for (topic, setting, help) in active() {
        let head = "| Setting | Takes | Default | Meaning |\n| --- | --- | --- | --- |";
        text.extend(topic.map(|topic| format!("\n## {topic}\n\n{head}\n")));
        let notes = [(Mark::Immutable, " Start-up only."), (Mark::Protected, " Protected.")];
        let notes: String = notes.iter().filter(|it| setting.is(it.0)).map(|it| it.1).collect();
        let default = if setting.default.is_empty() { "\"\"" } else { setting.default };
        let (names, takes) = (names(setting), setting.value.takes());
        text += &format!("| {names} | {takes} | `{default}` | {help}{notes} |\n");
    }

    text += "\n## Refused directives\n\nIgnoring these would change what the server does or how \
             safe it is, so it does not start with them.\n\n\
             | Directive | Accepted values | Reason |\n| --- | --- | --- |\n";
    for (name, reason) in REFUSED {
        text += &format!("| `{name}` | | {reason} |\n");
    }
    for setting in SETTINGS.iter() {
        if let Role::Unsupported { reason } = setting.role {
            text += &format!("| {} | `{}` | {reason} |\n", names(setting), setting.value.takes());
        }
    }

    text += "\n## Ignored directives\n\nThese tune parts of Redis or Valkey that ostraca does not \
             have. They are accepted and have no effect. CONFIG GET\nand SET remember their \
             values, and one line of the server log lists those that were given.\n\n";
    let ignored = SETTINGS.iter().filter(|setting| matches!(setting.role, Role::Ignored));
    let mut ignored: Vec<_> = ignored.map(names).collect();
    ignored.sort();
    let rows: Vec<_> = ignored.chunks(3).map(|row| row.join(", ")).collect();
    text + &rows.join(",\n") + ".\n"
}

fn names(setting: &Setting) -> String {
    setting.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ")
}
