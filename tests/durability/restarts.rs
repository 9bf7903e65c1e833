//! A clean restart of a replica or its primary costs no full sync, unless the data may differ.

use super::{assert_holds, logging, saving, write_variety};
use ostraca_test_support::{Dataset, Launch, Server, wait_until};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub fn start_primary(launch: Launch) -> Server {
    launch.flags("--repl-diskless-sync-delay 0 --enable-debug-command yes").start()
}

pub fn start_replica(launch: Launch, primary: &Server) -> Server {
    let flags = format!("--enable-debug-command yes --replicaof 127.0.0.1 {}", primary.port());
    let replica = launch.flags(&flags).start();
    replica.client().wait_for_info("master_link_status", "up");
    replica
}

#[track_caller]
pub fn assert_follows(primary: &Server, replica: &Server) {
    let mut client = primary.client();
    let mark = client.call("INCR mark").to_string();
    replica.client().wait_for("GET mark", &mark);
    assert_holds(replica, &Dataset::read(&mut client));
}

fn restart(server: &mut Server) {
    assert!(server.terminate().success());
    server.restart();
}

fn full_syncs(primary: &Server) -> u64 {
    primary.client().info_number("sync_full")
}

#[test]
fn a_replica_resumes_under_writes_with_any_number_of_workers() {
    for launch in [saving, |workers| logging(workers, "everysec")] {
        let primary = start_primary(Launch::ostraca().flags("--repl-backlog-size 64mb"));
        write_variety(&mut primary.client(), 1);
        let mut replica = start_replica(launch(4), &primary);
        let (is_done, mut writer) = (AtomicBool::new(false), primary.client());
        writer.ok("SELECT 3");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let started = std::time::Instant::now();
                while !is_done.load(Relaxed) && started.elapsed() < ostraca_test_support::PATIENCE {
                    writer.pipeline((0..8).map(|number| format!("INCR count:{number}")));
                }
            });
            for workers in [1, 3] {
                assert!(replica.terminate().success());
                let flags = format!("--replicaof 127.0.0.1 {}", primary.port());
                assert!(replica.try_restart_as(launch(workers).flags(&flags)));
                replica.client().wait_for_info("master_link_status", "up");
            }
            is_done.store(true, Relaxed);
        });
        assert_follows(&primary, &replica);
        assert_eq!(full_syncs(&primary), 1);
    }
}

#[test]
fn a_primary_resumes_and_expires_on_its_replica_what_ran_out_meanwhile() {
    for launch in [saving(2), logging(2, "everysec")] {
        let mut primary = start_primary(launch);
        let replica = start_replica(Launch::ostraca(), &primary);
        let mut client = primary.client();
        write_variety(&mut client, 2);
        client.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "SELECT 5", "SET brief 1 PX 1"]);
        client.wait_for("EXISTS brief", "0");
        let replid = client.info_field("master_replid");
        restart(&mut primary);
        assert_eq!(primary.client().info_field("master_replid2"), replid);
        assert_follows(&primary, &replica);
        assert_eq!(full_syncs(&primary), 0);
        let mut reader = replica.client();
        wait_until("the key is removed", || !reader.call("INFO keyspace").text().contains("db5"));
    }
}

#[test]
fn a_replica_keeps_an_expired_key_that_its_primary_has_saved_meanwhile() {
    let primary = start_primary(Launch::ostraca());
    let (mut replica, mut client) = (start_replica(saving(2), &primary), primary.client());
    client.pipeline(["SET key 1 PX 3000", "SET clock 1 PX 3000", "WAIT 1 0"]);
    assert!(replica.terminate().success());
    client.call("PERSIST key");
    client.wait_for("EXISTS clock", "0");
    replica.restart();
    assert_follows(&primary, &replica);
    assert_eq!(full_syncs(&primary), 1);
}

#[test]
fn a_primary_that_goes_back_to_its_snapshot_takes_its_replica_back_too() {
    let mut primary = start_primary(saving(2));
    let replica = start_replica(Launch::ostraca(), &primary);
    restart(&mut primary);
    primary.client().pipeline(["SET lost 1", "WAIT 1 0"]);
    primary.restart();
    primary.client().pipeline((0..9).map(|number| format!("SET later:{number} 1")));
    assert_follows(&primary, &replica);
    assert_eq!(full_syncs(&primary), 1);
}

#[test]
fn data_that_may_differ_from_the_offset_is_not_resumed() {
    let primary = start_primary(Launch::ostraca());
    let mut replica = start_replica(logging(2, "always"), &primary);
    let follower = replica.launch().clone();
    let causes: [&dyn Fn(&mut Server); 3] = [
        // A write of its own.
        &|replica| {
            let requests = ["CONFIG SET replica-read-only no", "SET own 1"];
            replica.client().pipeline(requests.iter().chain(&["CONFIG SET replica-read-only yes"]));
            restart(replica);
        },
        // A crash, with writes in the AOF since the last clean shutdown.
        &|replica| {
            restart(replica);
            primary.client().pipeline(["INCR count", "WAITAOF 0 1 0"]);
            replica.restart();
        },
        // A spell on its own.
        &|replica| {
            assert!(replica.terminate().success());
            assert!(replica.try_restart_as(logging(2, "always")));
            replica.client().ok("SET own 1");
            assert!(replica.terminate().success());
            assert!(replica.try_restart_as(follower.clone()));
        },
    ];
    for (cause, syncs) in causes.into_iter().zip(2..) {
        cause(&mut replica);
        assert_follows(&primary, &replica);
        assert_eq!(full_syncs(&primary), syncs);
        super::wait_for_snapshots(&mut replica.client());
    }
}

#[test]
fn a_replica_whose_shutdown_fails_follows_again() {
    let primary = start_primary(Launch::ostraca());
    let replica = start_replica(saving(2), &primary);
    write_variety(&mut primary.client(), 3);
    assert_follows(&primary, &replica);
    replica.limit_file_size(Some(1));
    replica.client().fails("SHUTDOWN", "Errors trying to SHUTDOWN");
    replica.limit_file_size(None);
    assert_eq!(replica.client().info_field("role"), "slave");
    assert_follows(&primary, &replica);
    assert_eq!(full_syncs(&primary), 1);
}
