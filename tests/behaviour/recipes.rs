//! Runs every conversation in `docs/recipes.md`, and expects the replies that the page shows.

use ostraca_test_support::{Server, at_1_and_4_workers};

const PAGE: &str = include_str!("../../docs/recipes.md");

#[test]
fn every_recipe_goes_as_the_page_says() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        for recipe in PAGE.split("\n## ").skip(1) {
            server.client().ok("FLUSHALL");
            assert!(converse(&server, recipe) > 0, "no commands in {recipe}");
        }
    });
}

/// Returns how many replies it checked.
fn converse(server: &Server, recipe: &str) -> usize {
    let (mut first, mut other, mut checked) = (server.client(), server.client(), 0);
    let blocks = recipe.split("```").skip(1).step_by(2);
    let mut lines = blocks.flat_map(|block| block.lines().skip(1));
    // A lease's token is never the same, so the page calls the latest one TOKEN.
    let mut token = String::new();
    while let Some(line) = lines.next() {
        let (prompt, rest) = line.split_once(' ').expect("a prompt");
        let client = if prompt.starts_with("other") { &mut other } else { &mut first };
        let mut expected = rest;
        if prompt.ends_with('>') {
            client.send(rest.replace("TOKEN", &token));
            expected = lines.next().expect("a reply");
        }
        if expected == "(waits)" {
            server.client().wait_for_info("blocked_clients", "1");
        } else {
            let reply = client.read();
            if expected.ends_with(" TOKEN]") {
                token = reply.items()[2].text();
            }
            let (reply, expected) = (reply.to_string(), expected.replace("TOKEN", &token));
            assert!(expected.split(" or ").any(|choice| choice == reply), "{line} gave {reply}");
            checked += 1;
        }
    }
    checked
}
