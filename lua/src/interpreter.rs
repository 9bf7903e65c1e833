//! One thread's Lua state for EVAL.
//!
//! Invariant: any `Script` can run here at any time. One that is not in the cache is compiled first.
//!
//! A script is compiled once, and stays compiled for as long as its `Script` exists, however many
//! there are. Only when compiled scripts take a quarter of the memory limit are live ones dropped.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::host::Host;
use crate::libraries::cjson::JsonSettings;
use crate::run::{self, Call, Outcome};
use crate::script::{Error, Script, Sha};
use crate::to_resp::Writer;
use crate::vm::{Lua, Meter, Reference, Vm};
use crate::{api, sandbox};

/// The memory of the smallest compiled script, roughly.
const LEAST_SCRIPT_BYTES: usize = 256;
/// The cache is not searched for dropped scripts while it is smaller than this.
const LEAST_PRUNED_BYTES: usize = 256 << 10;

struct Compiled {
    function: Reference,
    /// An estimate of the Lua memory that it takes.
    bytes: usize,
    script: Weak<()>,
}

pub struct Interpreter {
    vm: Vm,
    globals: Reference,
    handler: Reference,
    cache: HashMap<Sha, Compiled>,
    cached_bytes: usize,
    max_cached_bytes: usize,
    /// The cache is pruned when it has grown to this size.
    prune_at: usize,
    #[cfg(test)]
    compilations: usize,
}

impl Interpreter {
    pub fn new(memory_limit: usize) -> Self {
        Self::sharing(memory_limit, Arc::default())
    }

    /// An interpreter whose `cjson` has its settings in common with other threads'.
    pub fn sharing(memory_limit: usize, json: Arc<JsonSettings>) -> Self {
        let (mut globals, mut handler) = Default::default();
        let set_up = |lua: &mut Lua| {
            globals = sandbox::install(lua, api::add_eval_functions);
            handler = run::install_error_handler(lua);
        };
        // SAFETY: the sandbox and its natives own nothing. They build strings in the scratch buffer.
        let vm = unsafe { Vm::new(memory_limit, json, set_up) };
        Self {
            vm,
            globals,
            handler,
            cache: HashMap::new(),
            cached_bytes: 0,
            max_cached_bytes: memory_limit / 4,
            prune_at: 0,
            #[cfg(test)]
            compilations: 0,
        }
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.vm.set_meter(meter);
    }

    pub fn memory_used(&self) -> usize {
        self.vm.memory_used()
    }

    /// Checks that a script compiles, as SCRIPT LOAD must.
    pub fn compile(&mut self, script: &Script) -> Result<(), Error> {
        self.function(script).map(drop)
    }

    /// Runs a script and appends its reply to `out`.
    pub fn run(
        &mut self,
        script: &Script,
        call: &Call<'_>,
        host: &mut dyn Host,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let function = match self.function(script) {
            Ok(function) => function,
            Err(error) => return Writer::write_error(&error, call, out),
        };
        let globals = self.globals;
        let push_call = |lua: &mut Lua| {
            lua.push_referenced(globals);
            for (name, strings) in [("KEYS", call.keys), ("ARGV", call.args)] {
                lua.push(name);
                run::push_strings(lua, strings);
                lua.raw_set(-3);
            }
            lua.push_referenced(function);
            0
        };
        // SAFETY: `push_call` only borrows.
        let outcome = unsafe {
            run::execute(&mut self.vm, self.handler, script.sha(), call, host, out, push_call)
        };
        if self.vm.has_much_garbage() {
            self.collect();
        }
        outcome
    }

    #[cold]
    fn collect(&mut self) {
        let globals = self.globals;
        let forget_arguments = &mut |lua: &mut Lua| {
            lua.push_referenced(globals);
            for name in ["KEYS", "ARGV"] {
                lua.push(name);
                lua.push_nil();
                lua.raw_set(-3);
            }
        };
        // SAFETY: the job only borrows. If it fails, the next run replaces the arguments.
        _ = unsafe { self.vm.enter(None, forget_arguments) };
        self.vm.collect_all();
    }

    fn function(&mut self, script: &Script) -> Result<Reference, Error> {
        if let Some(compiled) = self.cache.get(script.sha()) {
            return Ok(compiled.function);
        }
        if self.cached_bytes >= self.prune_at {
            self.prune();
        }
        #[cfg(test)]
        (self.compilations += 1);
        let used = self.vm.memory_used();
        let mut function = Reference::default();
        let job = &mut |lua: &mut Lua| {
            if !lua.compile(script.body(), b"@user_script") {
                lua.raise();
            }
            function = lua.reference();
        };
        // SAFETY: the job only borrows.
        unsafe { self.vm.enter(None, job) }.map_err(|message| {
            Error::quoting("Error compiling script (new function): ", &message, "")
        })?;
        // The collector may have freed more meanwhile than the script took.
        let growth = self.vm.memory_used().saturating_sub(used);
        let bytes = growth.max(script.body().len() + LEAST_SCRIPT_BYTES);
        self.cached_bytes += bytes;
        self.cache.insert(*script.sha(), Compiled { function, bytes, script: script.liveness() });
        Ok(function)
    }

    /// Forgets the scripts that no longer exist, and others if the cache is nearly full.
    fn prune(&mut self) {
        for (_, compiled) in self.cache.extract_if(|_, it| it.script.strong_count() == 0) {
            self.cached_bytes -= compiled.bytes;
            self.vm.release(compiled.function);
        }
        // The map's order is random. Dropping the least recently used instead would miss every time
        // on a rotation that is just too large.
        let mut victims = self.cache.extract_if(|_, _| true);
        while self.cached_bytes > self.max_cached_bytes / 8 * 7
            && let Some((_, compiled)) = victims.next()
        {
            self.cached_bytes -= compiled.bytes;
            self.vm.release(compiled.function);
        }
        self.prune_at = (2 * self.cached_bytes).max(LEAST_PRUNED_BYTES).min(self.max_cached_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CommandKeys, DEFAULT_MEMORY_LIMIT};

    fn script(number: usize) -> Script {
        let source = format!("return '{number:0500}'");
        Script::new(source.as_bytes(), |_| CommandKeys::Other).unwrap()
    }

    #[test]
    fn scripts_in_rotation_are_compiled_once() {
        let mut interpreter = Interpreter::new(DEFAULT_MEMORY_LIMIT);
        let scripts: Vec<_> = (0..15_000).map(script).collect();
        for script in scripts.iter().cycle().take(3 * scripts.len()) {
            interpreter.compile(script).unwrap();
        }
        assert_eq!(interpreter.compilations, scripts.len());
    }

    #[test]
    fn dropped_scripts_do_not_pile_up() {
        let mut interpreter = Interpreter::new(DEFAULT_MEMORY_LIMIT);
        for number in 0..20_000 {
            interpreter.compile(&script(number)).unwrap();
        }
        assert!(interpreter.memory_used() < 1 << 20, "{} bytes", interpreter.memory_used());
    }

    #[test]
    fn more_scripts_than_fit_in_memory_still_compile() {
        let mut interpreter = Interpreter::new(2 << 20);
        let scripts: Vec<_> = (0..5000).map(script).collect();
        for script in &scripts {
            interpreter.compile(script).unwrap();
        }
        assert!((300..1000).contains(&interpreter.cache.len()), "{}", interpreter.cache.len());
    }
}
