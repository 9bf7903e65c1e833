//! Steps of the wall clock: deadlines follow it, and waits do not.

use ostraca_test_support::{Launch, Server, at_1_and_4_workers};
use std::fs;
use std::time::SystemTime;

fn start(launch: Launch) -> Server {
    launch.preloading(include_str!("shifted_clock.c")).start()
}

fn step_ahead(server: &Server) {
    fs::write(server.dir().join("ahead"), "").unwrap();
    server.client().check("GET missing", "nil");
}

fn step_back(server: &Server) {
    fs::remove_file(server.dir().join("ahead")).unwrap();
}

#[test]
fn deadlines_follow_the_clock_back() {
    at_1_and_4_workers(|launch| {
        let server = start(launch);
        let mut client = server.client();
        step_ahead(&server);
        step_back(&server);
        let soon = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 600;
        client.ok(format!("SET kept 1 EXAT {soon}"));
        client.ok("SET lock 1 PX 50");
        client.wait_for("GET lock", "nil");
        client.check("GET kept", "1");
    });
}

#[test]
fn a_key_that_was_seen_expired_does_not_come_back() {
    at_1_and_4_workers(|launch| {
        let server = start(launch.flags("--enable-debug-command yes"));
        let mut client = server.client();
        client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        client.ok("SET lock 1 EX 600");
        step_ahead(&server);
        client.check("GET lock", "nil");
        step_back(&server);
        client.check("GET lock", "nil");
    });
}

#[test]
fn a_step_back_does_not_prolong_a_wait() {
    at_1_and_4_workers(|launch| {
        let server = start(launch);
        for (request, reply) in [("BLPOP list 0.3", "nil"), ("XREAD BLOCK 300 STREAMS s $", "nil")]
        {
            let mut client = server.client();
            step_ahead(&server);
            client.send(request);
            std::thread::sleep(std::time::Duration::from_millis(100));
            step_back(&server);
            client.check_next(reply);
        }
    });
}

#[test]
fn a_step_ahead_ends_no_wait_and_no_idle_connection() {
    at_1_and_4_workers(|launch| {
        let server = start(launch.flags("--timeout 600"));
        let (mut blocked, mut idle) = (server.client(), server.client());
        blocked.send("BLPOP list 600");
        idle.wait_for_info("blocked_clients", "1");
        step_ahead(&server);
        // Longer than the period at which idle connections are looked for.
        std::thread::sleep(std::time::Duration::from_millis(700));
        idle.check("RPUSH list item", "1");
        blocked.check_next("[list item]");
    });
}

#[test]
fn a_step_back_prolongs_no_pause_and_no_wait_for_replicas() {
    let server = start(Launch::ostraca().workers(4));
    for (request, reply) in
        [("WAIT 1 300", "0"), ("WAITAOF 0 1 300", "[0 0]"), ("CLIENT PAUSE 300", "OK")]
    {
        let mut client = server.client();
        step_ahead(&server);
        client.send(request);
        std::thread::sleep(std::time::Duration::from_millis(100));
        step_back(&server);
        client.check_next(reply);
        client.check("GET missing", "nil");
    }
}
