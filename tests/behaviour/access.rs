//! Passwords and permissions.

use ostraca_test_support::{Client, Launch, Reply, Server, at_1_and_4_workers};

fn logged_in(server: &Server, rules: &str) -> Client {
    server.client().ok(format!("ACL SETUSER guest reset on >pw {rules}"));
    let mut client = server.client();
    client.ok("AUTH guest pw");
    client
}

/// COMMAND INFO of every command that has no subcommands, and of every subcommand.
fn command_table(client: &mut Client) -> Vec<Reply> {
    let family = |command: &Reply| match command.items()[9].items() {
        [] => vec![command.clone()],
        subcommands => subcommands.to_vec(),
    };
    client.call("COMMAND").items().iter().flat_map(family).collect()
}

/// The command's name, and as many ones as its arity asks for.
fn shortest_request(command: &Reply) -> Vec<String> {
    let mut words: Vec<_> = command.items()[0].text().split('|').map(String::from).collect();
    words.resize(command.items()[1].integer().unsigned_abs() as usize, "1".into());
    words
}

#[test]
fn no_command_runs_before_auth() {
    let server = Launch::ostraca().flags("--requirepass pw --enable-debug-command yes").start();
    let (mut admin, mut stranger) = (server.client(), server.client());
    admin.ok("AUTH pw");
    let mut open = Vec::new();
    for command in command_table(&mut admin) {
        let request = shortest_request(&command);
        match command.items()[2].texts().contains(&"no_auth".into()) {
            true => open.push(request[0].clone()),
            false => stranger.fails(request, "NOAUTH"),
        }
    }
    open.sort();
    assert_eq!(open, ["auth", "hello", "quit", "reset"]);
    stranger.fails("HELLO 3", "NOAUTH");
    stranger.fails("AUTH wrong", "WRONGPASS");
    let replies = stranger.pipeline(["AUTH pw", "DBSIZE", "RESET", "DBSIZE"]);
    assert_eq!(Reply::Array(replies).to_string(), "[OK 0 RESET -NOAUTH Authentication required.]");
    stranger.call("HELLO 3 AUTH default pw");
    stranger.check("ACL WHOAMI", "default");
}

/// A request whose only key outside the patterns is the one that a key specification finds.
fn request_with_foreign_key(command: &Reply, specification: &Reply) -> Option<Vec<String>> {
    let mut words = shortest_request(command);
    let (begin, find) = (specification.field("begin_search"), specification.field("find_keys"));
    let at = match begin.field("type").text().as_str() {
        _ if specification.field("flags").texts().contains(&"not_key".into()) => return None,
        "index" => begin.field("spec").field("index").integer() as usize,
        // MIGRATE takes KEYS only in place of its one key.
        "keyword" if words[0] == "migrate" => {
            words[3].clear();
            words.extend(["KEYS".into(), String::new()]);
            words.len() - 1
        }
        "keyword" if words[0].starts_with("xread") => {
            let group = if words[0] == "xread" { "" } else { "GROUP g c" };
            let request = format!("{} {group} STREAMS secret 0", words[0]);
            return Some(request.split_whitespace().map(String::from).collect());
        }
        "keyword" => {
            words.extend([begin.field("spec").field("keyword").text(), String::new()]);
            words.len() - 1
        }
        _ => return None,
    };
    let at = at + usize::from(find.field("type").text() == "keynum");
    words.resize(words.len().max(at + 1), "1".into());
    words[at] = "secret".into();
    Some(words)
}

#[test]
fn no_command_reaches_a_key_outside_its_users_patterns() {
    let server = Launch::ostraca().start();
    let mut guest = logged_in(&server, "+@all ~1");
    let mut checked = 0;
    for command in command_table(&mut server.client()) {
        let is_scriptable = !command.items()[2].texts().contains(&"noscript".into());
        for specification in command.items()[8].items() {
            let Some(request) = request_with_foreign_key(&command, specification) else { continue };
            guest.check(&request, "-NOPERM No permissions to access a key");
            if is_scriptable {
                let script = ["EVAL", "return redis.call(unpack(ARGV))", "0"].map(String::from);
                guest.fails([&script[..], &request].concat(), "ACL failure in script");
            }
            checked += 1;
        }
    }
    assert!(checked > 200, "only {checked} keys were tried");
    guest.fails("SORT 1 BY secret*", "BY option of SORT denied");
    guest.fails("SORT_RO 1 GET secret*", "GET option of SORT denied");
    guest.check("SORT 1 BY nosort", "[]");
    guest.fails("MGET 1 1 secret 1", "NOPERM");
    guest.check(["EVAL", "return redis.acl_check_cmd('get', 'secret')", "0"], "nil");
}

