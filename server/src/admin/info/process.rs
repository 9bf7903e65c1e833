//! The sections about the process itself.

use super::{Facts, Report};
use crate::admin::prelude::*;
use crate::version::{REDIS_VERSION, VERSION};
use ostraca_engine::cron;
use ostraca_runtime::clock;
use ostraca_runtime::processors::ThreadClock;
use std::path::Path;

pub(super) fn server(server: &Server, db: &Facts, report: &mut Report) {
    let (server, system) = (server, rustix::system::uname());
    let system = [system.sysname(), system.release(), system.machine()];
    let path = |path: Option<&Path>| {
        path.map(|path| path.to_string_lossy().replace(char::is_control, " ")).unwrap_or_default()
    };
    let uptime = server.process.started.elapsed().as_secs();
    report.field("redis_version", REDIS_VERSION);
    report.field("ostraca_version", VERSION);
    report.field("ostraca_workers", server.engine.mail.workers());
    report.field("redis_mode", crate::admin::cluster::mode(db.config()));
    report.field("os", system.map(|part| part.to_string_lossy()).join(" "));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &server.process.run_id);
    report.field("tcp_port", db.config().port);
    report.field("server_time_usec", clock::since_epoch().as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("hz", 1000 / cron::PERIOD.as_millis());
    // Redis's has 24 bits.
    report.field("lru_clock", (db.now() / 1000) % (1 << 24));
    report.field("executable", path(std::env::current_exe().ok().as_deref()));
    report.field("config_file", path(server.process.config_file.as_deref()));
    // The workers do their own I/O.
    report.field("io_threads_active", 0);
    for (role, expiry) in server.acceptor.listeners.tls().into_iter().flat_map(|it| it.expiries) {
        if let Some(expiry) = expiry {
            let name = format_args!("tls_{role}_cert_expires_in_seconds");
            report.field(name, expiry - db.now() / 1000);
        }
    }
}

pub(super) fn cpu(_: &Server, _: &Facts, report: &mut Report) {
    let [user, system] = clock::cpu_time().map(|time| format!("{:.6}", time.as_secs_f64()));
    report.field("used_cpu_sys", system);
    report.field("used_cpu_user", user);
    // Monitoring agents require these. The server never starts a process.
    report.field("used_cpu_sys_children", "0.000000");
    report.field("used_cpu_user_children", "0.000000");
    let [user, system] = ThreadClock::of_main_thread().user_and_system();
    report.field("used_cpu_sys_main_thread", format_args!("{:.6}", system.as_secs_f64()));
    report.field("used_cpu_user_main_thread", format_args!("{:.6}", user.as_secs_f64()));
}

pub(super) fn modules(_: &Server, _: &Facts, report: &mut Report) {
    use crate::admin::modules::{MODULES, VERSION};
    for (name, _) in MODULES {
        let rest = "api=1,filters=0,usedby=[],using=[],options=[handle-io-errors]";
        report.field("module", format_args!("name={name},ver={VERSION},{rest}"));
    }
}
