//! Libraries of functions, in one Lua state.
//!
//! Invariant: function names are unique whatever their case, and a change that fails leaves every
//! library as it was. New libraries are staged, checked for conflicts, and only then installed.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::declared_keys::{self, CommandKeys, Reach};
use crate::host::{AclVerdict, Host, LogLevel, Resp};
use crate::libraries::cjson::JsonSettings;
use crate::run::{self, Call, Outcome};
use crate::script::{Error, Flags, split_shebang};
use crate::to_resp::Writer;
use crate::vm::{Lua, Meter, Reference, Vm};
use crate::{lasting_state, registration, sandbox};

const LOAD_TIME_LIMIT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub(crate) callback: Reference,
}

#[derive(Debug)]
pub struct Library {
    pub name: String,
    pub source: Vec<u8>,
    pub functions: Vec<Function>,
}

impl Library {
    /// The most that a call of any of its functions can touch. `command_keys` says where a command,
    /// named in lower case, has its keys.
    pub fn reach(&self, command_keys: impl Fn(&[u8]) -> CommandKeys) -> Reach {
        declared_keys::reach(self.body(), true, &command_keys)
    }

    /// Whether its calls leave nothing in Lua for later ones, so that each thread may have a copy.
    pub fn is_stateless(&self) -> bool {
        lasting_state::is_stateless(self.body())
    }

    /// As [`crate::Script::first_try`], for a library that is stateless.
    pub fn first_try(&self) -> Reach {
        lasting_state::first_try(self.body())
    }

    fn body(&self) -> &[u8] {
        &self.source[split_shebang(&self.source).expect("it has loaded").1..]
    }
}

/// What happens to the libraries that are already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestorePolicy {
    /// They are kept. Restoring a library with the name of one is an error.
    Append,
    /// Those with the name of a restored library are deleted.
    Replace,
    /// They are all deleted.
    Flush,
}

/// From a function's name in lower case to its library and its position there.
type Index = HashMap<Vec<u8>, (String, usize)>;

type Log<'a> = &'a mut dyn FnMut(LogLevel, &[u8]);

pub struct Libraries {
    vm: Vm,
    memory_limit: usize,
    globals: Reference,
    loading_globals: Reference,
    handler: Reference,
    libraries: BTreeMap<String, Library>,
    index: Index,
    source_bytes: usize,
}

impl Libraries {
    pub fn new(memory_limit: usize) -> Self {
        Self::sharing(memory_limit, Arc::default())
    }

    /// A Lua state whose `cjson` has its settings in common with other threads'.
    pub fn sharing(memory_limit: usize, json: Arc<JsonSettings>) -> Self {
        let (mut globals, mut loading_globals, mut handler) = Default::default();
        let set_up = |lua: &mut Lua| {
            globals = sandbox::install(lua, |_| {});
            loading_globals = registration::install_loading_globals(lua);
            handler = run::install_error_handler(lua);
        };
        // SAFETY: the sandbox and its natives own nothing. `register_function` makes its `Function`
        // after its last call to Lua, and stores it in the context.
        let vm = unsafe { Vm::new(memory_limit, json, set_up) };
        Self {
            vm,
            memory_limit,
            globals,
            loading_globals,
            handler,
            libraries: BTreeMap::new(),
            index: HashMap::new(),
            source_bytes: 0,
        }
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.vm.set_meter(meter);
    }

    pub fn memory_used(&self) -> usize {
        self.vm.memory_used()
    }

    pub fn source_bytes(&self) -> usize {
        self.source_bytes
    }

    pub fn function_count(&self) -> usize {
        self.index.len()
    }

    pub fn library(&self, name: &str) -> Option<&Library> {
        self.libraries.get(name)
    }

    /// The libraries, by name.
    pub fn list(&self) -> impl ExactSizeIterator<Item = &Library> {
        self.libraries.values()
    }

    /// Finds a function, whatever the case of its name.
    pub fn function(&self, name: &[u8]) -> Option<&Function> {
        find(&self.index, &self.libraries, name)
    }