#[test]
fn reading_and_writing_are_told_apart_by_the_request() {
    let server = Launch::ostraca().start();
    let mut guest = logged_in(&server, "+@all %W~out %R~in");
    guest.ok("SET out value");
    guest.fails("SET out value GET", "NOPERM");
    guest.check("BITFIELD in GET u8 0", "[0]");
    guest.fails("BITFIELD in SET u8 0 1", "NOPERM");
    let entry = guest.call("ACL LOG 1").items()[0].clone();
    let fields = ["reason", "object", "username"].map(|name| entry.field(name).text());
    assert_eq!(fields, ["key", "in", "guest"]);
}

#[test]
fn new_rules_reach_every_connection_whatever_it_is_doing() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut admin = server.client();
        let [mut idle, mut queued, mut blocked, mut kept, mut dropped] =
            std::array::from_fn(|_| logged_in(&server, "+@all ~* &*"));
        idle.check("GET key", "nil");
        queued.pipeline(["MULTI", "SET key value"]);
        blocked.send("BLPOP list 0");
        admin.wait_for_info("blocked_clients", "1");
        kept.call("SUBSCRIBE news");
        dropped.call("PSUBSCRIBE n*");

        admin.ok("ACL SETUSER guest resetkeys resetchannels &news");
        admin.check("PUBLISH news hello", "1");
        admin.check("RPUSH list item", "1");
        idle.fails("GET key", "NOPERM");
        assert!(queued.call("EXEC").to_string().starts_with("[-NOPERM ACLs rules changed"));
        blocked.check_next("-NOPERM No permissions to access a key");
        kept.check_next("[message news hello]");
        assert_eq!(dropped.read_until_closed(), b"");
        admin.check("EXISTS key list", "1");

        admin.check("ACL DELUSER guest", "1");
        assert_eq!(idle.read_until_closed(), b"");
        let replies = admin.pipeline(["MULTI", "ACL SETUSER default -get", "EXEC", "GET key"]);
        assert!(replies[3].to_string().starts_with("-NOPERM"), "{replies:?}");
    });
}

#[test]
fn a_new_password_spares_the_connections_that_are_in() {
    let server = Launch::ostraca().start();
    let mut early = server.client();
    early.ok("CONFIG SET requirepass pw");
    early.check("PING", "PONG");
    let mut late = server.client();
    late.fails("PING", "NOAUTH");
    early.ok(["CONFIG", "SET", "requirepass", ""]);
    late.check("PING", "PONG");
}

#[test]
fn users_survive_a_restart_in_the_configuration_or_the_acl_file() {
    let user = "user first on >one ~* +get\r\n";
    for (launch, save) in [
        (Launch::ostraca().config_file(user), "CONFIG REWRITE"),
        (Launch::ostraca().file("users.acl", user).flags("--aclfile users.acl"), "ACL SAVE"),
    ] {
        let mut server = launch.start();
        let mut admin = server.client();
        admin.ok(["ACL", "SETUSER", "second", "on", ">two", "(+set ~a*)"]);
        admin.ok(save);
        let users = admin.call("ACL LIST");
        server.restart();
        assert_eq!(server.client().call("ACL LIST"), users);
        server.client().ok("AUTH first one");
    }
}

#[test]
fn requirepass_holds_when_the_acl_file_has_no_default_user() {
    let launch = Launch::ostraca().file("users.acl", "user admin on >pw ~* &* +@all\n");
    let server = launch.flags("--aclfile users.acl --requirepass first").start();
    let mut admin = server.client();
    admin.fails("DBSIZE", "NOAUTH");
    admin.ok("AUTH first");
    admin.ok("CONFIG SET requirepass second");
    admin.ok("ACL LOAD");
    let mut late = server.client();
    late.fails("DBSIZE", "NOAUTH");
    late.fails("AUTH first", "WRONGPASS");
    late.ok("AUTH second");

    std::fs::write(server.dir().join("users.acl"), "user default on >third +@all\n").unwrap();
    admin.ok("ACL LOAD");
    late.fails("AUTH second", "WRONGPASS");
    late.ok("AUTH third");
}

#[test]
fn a_warning_from_before_the_log_is_open_is_not_lost() {
    const WARNING: &str = "requirepass has no effect";
    let launch = Launch::ostraca().config_file("requirepass pw\nuser default on nopass +@all\n");
    let server = launch.clone().flags("--logfile own.log").start();
    let log = std::fs::read_to_string(server.dir().join("own.log")).unwrap();
    assert!(log.contains(&format!(" # {WARNING}")), "{log}");
    assert!(!launch.clone().flags("--loglevel nothing").start().log().contains(WARNING));
    assert!(launch.flags("--logfile missing/own.log").refusal().contains(WARNING));
}

