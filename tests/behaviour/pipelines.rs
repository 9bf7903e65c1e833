//! A pipeline means what its commands would mean one at a time, however it ends.

use ostraca_test_support::{Launch, PATIENCE, Server, at_1_and_4_workers};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

const WRITE_SECRET: &str = r#"EVAL "return redis.call('SET','secret','x')" 0"#;

fn with_two_users(launch: Launch) -> Server {
    let server = launch.start();
    server.client().ok("ACL SETUSER low on >p ~low:* +@all");
    server.client().ok("ACL SETUSER high on >p ~* +@all");
    server
}

/// Sends inline commands in one write, ends the input as `nc -N` does, and returns the replies.
fn converse(server: &Server, requests: &[&str]) -> String {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all((requests.join("\r\n") + "\r\n").as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    replies
}

#[test]
fn a_later_login_does_not_widen_the_rights_of_earlier_commands() {
    at_1_and_4_workers(|launch| {
        let server = with_two_users(launch);
        for login in ["AUTH high p", "HELLO 2 AUTH high p", "RESET", "MULTI\r\nAUTH high p\r\nEXEC"]
        {
            let replies = converse(&server, &["AUTH low p", WRITE_SECRET, login]);
            assert!(replies.contains("ACL failure in script"), "{login}: {replies}");
            server.client().check("GET secret", "nil");
        }
    });
}

#[test]
fn a_later_login_does_not_cut_an_earlier_transaction_in_half() {
    at_1_and_4_workers(|launch| {
        let server = with_two_users(launch);
        let transaction = "MULTI\r\nSET low:a 1\r\nSET other 2\r\nEXEC";
        converse(&server, &["AUTH high p", transaction, "AUTH low p"]);
        server.client().check("MGET low:a other", "[1 2]");
    });
}

#[test]
fn the_slow_log_has_the_name_under_which_a_command_ran() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--slowlog-log-slower-than 0").start();
        converse(&server, &["CLIENT SETNAME before", "MGET a b c d", "CLIENT SETNAME after"]);
        let entries = server.client().call("SLOWLOG GET -1").to_string();
        let entry = entries.split("MGET").nth(1).unwrap().split("SETNAME").next().unwrap();
        assert!(entry.contains("before") && !entry.contains("after"), "{entries}");
    });
}

#[test]
fn commands_behind_a_deferred_reply_run_after_a_half_close() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let deferring = ["SAVE", "ACL SETUSER u on", "CLIENT PAUSE 0", "FLUSHDB", "WAIT 0 0"];
        for request in deferring.repeat(5) {
            let replies = converse(&server, &["SET n 0", request, "INCR n", request, "INCR n"]);
            assert_eq!(replies.matches("\r\n").count(), 5, "{request}: {replies}");
        }
    });
}

#[test]
fn commands_that_were_read_run_although_nobody_takes_their_replies() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    client.write("INCR n\r\nSAVE\r\nINCR n\r\nCLIENT SETNAME gone\r\n".repeat(5));
    drop(client);
    server.client().wait_for("GET n", "10");
}

#[test]
fn a_client_that_leaves_while_it_is_blocked_or_paused_is_dropped() {
    let server = Launch::ostraca().workers(4).start();
    assert_eq!(converse(&server, &["BLPOP list 0", "INCR n"]), "");
    assert_eq!(converse(&server, &["WAIT 1 0", "INCR n"]), "");
    server.client().ok("CLIENT PAUSE 600000 WRITE");
    assert_eq!(converse(&server, &["INCR n"]), "");
    server.client().ok("CLIENT UNPAUSE");
    server.client().check("GET n", "nil");
}

#[test]
fn client_reply_skip_skips_a_late_reply() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        for request in ["BLPOP list 0.01", "SAVE", "WAIT 1 10", "ACL SETUSER u on"] {
            client.write(format!("CLIENT REPLY SKIP\r\n{request}\r\nECHO next\r\n"));
            client.check_next("next");
        }
    });
}

#[test]
fn client_caching_in_a_transaction_ends_with_it() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.resp3_client();
        client.ok("CLIENT TRACKING ON OPTOUT");
        client.pipeline(["MULTI", "CLIENT CACHING NO", "EXEC", "GET key"]);
        server.client().ok("SET key changed");
        let push = client.read().to_string();
        assert!(push.contains("invalidate") && push.contains("key"), "{push}");
    });
}

#[test]
fn a_script_that_needs_memory_aborts_its_transaction_on_a_full_server() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.ok("SET key 1");
        client.ok("CONFIG SET maxmemory 1");
        client.ok("MULTI");
        client.check("DEL key", "QUEUED");
        client.fails(["EVAL", "#!lua\nreturn 1", "0"], "OOM");
        client.fails("EXEC", "EXECABORT");
        client.check("GET key", "1");
    });
}

#[test]
fn set_repl_sends_a_write_only_where_it_says() {
    let mut primary =
        Launch::ostraca().workers(4).flags("--appendonly yes --repl-diskless-sync-delay 0").start();
    let replica =
        Launch::ostraca().flags(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    replica.client().wait_for_info("master_link_status", "up");
    for target in ["AOF", "REPLICA", "NONE", "ALL"] {
        let script = format!("redis.set_repl(redis.REPL_{target}) redis.call('SET', KEYS[1], 1)");
        primary.client().check(["EVAL", &script, "1", target], "nil");
    }
    replica.client().wait_for("MGET AOF REPLICA NONE ALL", "[nil 1 nil 1]");
    primary.restart();
    primary.client().check("MGET AOF REPLICA NONE ALL", "[1 nil nil 1]");
}
