//! Configuration files, a directive at a time.
//!
//! Invariant: a line is applied, or reading stops with one line that says where and why. That line
//! never repeats a value, which may be a password.

use crate::Config;
use crate::access::one_line;
use crate::kinds::line_of;
use crate::kinds::scalars::Textual;
use crate::modules::{self, Module};
use crate::setting::{Role, SETTINGS, Setting};
use ostraca_text::{UnbalancedQuotes, lines, split_words};
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;

/// The directives that are not settings.
const STATEMENTS: [&str; 4] = ["include", "loadmodule", "rename-command", "user"];

pub(crate) const REFUSED: [(&str, &str); 1] =
    [("sentinel", "ostraca cannot run as a Sentinel, though Sentinel can watch it")];

/// Where a directive was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    CommandLine,
    File(String),
    Line(String, usize),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => f.write_str("command line"),
            Self::File(file) => f.write_str(file),
            Self::Line(file, line) => write!(f, "{file}:{line}"),
        }
    }
}

/// Why a configuration cannot be used, on one line.
#[derive(Debug, thiserror::Error)]
#[error("{}", one_line(format!("{origin}: {message}").as_bytes()))]
pub struct Error {
    origin: Origin,
    message: String,
}

impl Error {
    /// The server makes these too, for a `user` or `rename-command` that it cannot apply.
    pub fn new(origin: Origin, message: impl Into<String>) -> Self {
        Self { origin, message: message.into() }
    }

    pub(crate) fn of_file(path: &Path, error: &io::Error) -> Self {
        Self::new(Origin::File(path.display().to_string()), reason(error))
    }
}

/// The system's words for an error, without its number.
pub(crate) fn reason(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().into()
}

/// A `user` line. Its rules are not checked here.
#[derive(Clone)]
pub struct UserDirective {
    pub name: Vec<u8>,
    pub rules: Vec<Vec<u8>>,
    pub origin: Origin,
}

/// A `rename-command` line. Its command is not looked up here.
#[derive(Clone)]
pub struct Rename {
    pub command: Vec<u8>,
    /// `None` removes the command.
    pub new_name: Option<Vec<u8>>,
    pub origin: Origin,
}

/// All that the file and the flags said.
#[derive(Clone)]
pub struct Loaded {
    pub config: Config,
    /// The absolute path of the file, for INFO and CONFIG REWRITE.
    pub file: Option<PathBuf>,
    pub users: Vec<UserDirective>,
    pub renames: Vec<Rename>,
    /// The directives that were given but have no effect, each once.
    pub ignored: Vec<&'static str>,
    /// The modules that ostraca lacks, and that were to be loaded or had settings.
    pub skipped_modules: BTreeSet<&'static str>,
}

/// The words of a line; a comment has none.
pub(crate) fn words_of(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    if line.trim_ascii_start().starts_with(b"#") { Ok(Vec::new()) } else { split_words(line) }
}

pub(crate) struct Reader {
    pub loaded: Loaded,
    pub dir_origin: Origin,
    /// Where each name is in `loaded.users`.
    user_indexes: HashMap<Vec<u8>, usize>,
    has_seen_save: bool,
    has_worker_count: bool,
    depth: usize,
    includes: usize,
}

impl Reader {
    pub fn new(config: Config) -> Self {
        let loaded = Loaded {
            config,
            file: None,
            users: vec![],
            renames: vec![],
            ignored: vec![],
            skipped_modules: BTreeSet::new(),
        };
        let dir_origin = Origin::CommandLine;
        Self {
            loaded,
            dir_origin,
            user_indexes: HashMap::new(),
            has_seen_save: false,
            has_worker_count: false,
            depth: 0,
            includes: 0,
        }
    }

