//! The log, in the line format of Redis's, which operators' tools already read.

use log::{Level, LevelFilter, Log, Metadata, Record};
use ostraca_config::{Config, LogLevel};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

struct Logger {
    file: Option<PathBuf>,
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
        let line = format!("{}:M {time} {mark} {message}\n", std::process::id());
        // Opening the file for each line lets it be rotated. A failure has nowhere to be reported.
        _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}

pub fn start(config: &Config) -> Result<(), String> {
    if let Some(path) = &config.logfile {
        open(path).map_err(|error| format!("cannot open logfile {}: {error}", path.display()))?;
    }
    let logger = Logger { file: config.logfile.clone() };
    log::set_logger(Box::leak(Box::new(logger))).map_err(|error| error.to_string())?;
    set_level(config);
    Ok(())
}

pub fn set_level(config: &Config) {
    log::set_max_level(match config.loglevel {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}