    /// FUNCTION LOAD. Returns the library's name. `log` receives its calls to `redis.log`.
    pub fn load(
        &mut self,
        source: &[u8],
        replace: bool,
        trusted: bool,
        log: Log<'_>,
    ) -> Result<String, Error> {
        let (name, _) = metadata(source)?;
        if !replace && self.libraries.contains_key(&name) {
            return Err(Error::quoting("Library '", name.as_bytes(), "' already exists"));
        }
        self.restore(&[source], RestorePolicy::Replace, trusted, log).map(|()| name)
    }

    /// FUNCTION RESTORE: loads all of `sources` or none. Each has the time limit of a load, unless
    /// they are `trusted`, as those from a snapshot or a primary are.
    pub fn restore(
        &mut self,
        sources: &[&[u8]],
        policy: RestorePolicy,
        trusted: bool,
        log: Log<'_>,
    ) -> Result<(), Error> {
        self.change(sources, policy, (!trusted).then_some(LOAD_TIME_LIMIT), log)
    }

    pub fn delete(&mut self, name: &[u8]) -> Result<(), Error> {
        let found = str::from_utf8(name).is_ok_and(|name| self.remove(name));
        found.then_some(()).ok_or_else(|| Error::new("Library not found"))
    }

    pub fn flush(&mut self) {
        *self = Self::new(self.memory_limit);
    }

    /// FCALL: runs a function and appends its reply to `out`.
    pub fn call(
        &mut self,
        name: &[u8],
        call: &Call<'_>,
        host: &mut dyn Host,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let Some(Function { name, callback, .. }) = find(&self.index, &self.libraries, name) else {
            return Writer::write_error(&Error::new("Function not found"), call, out);
        };
        let globals = self.globals;
        let push_call = |lua: &mut Lua| {
            sandbox::use_globals(lua, globals);
            lua.push_referenced(*callback);
            run::push_strings(lua, call.keys);
            run::push_strings(lua, call.args);
            2
        };
        // SAFETY: `push_call` only borrows.
        let outcome = unsafe {
            run::execute(&mut self.vm, self.handler, name.as_bytes(), call, host, out, push_call)
        };
        if self.vm.has_much_garbage() {
            self.vm.collect_all();
        }
        outcome
    }

    fn change(
        &mut self,
        sources: &[&[u8]],
        policy: RestorePolicy,
        time_limit: Option<Duration>,
        log: Log<'_>,
    ) -> Result<(), Error> {
        let mut staged = Vec::new();
        let built =
            sources.iter().try_for_each(|source| self.build(source, time_limit, log, &mut staged));
        if let Err(error) = built.and_then(|()| self.check_conflicts(&staged, policy)) {
            for function in staged.iter().flat_map(|library| &library.functions) {
                self.vm.release(function.callback);
            }
            return Err(error);
        }
        let outgoing: Vec<String> = match policy {
            RestorePolicy::Flush => self.libraries.keys().cloned().collect(),
            _ => staged.iter().map(|library| library.name.clone()).collect(),
        };
        for name in outgoing {
            self.remove(&name);
        }
        for library in staged {
            for (position, function) in library.functions.iter().enumerate() {
                self.index.insert(index_key(function), (library.name.clone(), position));
            }
            self.source_bytes += library.source.len();
            self.libraries.insert(library.name.clone(), library);
        }
        if self.vm.has_much_garbage() {
            self.vm.collect_all();
        } else {
            self.vm.collect_some();
        }
        Ok(())
    }

