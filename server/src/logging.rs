//! The log, in the line format of Redis's, which operators' tools already read.

use log::{Level, LevelFilter, Log, Metadata, Record};
use ostraca_config::{Config, LogLevel, SyslogFacility};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);
static IS_REPLICA: AtomicBool = AtomicBool::new(false);

struct Logger {
    file: Option<PathBuf>,
    syslog: Option<Syslog>,
}

struct Syslog {
    socket: UnixDatagram,
    ident: String,
    facility: u8,
}

impl Syslog {
    fn open(config: &Config) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        // A daemon that has stalled loses lines, and does not stop a worker.
        socket.set_nonblocking(true)?;
        let facility = match config.syslog_facility {
            SyslogFacility::User => 1,
            local => 16 + local as u8 - SyslogFacility::Local0 as u8,
        };
        Ok(Self { socket, ident: config.syslog_ident.clone(), facility })
    }

    /// The daemon adds the time.
    fn packet(&self, level: Level, message: &str) -> String {
        let severity = match level {
            Level::Error => 3,
            Level::Warn => 4,
            Level::Info => 5,
            Level::Debug => 6,
            Level::Trace => 7,
        };
        let priority = self.facility * 8 + severity;
        format!("<{priority}>{}[{}]: {message}", self.ident, std::process::id())
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).open(path)
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ostraca")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mark = match record.level() {
            Level::Error | Level::Warn => '#',
            Level::Info => '*',
            Level::Debug => '-',
            Level::Trace => '.',
        };
        let time = chrono::Local::now().format("%d %b %Y %H:%M:%S%.3f");
        // A message may quote a user, who must not be able to forge a line.
        let message = record.args().to_string().replace(char::is_control, " ");
        let role = if IS_REPLICA.load(Relaxed) { 'S' } else { 'M' };
        let line = format!("{}:{role} {time} {mark} {message}\n", std::process::id());
        // Opening the file for each line lets it be rotated. A failure has nowhere to be reported.
        _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if let Some(syslog) = &self.syslog {
            _ = syslog
                .socket
                .send_to(syslog.packet(record.level(), &message).as_bytes(), "/dev/log");
        }
    }

    fn flush(&self) {}
}

pub fn start(config: &Config) -> Result<(), String> {
    if let Some(path) = &config.logfile {
        open(path).map_err(|error| format!("cannot open logfile {}: {error}", path.display()))?;
    }
    let syslog = config.syslog_enabled.then(|| Syslog::open(config)).transpose();
    let syslog = syslog.map_err(|error| format!("cannot open a socket for syslog: {error}"))?;
    let logger = Logger { file: config.logfile.clone(), syslog };
    log::set_logger(Box::leak(Box::new(logger))).map_err(|error| error.to_string())?;
    set_level(config);
    Ok(())
}

/// A key or a value, as the log may show it.
pub fn user_data(text: String) -> String {
    if HIDES_USER_DATA.load(Relaxed) { "*redacted*".into() } else { text }
}

pub fn set_role(is_replica: bool) {
    IS_REPLICA.store(is_replica, Relaxed);
}

/// Follows the settings that say how much the log tells.
pub fn set_level(config: &Config) {
    HIDES_USER_DATA.store(config.hide_user_data_from_log, Relaxed);
    log::set_max_level(match config.loglevel {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syslog_packet_has_the_facility_and_the_severity() {
        let mut config = Config::default();
        for (facility, level, priority) in [
            (SyslogFacility::User, Level::Warn, 12),
            (SyslogFacility::Local0, Level::Info, 133),
            (SyslogFacility::Local7, Level::Trace, 191),
        ] {
            config.syslog_facility = facility;
            let expected = format!("<{priority}>redis[{}]: hello", std::process::id());
            assert_eq!(Syslog::open(&config).unwrap().packet(level, "hello"), expected);
        }
    }
}