    /// Makes `workers auto` follow `server-cpulist`, once both are known.
    pub fn settle_workers(&mut self) {
        let config = &mut self.loaded.config;
        let processors = config.server_cpulist.processors.len();
        if !self.has_worker_count && processors > 0 {
            config.workers = config.workers.min(processors);
        }
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), Error> {
        let file = File::open(path).map_err(|error| Error::of_file(path, &error))?;
        self.read(&path.display().to_string(), file)
    }

    pub fn read(&mut self, name: &str, source: impl Read) -> Result<(), Error> {
        let error = |message: &str| Error::new(Origin::File(name.into()), message);
        let mut text = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text).map_err(|e| error(&reason(&e)))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(error("a configuration file may hold at most 64 MB"));
        }
        if text.contains(&0) {
            return Err(error("the file holds NUL bytes; if it is UTF-16, save it as UTF-8"));
        }
        for (line, number) in lines(&text).zip(1..) {
            let origin = Origin::Line(name.into(), number);
            let words = words_of(line).map_err(|e| Error::new(origin.clone(), e.to_string()))?;
            self.apply(&words, &origin)?;
        }
        Ok(())
    }

    pub fn apply(&mut self, words: &[Vec<u8>], origin: &Origin) -> Result<(), Error> {
        let [name, values @ ..] = words else { return Ok(()) };
        if name.iter().any(u8::is_ascii_control) {
            let message = "a directive's name holds a control character, such as a colour code";
            return Err(Error::new(origin.clone(), message));
        }
        let name = one_line(name).to_ascii_lowercase();
        let error = |reason: &str| {
            let has_comment = values.iter().skip(1).any(|value| value.starts_with(b"#"));
            let hint = if has_comment { " (a comment needs a line of its own)" } else { "" };
            Error::new(origin.clone(), format!("{name}: {reason}{hint}"))
        };
        match (name.as_str(), values) {
            ("include", [pattern]) => {
                for path in self.files_to_include(pattern).map_err(|reason| error(&reason))? {
                    let file = File::open(&path)
                        .map_err(|fault| error(&Error::of_file(&path, &fault).to_string()))?;
                    self.depth += 1;
                    self.read(&path.display().to_string(), file)?;
                    self.depth -= 1;
                }
            }
            ("rename-command", [command, new_name]) => self.loaded.renames.push(Rename {
                command: command.clone(),
                new_name: (!new_name.is_empty()).then(|| new_name.clone()),
                origin: origin.clone(),
            }),
            ("user", [user, rules @ ..]) => self.add_user(user, rules, origin).map_err(error)?,
            ("loadmodule", [path, arguments @ ..]) => {
                self.load_module(path, arguments, origin).map_err(|reason| error(&reason))?;
            }
            (name, _) if let Some(module) = modules::skipped_owner(name) => {
                self.loaded.skipped_modules.insert(module);
            }
            (name, _) if STATEMENTS.contains(&name) => {
                return Err(error("wrong number of arguments"));
            }
            (name, _) if let Some((_, why)) = REFUSED.iter().find(|it| it.0 == name) => {
                return Err(error(why));
            }
            (name, _) => {
                let setting = Setting::find(name.as_bytes())
                    .ok_or_else(|| Error::new(origin.clone(), unknown(name)))?;
                self.set(setting, values, origin).map_err(|reason| error(&reason))?;
            }
        }
        Ok(())
    }

    fn load_module(
        &mut self,
        path: &[u8],
        arguments: &[Vec<u8>],
        origin: &Origin,
    ) -> Result<(), String> {
        match Module::of_file(path).ok_or(modules::UNKNOWN)? {
            Module::Skipped(name) => _ = self.loaded.skipped_modules.insert(name),
            Module::Json => {}
            Module::Bloom => {
                for pair in arguments.chunks(2) {
                    let name = modules::bloom_setting(&pair[0])
                        .ok_or("it takes INITIAL_SIZE, ERROR_RATE and CF_MAX_EXPANSIONS")?;
                    let setting = Setting::find(name.as_bytes()).expect("it is declared");
                    self.set(setting, &pair[1..], origin)
                        .map_err(|why| format!("{name}: {why}"))?;
                }
            }
        }
        Ok(())
    }

    fn set(
        &mut self,
        setting: &'static Setting,
        values: &[Vec<u8>],
        origin: &Origin,
    ) -> Result<(), String> {
        let text = match values {
            // The quotes of `--save ""` arrive as they are where no shell removes them, as in
            // Compose.
            [value] if setting.name == "save" && value == b"\"\"" => &Vec::new(),
            [value] => value,
            [] if setting.name == "save" => &Vec::new(),
            [_, ..] if setting.value.is_list() => &line_of(values).into_bytes(),
            _ => return Err("wrong number of arguments".into()),
        };
        let Loaded { config, ignored, .. } = &mut self.loaded;
        let name = setting.name.as_str();
        // The first `save` replaces the default rules, and later ones add to it.
        let adds_rules = name == "save" && mem::replace(&mut self.has_seen_save, true);
        let earlier_rules = if adds_rules { mem::take(&mut config.save) } else { Vec::new() };
        setting.value.parse(config, text)?;
        if !config.save.is_empty() {
            config.save.splice(..0, earlier_rules);
        }
        if name == "workers" {
            self.has_worker_count = !text.eq_ignore_ascii_case(b"auto");
        }
        if name == "dir" {
            self.dir_origin = origin.clone();
        }
        if matches!(setting.role, Role::Ignored) && !ignored.contains(&name) {
            ignored.push(name);
        }
        Ok(())
    }

    /// A user of another file is replaced, as CONFIG REWRITE cannot edit an included file.
    fn add_user(
        &mut self,
        name: &[u8],
        rules: &[Vec<u8>],
        origin: &Origin,
    ) -> Result<(), &'static str> {
        let users = &mut self.loaded.users;
        let user = UserDirective { name: name.into(), rules: rules.into(), origin: origin.clone() };
        let index = *self.user_indexes.entry(name.into()).or_insert(users.len());
        let Some(earlier) = users.get_mut(index) else {
            users.push(user);
            return Ok(());
        };
        let is_same_source = match (&earlier.origin, origin) {
            (Origin::Line(earlier, _), Origin::Line(file, _)) => earlier == file,
            (earlier, _) => earlier == origin,
        };
        if is_same_source {
            return Err("Duplicate user found. A user can only be defined once in config files");
        }
        *earlier = user;
        Ok(())
    }

    /// A relative path starts from `dir` as it stands. A pattern may match nothing.
    fn files_to_include(&mut self, pattern: &[u8]) -> Result<Vec<PathBuf>, String> {
        self.includes += 1;
        if self.depth == MAX_INCLUDE_DEPTH || self.includes > MAX_INCLUDES {
            return Err(format!(
                "more than {MAX_INCLUDE_DEPTH} levels or {MAX_INCLUDES} includes; \
                 does a file include itself?"
            ));
        }
        let dir = &self.loaded.config.dir;
        let path = PathBuf::from_bytes(pattern)?;
        if !pattern.iter().any(|byte| b"*?[".contains(byte)) {
            return Ok(vec![dir.join(path)]);
        }
        let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(path);
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options);
        paths.map_err(|e| e.to_string())?.map(|path| path.map_err(|e| e.to_string())).collect()
    }
}

fn unknown(word: &str) -> String {
    // In `name=value` the value may be a password.
    let name: String = word.chars().take_while(|c| !"=: ".contains(*c)).take(64).collect();
    let known = SETTINGS.iter().flat_map(Setting::names).chain(STATEMENTS);
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(known, &name));
    match nearest.unwrap_or_default() {
        nearest if nearest == name => format!("{name}: only a space may part it from its value"),
        nearest => {
            format!("unknown directive '{}'; the nearest is '{nearest}'", name.escape_default())
        }
    }
}