#[test]
fn the_cause_of_a_failed_start_reaches_the_logfile() {
    let first = Launch::ostraca().start();
    let path = first.dir().join("second.log");
    let flags = format!("--port {} --logfile {}", first.port(), path.display());
    assert!(Launch::ostraca().flags(&flags).refusal().contains("in use"));
    assert!(std::fs::read_to_string(path).unwrap().contains("in use"));
}

#[test]
fn the_acl_files_of_other_servers_load_and_keep_their_rules() {
    let rules = "+@all -flushall -restore-asking -module|load -commandlog|reset -stralgo -@search";
    let text = format!("user app on nopass sanitize-payload ~* &* alldbs {rules}\n");
    let server = Launch::ostraca().file("users.acl", text).flags("--aclfile users.acl").start();
    let mut app = server.client();
    app.ok("AUTH app any");
    app.fails("FLUSHALL", "NOPERM");
    app.ok("ACL SAVE");
    let path = server.dir().join("users.acl");
    let expected = format!("user app on nopass sanitize-payload ~* &* {rules}\n");
    assert!(std::fs::read_to_string(&path).unwrap().starts_with(&expected));

    std::fs::write(path, "\nuser app on nopass ~* db=1 +@all\n").unwrap();
    app.fails("ACL LOAD", "users.acl:2: A user cannot be limited to some databases");
    app.fails("FLUSHALL", "NOPERM");
}

#[test]
fn a_faulty_user_stops_the_start_without_showing_its_password() {
    for (text, cause) in [
        ("user a on >hush +nonsense", "nonsense"),
        ("user a on >hush\nuser a off", "Duplicate user"),
        ("user a on >hush\naclfile users.acl", "not in both"),
    ] {
        let refusal = Launch::ostraca().config_file(text).refusal();
        assert!(refusal.contains(cause) && !refusal.contains("hush"), "{refusal}");
    }
}

#[test]
fn secrets_reach_neither_slowlog_nor_monitor_nor_the_log() {
    let server = Launch::ostraca().flags("--slowlog-log-slower-than 0 --loglevel debug").start();
    let (mut monitor, mut client) = (server.client(), server.client());
    monitor.ok("MONITOR");
    client.pipeline([
        "ACL SETUSER a on >hush +@all",
        "CONFIG SET maxclients 99 requirepass hush",
        "AUTH hush",
        "HELLO 2 SETNAME me AUTH a hush",
        "ECHO end",
    ]);
    let feed = [(); 3].map(|()| monitor.read().text()).join("\n");
    assert!(feed.ends_with(r#""ECHO" "end""#), "{feed}");
    let slowlog = client.call("SLOWLOG GET -1").to_string();
    assert!(slowlog.contains("[CONFIG SET maxclients 99 requirepass (redacted)]"), "{slowlog}");
    assert!(![feed, slowlog, server.log()].concat().contains("hush"));
}

#[test]
fn no_secret_stays_in_the_process_list() {
    let launch = Launch::ostraca()
        .config_file("")
        .flags("--RequirePass hush1 --maxclients 99 --masterauth=hush2 --primaryuser --hush3")
        .arg("--tls-key-file-pass hush4")
        .flags("--tls-client-key-file-pass hush5 --rename-command flushall hush6")
        .flags("--timeout 77 --user app on >hush7 +@all");
    let server = launch.start();
    let shown = std::fs::read_to_string(format!("/proc/{}/cmdline", server.pid())).unwrap();
    let shown = shown.trim_end_matches('\0').replace('\0', " ");
    assert!(!shown.contains("hush"), "{shown}");
    assert!(shown.contains(" --requirepass * --maxclients 99 --masterauth * "), "{shown}");
    assert!(shown.ends_with(" --timeout 77 --user *"), "{shown}");

    let mut client = server.client();
    client.ok("AUTH hush1");
    client.check("CONFIG GET masterauth", "[masterauth hush2]");
    client.ok("AUTH app hush7");
    client.ok("hush6");
}

#[test]
fn an_http_request_is_dropped_before_its_body_runs() {
    let server = Launch::ostraca().start();
    for head in ["POST / HTTP/1.1", "PUT / HTTP/1.1\r\nHost: localhost"] {
        let mut browser = server.client();
        browser.write(format!("{head}\r\n\r\nSET key value\r\n"));
        assert!(!browser.read_until_closed().ends_with(b"+OK\r\n"));
    }
    server.client().check("DBSIZE", "0");
}
