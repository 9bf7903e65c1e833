//! Job queues, session stores, caches and monitoring do a real job, with no special settings.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread;

use ostraca_test_support::{Launch, Server, free_port, wait_until};

use crate::output_of;

/// The sum of the squares below 30, which the queues work out one job at a time.
const SQUARES: u32 = 8555;

fn start() -> Server {
    Launch::ostraca().workers(4).start()
}

/// Runs a file of `programs/` with the server's port, and returns what it printed.
#[track_caller]
fn run(interpreter: &str, program: &str, server: &Server) -> String {
    let path = format!("{}/../tests/outside/programs/{program}", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(interpreter);
    output_of(command.args([path, server.port().to_string()]), b"").trim_end().to_owned()
}

#[test]
fn celery_runs_a_chord() {
    assert_eq!(run("python3", "celery_jobs.py", &start()), SQUARES.to_string());
}

#[test]
fn rq_runs_jobs_in_order_of_dependency() {
    assert_eq!(run("python3", "rq_jobs.py", &start()), "5914");
}

#[test]
fn bullmq_runs_a_flow() {
    assert_eq!(run("node", "bullmq.js", &start()), format!("{SQUARES} 63"));
}

#[test]
fn most_of_bullmqs_scripts_hold_one_shard_if_the_queue_has_a_hash_tag() {
    let server = start();
    let path = format!("{}/../tests/outside/programs/bullmq.js", env!("CARGO_MANIFEST_DIR"));
    let mut node = Command::new("node");
    let output =
        output_of(node.env("QUEUE", "{work}").args([path, server.port().to_string()]), b"");
    assert_eq!(output.trim_end(), format!("{SQUARES} 63"));

    let report = server.client().call("INFO commandstats barriers").text();
    let calls = |prefix: &str| -> u64 {
        let lines = report.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    // What is left is the pipeline that first brings each script, and the flow's transaction.
    assert!(calls("all_shards_script_") < calls("cmdstat_eval") * 6 / 10, "{report}");
    assert_eq!(server.client().info_number("ostraca_script_restarts"), 0);
}

#[test]
fn sidekiq_runs_scheduled_jobs() {
    assert_eq!(run("ruby", "sidekiq_jobs.rb", &start()), SQUARES.to_string());
}

#[test]
fn php_sessions_lose_no_write() {
    let server = start();
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| run("php", "sessions.php", &server)));
    });
    assert_eq!(server.client().call("GET PHPREDIS_SESSION:visitor").text(), "visits|i:80;");
    assert_eq!(server.client().call("DBSIZE").integer(), 1, "the lock is released");
}

#[test]
fn django_renders_a_cached_page_once() {
    assert_eq!(run("python3", "django_cache.py", &start()), "1 1 2 1");
}

#[test]
fn redis_py_reads_from_its_own_cache_until_a_key_changes() {
    assert_eq!(run("python3", "client_side_caching.py", &start()), "0");
}

#[test]
fn the_prometheus_exporter_reports_what_happened() {
    let server = start();
    server.client().pipeline(["SET a 1", "SET b 2 EX 1000", "RPUSH jobs x y z", "GET a"]);
    let address = format!("127.0.0.1:{}", free_port());
    let mut exporter = Command::new("prometheus-redis-exporter")
        .args(["-redis.addr", &server.address().to_string(), "-web.listen-address", &address])
        .args(["-check-keys", "jo*"])
        .stderr(Stdio::null())
        .spawn()
        .expect("the exporter is installed");
    let mut page = String::new();
    wait_until("the exporter answers", || {
        let scraped = TcpStream::connect(&address).and_then(|mut stream| {
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut page)
        });
        scraped.is_ok() || exporter.try_wait().unwrap().is_some()
    });
    exporter.kill().unwrap();
    exporter.wait().unwrap();
    for metric in [
        "redis_up 1\n",
        "redis_exporter_last_scrape_error{err=\"\"} 0\n",
        "redis_db_keys{db=\"db0\"} 3\n",
        "redis_db_keys_expiring{db=\"db0\"} 1\n",
        "redis_key_size{db=\"db0\",key=\"jobs\"} 3\n",
        "redis_commands_total{cmd=\"set\"} 2\n",
        "redis_memory_used_bytes ",
        "redis_connected_clients ",
        "redis_slowlog_length ",
    ] {
        assert!(page.contains(&format!("\n{metric}")), "no {metric} in:\n{page}");
    }
}
