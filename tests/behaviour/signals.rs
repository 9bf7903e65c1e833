//! What a server in trouble shows: a slow disk, a hot shard, a closed client.

use std::fs;

use ostraca_test_support::{Client, Launch, Server, free_port, http, shard_of, wait_until};

/// fdatasync waits while there is a file `slow`.
const SLOW_FSYNC: &str = "#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int descriptor) {
    while (access(\"slow\", F_OK) == 0) usleep(1000);
    return syscall(SYS_fdatasync, descriptor);
}";

/// The values of a metric, in the order of its labels.
fn metric(port: u16, name: &str) -> Vec<f64> {
    let (_, text) = http(port, "GET /metrics");
    let samples = text.lines().filter_map(|line| line.strip_prefix("ostraca_")?.strip_prefix(name));
    let own = samples.filter(|rest| rest.starts_with([' ', '{']));
    own.map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

fn latency_events(client: &mut Client) -> Vec<String> {
    client.call("LATENCY LATEST").items().iter().map(|it| it.items()[0].text()).collect()
}

fn await_log(server: &Server, part: &str) {
    wait_until(&format!("the server log has {part}"), || server.log().contains(part));
}

#[test]
fn a_slow_fsync_shows_while_it_lasts() {
    let port = free_port();
    let flags = format!("--appendonly yes --latency-monitor-threshold 1000 --metrics-port {port}");
    let server = Launch::ostraca().preloading(SLOW_FSYNC).flags(&flags).start();
    let mut client = server.client();
    client.ok("CONFIG RESETSTAT");
    fs::write(server.dir().join("slow"), "").unwrap();
    client.ok("SET key value");
    client.wait_for_info("aof_delayed_fsync", "1");
    await_log(&server, "An fsync of the AOF is taking over 2 seconds");
    client.ok("SET later value");
    assert_eq!(client.info_number("aof_pending_bio_fsync"), 1);
    assert!(metric(port, "aof_unsynced_seconds")[0] >= 2.0);
    fs::remove_file(server.dir().join("slow")).unwrap();
    client.wait_for_info("ostraca_aof_unsynced_seconds", "0.000");
    wait_until("LATENCY has it", || latency_events(&mut client).contains(&"aof-fsync".into()));
}

#[test]
fn the_workers_time_is_the_process_s_and_a_shard_with_slow_commands_stands_out() {
    let port = free_port();
    let server = Launch::ostraca().workers(4).flags(&format!("--metrics-port {port}")).start();
    let (mut client, hot) = (server.client(), shard_of("hot", 4));
    let sum = |names: &[&str]| names.iter().flat_map(|it| metric(port, it)).sum::<f64>();
    let process = || sum(&["cpu_user_seconds_total", "cpu_system_seconds_total"]);
    let before = (process(), sum(&["worker_busy_seconds_total"]));
    // Nearly all of this is system calls.
    for _ in 0..5000 {
        client.call("PING");
    }
    let workers = sum(&["worker_busy_seconds_total"]) - before.1;
    assert!(workers > (process() - before.0) / 3.0, "{workers} of {}", process() - before.0);

    client.call(format!("SADD hot{}", (0..20_000).map(|n| format!(" m{n}")).collect::<String>()));
    client.call("SMEMBERS hot");
    wait_until("the pool's time shows", || {
        metric(port, "shard_offloaded_seconds_total")[hot] > 0.0
    });
    let offloaded = metric(port, "shard_offloaded_seconds_total");
    assert_eq!(offloaded.iter().sum::<f64>(), offloaded[hot]);
    client.ok("CONFIG SET offload-threshold -1");
    wait_until("the shard stands out", || {
        client.call("SORT hot ALPHA LIMIT 0 1");
        let busy = metric(port, "shard_busy_seconds_total");
        busy[hot] > 0.6 * busy.iter().sum::<f64>()
    });
    client.ok("HOTKEYS START METRICS 2 CPU NET");
    client.call("SCARD hot");
    let findings = client.call("HOTKEYS GET");
    assert_eq!(findings.items()[0].field("ostraca-shards").to_string(), format!("[hot {hot}]"));
}

#[test]
fn latency_names_the_task_that_held_the_shards() {
    let flags = "--latency-monitor-threshold 1 --enable-debug-command yes --save 3600 1";
    let server = Launch::ostraca().workers(1).flags(flags).start();
    let mut client = server.client();
    client.ok("DEBUG POPULATE 50000 key 500");
    wait_until("a slice of a snapshot takes a millisecond", || {
        client.ok("SAVE");
        latency_events(&mut client).contains(&"snapshot".into())
    });
    assert!(client.call("LATENCY DOCTOR").text().contains("snapshot: "));
}

#[test]
fn the_server_log_gives_causes_sizes_and_names() {
    let port = free_port();
    let flags = format!("--save 1 2 --client-query-buffer-limit 1mb --metrics-port {port}");
    let server = Launch::ostraca().flags(&flags).start();
    let mut client = server.client();
    client.ok("MSET a 1 b 2");
    await_log(&server, "The snapshot is on disk");
    await_log(&server, "Saving a snapshot, for the save rule 1 2");
    let size = fs::metadata(server.dir().join("dump.rdb")).unwrap().len();
    await_log(&server, &format!("in dump.rdb: {size} bytes in "));
    client.wait_for_info("rdb_bgsave_in_progress", "0");
    client.call("BGREWRITEAOF");
    await_log(&server, "Rewriting the AOF, for BGREWRITEAOF");
    await_log(&server, "The AOF has been rewritten: ");

    server.client().send("PSYNC 0123456789012345678901234567890123456789 7");
    await_log(&server, "needs a full sync: this server has kept no backlog");

    server.client().fails("AUTH nobody wrong", "WRONGPASS");
    client.ok("CLIENT SETNAME greedy");
    _ = client.try_call(["SET", "key", &"v".repeat(3 << 20)]);
    await_log(&server, "name=greedy user=default) at client-query-buffer-limit");
    assert_eq!(metric(port, "clients_closed_total"), [1.0, 0.0, 0.0]);
    assert_eq!(metric(port, "failed_logins_total"), [1.0]);
}

#[test]
fn info_has_figures_for_the_fields_of_monitoring_agents() {
    let server = Launch::ostraca().workers(2).flags("--enable-debug-command yes").start();
    let [mut client, mut patient, mut impatient] = [(); 3].map(|()| server.client());
    patient.send("BLPOP list 0");
    impatient.send("BLPOP list 1000");
    client.wait_for_info("blocked_clients", "2");
    client.wait_for_info("clients_in_timeout_table", "1");
    client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    client.pipeline((0..20_000).map(|number| format!("SET key:{number} value PX 1")));
    client.wait_for_info("expired_stale_perc", "100.00");
    client.ok("DEBUG SET-ACTIVE-EXPIRE 1");
    client.wait_for_info("expired_keys", "20000");
    assert!(client.info_number("expired_time_cap_reached_count") > 0);
    assert!(client.info_number("expire_cycle_cpu_milliseconds") > 0);
    let others = "active_defrag_misses active_defrag_key_hits active_defrag_key_misses lru_clock \
        io_threads_active io_threaded_reads_processed io_threaded_writes_processed latest_fork_usec \
        module_fork_in_progress module_fork_last_cow_size rss_overhead_bytes rss_overhead_ratio \
        slave_expires_tracked_keys used_cpu_sys_main_thread used_cpu_user_main_thread";
    for name in others.split(' ') {
        assert!(client.info_field(name).parse::<f64>().is_ok(), "{name}");
    }
}