    /// Runs a library's source, and adds the library to `staged`. It does so even on failure, so that
    /// the caller can release the functions that were registered before the error.
    fn build(
        &mut self,
        source: &[u8],
        time_limit: Option<Duration>,
        log: Log<'_>,
        staged: &mut Vec<Library>,
    ) -> Result<(), Error> {
        let (name, body_start) = metadata(source)?;
        let mut loader = Loader { deadline: time_limit.map(|limit| Instant::now() + limit), log };
        let mut stage = "Error compiling function: ";
        self.vm.context().registered.replace(Some(Vec::new()));
        let job = &mut |lua: &mut Lua| {
            if !lua.compile(&source[body_start..], b"@user_function") {
                lua.raise();
            }
            stage = "Error registering functions: ";
            sandbox::use_globals(lua, self.loading_globals);
            if !lua.try_call(0, 0, 0) {
                run::push_error_text(lua, lua.top());
                lua.raise();
            }
        };
        // SAFETY: the job only borrows.
        let result = unsafe { self.vm.enter(Some(&mut loader), job) };
        let functions = self.vm.context().registered.take().unwrap_or_default();
        let is_empty = functions.is_empty();
        staged.push(Library { name, source: source.to_vec(), functions });
        result.map_err(|message| Error::quoting(stage, &message, ""))?;
        if is_empty { Err(Error::new("No functions registered")) } else { Ok(()) }
    }

    fn check_conflicts(&self, staged: &[Library], policy: RestorePolicy) -> Result<(), Error> {
        let mut libraries = HashSet::new();
        for Library { name, .. } in staged {
            if !libraries.insert(name)
                || policy == RestorePolicy::Append && self.libraries.contains_key(name)
            {
                return Err(Error::quoting("Library ", name.as_bytes(), " already exists"));
            }
        }
        let mut functions = HashSet::new();
        for function in staged.iter().flat_map(|library| &library.functions) {
            let key = index_key(function);
            let stays = |(owner, _): &(String, usize)| {
                policy != RestorePolicy::Flush && !libraries.contains(owner)
            };
            if self.index.get(&key).is_some_and(stays) || !functions.insert(key) {
                return Err(Error::quoting(
                    "Function ",
                    function.name.as_bytes(),
                    " already exists",
                ));
            }
        }
        Ok(())
    }

    fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        self.source_bytes -= library.source.len();
        for function in &library.functions {
            self.index.remove(&index_key(function));
            self.vm.release(function.callback);
        }
        true
    }
}

fn find<'a>(
    index: &Index,
    libraries: &'a BTreeMap<String, Library>,
    name: &[u8],
) -> Option<&'a Function> {
    let (library, position) = index.get(name).or_else(|| index.get(&name.to_ascii_lowercase()))?;
    Some(&libraries[library].functions[*position])
}

fn index_key(function: &Function) -> Vec<u8> {
    function.name.to_ascii_lowercase().into_bytes()
}

/// Reads a library's name from its shebang, and finds its body.
fn metadata(source: &[u8]) -> Result<(String, usize), Error> {
    if !source.starts_with(b"#!") {
        return Err(Error::new("Missing library metadata"));
    }
    let (words, body_start) =
        split_shebang(source).ok_or_else(|| Error::new("Invalid library metadata"))?;
    let mut name = None;
    for word in &words[1..] {
        let Some((_, value)) =
            word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
        else {
            return Err(Error::quoting("Invalid metadata value given: ", word, ""));
        };
        if name.replace(value).is_some() {
            return Err(Error::new(
                "Invalid metadata value, name argument was given multiple times",
            ));
        }
    }
    let name = name.ok_or_else(|| Error::new("Library name was not given"))?;
    let name =
        registration::valid_name(name).ok_or_else(|| Error::new(registration::INVALID_NAME))?;
    if !words[0].eq_ignore_ascii_case(b"#!lua") {
        return Err(Error::quoting("Engine '", &words[0][2..], "' not found"));
    }
    Ok((name.to_owned(), body_start))
}

/// The host of a library that is loading. It can log, and nothing else.
struct Loader<'a> {
    deadline: Option<Instant>,
    log: Log<'a>,
}

impl Host for Loader<'_> {
    fn call(&mut self, _: &[&[u8]], _: Resp) -> &[u8] {
        b"-ERR commands can only be called inside a script invocation\r\n"
    }

    fn acl_check_cmd(&mut self, _: &[&[u8]]) -> AclVerdict {
        AclVerdict::Denied
    }

    fn set_repl(&mut self, _: bool, _: bool) {}

    fn log(&mut self, level: LogLevel, message: &[u8]) {
        (self.log)(level, message);
    }

    fn interrupted(&mut self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}
