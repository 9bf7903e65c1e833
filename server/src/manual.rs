//! Keeps `docs/commands.md` the same as the declarations.

use std::fmt::Write;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");

const PREFACE: &str = "# Commands

`UPDATE_DOCS=1 cargo test -p ostraca --lib manual` writes this page from the declarations.
[Compatibility](compatibility.md) lists the differences from Redis.
";

#[test]
fn the_page_is_current() {
    let all = crate::assembly::table().all();
    let mut groups: Vec<_> = all.iter().map(|command| command.group).collect();
    groups.sort_unstable();
    groups.dedup();
    let mut page = String::from(PREFACE);
    for group in groups {
        _ = write!(page, "\n## {group}\n\n| Command | Summary |\n| --- | --- |\n");
        let mut commands: Vec<_> = all.iter().filter(|command| command.group == group).collect();
        commands.sort_by_key(|command| command.full_name.replace('|', " "));
        for command in commands {
            let name = command.full_name.replace('|', " ").to_uppercase();
            let usage = format!("{name} {}", command.syntax).replace('|', "\\|");
            _ = writeln!(page, "| `{}` | {} |", usage.trim_end(), command.summary);
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(PAGE).is_ok_and(|stored| stored == page);
    assert!(is_current, "run UPDATE_DOCS=1 cargo test -p ostraca --lib manual");
}
