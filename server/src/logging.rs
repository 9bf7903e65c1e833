//! The server log, in the line formats of Redis and Valkey, which operators' tools already read.
//!
//! Invariant: no message is lost for coming early. Messages are held until the settings say where
//! the server log goes. If the program ends before that, they go to standard error.

use log::{Level, LevelFilter, Log, Metadata, Record};
use ostraca_config::{Config, LogFormat, LogLevel, LogTimestampFormat, SyslogFacility};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, OnceLock};

static IS_REPLICA: AtomicBool = AtomicBool::new(false);
/// `log-format` and `log-timestamp-format`, by number, since a crash report must take no lock.
static FORMAT: AtomicU8 = AtomicU8::new(0);
static TIMESTAMP_FORMAT: AtomicU8 = AtomicU8::new(0);

static LOGGER: Logger = Logger { output: OnceLock::new(), held: Mutex::new(Vec::new()) };

struct Logger {
    output: OnceLock<Output>,
    /// The messages from before there was an output, while there was only one thread.
    held: Mutex<Vec<(Level, String)>>,
}

struct Output {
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
        // If the syslog daemon stalls, lines are lost, but no worker is blocked.
        socket.set_nonblocking(true)?;
        let facility = match config.syslog_facility {
            SyslogFacility::User => 1,
            local => 16 + local as u8 - SyslogFacility::Local0 as u8,
        };
        Ok(Self { socket, ident: config.syslog_ident.clone(), facility })
    }

    /// Formats a syslog message. The syslog daemon adds the time.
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
        // A message may quote a user, who must not be able to forge a line.
        let message = record.args().to_string().replace(char::is_control, " ");
        match self.output.get() {
            Some(output) => output.write(record.level(), &message),
            None => self.held().push((record.level(), message)),
        }
    }

    fn flush(&self) {}
}

impl Logger {
    fn held(&self) -> MutexGuard<'_, Vec<(Level, String)>> {
        self.held.lock().expect("a panic ends the process")
    }
}

impl Output {
    fn write(&self, level: Level, message: &str) {
        let line = line_of(level, message);
        // Opening the file for each line lets it be rotated. A failure has nowhere to be reported.
        _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if let Some(syslog) = &self.syslog {
            _ = syslog.socket.send_to(syslog.packet(level, message).as_bytes(), "/dev/log");
        }
    }
}

/// `message` has no control characters.
fn line_of(level: Level, message: &str) -> String {
    let (mark, level) = match level {
        Level::Error | Level::Warn => ('#', "warning"),
        Level::Info => ('*', "notice"),
        Level::Debug => ('-', "verbose"),
        Level::Trace => ('.', "debug"),
    };
    let time = chrono::Local::now().format(match TIMESTAMP_FORMAT.load(Relaxed) {
        format if format == LogTimestampFormat::Iso8601 as u8 => "%Y-%m-%dT%H:%M:%S%.3f%:z",
        format if format == LogTimestampFormat::Milliseconds as u8 => "%s%3f",
        _ => "%d %b %Y %H:%M:%S%.3f",
    });
    let (letter, role) = if IS_REPLICA.load(Relaxed) { ('S', "replica") } else { ('M', "primary") };
    let (pid, format) = (std::process::id(), FORMAT.load(Relaxed));
    if format == LogFormat::Legacy as u8 {
        return format!("{pid}:{letter} {time} {mark} {message}\n");
    }
    let message = message.replace('\\', r"\\").replace('"', r#"\""#);
    let line = if format == LogFormat::Json as u8 {
        format!(
            r#"{{"pid":{pid},"role":"{role}","timestamp":"{time}","level":"{level}","message":"{message}"}}"#
        )
    } else {
        format!(r#"pid={pid} role={role} timestamp="{time}" level={level} message="{message}""#)
    };
    line + "\n"
}

/// Holds messages from now until [`start`].
pub fn init() {
    log::set_logger(&LOGGER).expect("there is no other logger");
    log::set_max_level(LevelFilter::Info);
}

/// Opens the server log that the settings name, and writes the held messages to it.
pub fn start(config: &Config) -> Result<(), String> {
    if let Some(path) = &config.logfile {
        open(path).map_err(|error| format!("cannot open logfile {}: {error}", path.display()))?;
    }
    let syslog = config.syslog_enabled.then(|| Syslog::open(config)).transpose();
    let syslog = syslog.map_err(|error| format!("cannot open a socket for syslog: {error}"))?;
    let output = LOGGER.output.get_or_init(|| Output { file: config.logfile.clone(), syslog });
    follow(config);
    for (level, message) in LOGGER.held().drain(..) {
        if level <= log::max_level() {
            output.write(level, &message);
        }
    }
    Ok(())
}

/// Shows the messages that are still held, and the failure that ends the program, if any.
pub fn finish(failure: Option<&str>) {
    for (_, message) in LOGGER.held().drain(..) {
        eprintln!("ostraca: {message}");
    }
    let Some(failure) = failure else { return };
    eprintln!("ostraca: {failure}");
    // A daemon has no standard error, and its operator looks in the server log.
    if LOGGER.output.get().is_some_and(|output| output.file.is_some() || output.syslog.is_some()) {
        log::error!("{failure}");
    }
}

pub fn set_role(is_replica: bool) {
    IS_REPLICA.store(is_replica, Relaxed);
}

/// Applies the settings that CONFIG SET can change.
pub fn follow(config: &Config) {
    FORMAT.store(config.log_format as u8, Relaxed);
    TIMESTAMP_FORMAT.store(config.log_timestamp_format as u8, Relaxed);
    ostraca_runtime::redact::hide_user_data(config.hide_user_data_from_log);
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
