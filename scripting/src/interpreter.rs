//! One thread's Lua state for EVAL.
//!
//! Invariant: what is cached changes only speed. Any `Script` can run here at any time.

use std::collections::HashMap;

use crate::host::Host;
use crate::run::{self, Call, Outcome};
use crate::script::{Error, Script, Sha};
use crate::to_resp::Writer;
use crate::vm::{Slot, Vm};
use crate::{api, sandbox};

const MAX_CACHED_SCRIPTS: usize = 1000;
const MAX_CACHED_SOURCE_BYTES: usize = 16 << 20;

struct Compiled {
    function: Slot,
    source_bytes: usize,
    last_use: u64,
}

pub struct Interpreter {
    vm: Vm,
    globals: Slot,
    handler: Slot,
    cache: HashMap<Sha, Compiled>,
    cached_source_bytes: usize,
    uses: u64,
}

impl Interpreter {
    pub fn new(memory_limit: usize) -> Self {
        let (mut globals, mut handler) = Default::default();
        let vm = Vm::new(memory_limit, |lua| {
            globals = sandbox::install(lua, api::add_eval_functions);
            handler = run::keep_handler(lua);
        });
        Self { vm, globals, handler, cache: HashMap::new(), cached_source_bytes: 0, uses: 0 }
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
            Err(error) => return Writer::refuse(&error, call, out),
        };
        let globals = self.globals;
        run::execute(&mut self.vm, self.handler, script.sha(), call, host, out, |lua| {
            lua.push_kept(globals);
            for (name, strings) in [("KEYS", call.keys), ("ARGV", call.args)] {
                lua.push(name);
                run::push_strings(lua, strings);
                lua.raw_set(-3);
            }
            lua.push_kept(function);
            0
        })
    }

    fn function(&mut self, script: &Script) -> Result<Slot, Error> {
        self.uses += 1;
        if let Some(compiled) = self.cache.get_mut(script.sha()) {
            compiled.last_use = self.uses;
            return Ok(compiled.function);
        }
        if self.cache.len() >= MAX_CACHED_SCRIPTS
            || self.cached_source_bytes > MAX_CACHED_SOURCE_BYTES
        {
            self.forget_older_half();
        }
        let mut function = Slot::default();
        self.vm
            .enter(None, &mut |lua| {
                if !lua.compile(script.body(), b"@user_script") {
                    lua.raise();
                }
                function = lua.keep();
            })
            .map_err(|message| {
                Error::quoting("Error compiling script (new function): ", &message, "")
            })?;
        let source_bytes = script.body().len();
        self.cached_source_bytes += source_bytes;
        self.cache.insert(*script.sha(), Compiled { function, source_bytes, last_use: self.uses });
        Ok(function)
    }

    fn forget_older_half(&mut self) {
        let mut uses: Vec<u64> = self.cache.values().map(|compiled| compiled.last_use).collect();
        let median = *uses.select_nth_unstable(self.cache.len() / 2).1;
        for (_, compiled) in self.cache.extract_if(|_, compiled| compiled.last_use <= median) {
            self.cached_source_bytes -= compiled.source_bytes;
            self.vm.release(compiled.function);
        }
    }
}
