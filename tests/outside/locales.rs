//! SORT ALPHA and Lua's comparisons follow `locale-collate`, or else the environment, as in Redis.

use crate::output_of;
use ostraca_test_support::Launch;
use std::process::Command;

#[test]
fn text_is_ordered_by_the_locale_as_in_redis() {
    let folder = tempfile::tempdir().unwrap();
    let mut compile = Command::new("localedef");
    compile.args(["-i", "en_US", "-f", "UTF-8"]).arg(folder.path().join("en_US.UTF-8"));
    output_of(&mut compile, b"");
    let environment = format!("env LOCPATH={} LC_ALL=en_US.UTF-8", folder.path().display());

    for launch in [Launch::redis(), Launch::ostraca().workers(4)] {
        let server = launch.under(&environment).start();
        let mut client = server.client();
        client.check("RPUSH names b A é z a B", "6");
        client.ok("MSET w:a Z w:b y w:A x w:B W w:z V w:é u");
        for (setting, is_english) in [(None, true), (Some("C"), false), (Some("en_US.UTF-8"), true)]
        {
            if let Some(name) = setting {
                client.ok(["CONFIG", "SET", "locale-collate", name]);
            }
            let (sorted, weighed) = if is_english {
                ("a A b B é z", "é z B A b a")
            } else {
                ("A B a b z é", "z B a é A b")
            };
            assert_eq!(client.call("SORT names ALPHA").texts().join(" "), sorted);
            assert_eq!(client.call("SORT names BY w:* ALPHA").texts().join(" "), weighed);
            client.check(["EVAL", "return tostring('a' < 'B')", "0"], &is_english.to_string());
            // What is stored must not depend on the machine that replays the command.
            client.check("SORT names ALPHA STORE stored", "6");
            assert_eq!(client.call("LRANGE stored 0 -1").texts().join(" "), "A B a b z é");
        }
        client.fails("CONFIG SET locale-collate xx_YY", "Invalid locale name");
    }
}
