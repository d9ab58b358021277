//! This harness runs the cases in `cases/`, and tests the limits that all the libraries share.

use std::cell::Cell;
use std::rc::Rc;

use mlua::{Function, HookTriggers, Lua, LuaOptions, StdLib, VmState};

use super::install::{Libraries, install};
use crate::script::watchdog::CheckTime;

const MEMORY_LIMIT: usize = 32 << 20;
/// The time limit of the tests: a case is out of time after it has checked the time this often.
const CHECKS_MAX: u32 = 4000;

/// A Lua state for tests, in which a count of checks stands in for the clock.
pub struct TestSandbox {
    lua: Lua,
    /// A Lua function that takes an expression, and returns its outcome as text.
    evaluate: Function,
    libraries: Option<Libraries>,
    checks: Rc<Cell<u32>>,
}

impl TestSandbox {
    pub fn without_libraries() -> Self {
        let standard = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(standard, LuaOptions::new()).unwrap();
        lua.set_memory_limit(MEMORY_LIMIT).unwrap();
        let prelude = include_str!("cases/prelude.lua");
        let source = format!(
            "{prelude} return function(expression)
                local case = assert(loadstring('local show, all, matches, nest, list, hollow, \
                    after = ... return all(' .. expression .. ')', '=case'))
                return outcome(pcall(case, show, all, matches, nest, list, hollow, after))
            end"
        );
        Self {
            evaluate: lua.load(source).set_name("=prelude").call(()).unwrap(),
            lua,
            libraries: None,
            checks: Rc::default(),
        }
    }

    pub fn new() -> Self {
        let mut sandbox = Self::without_libraries();
        let checks = sandbox.checks.clone();
        let check_time: CheckTime = Rc::new(move || match checks.replace(checks.get() + 1) {
            CHECKS_MAX => Err(mlua::Error::runtime("out of time")),
            _ => Ok(()),
        });
        sandbox.libraries = Some(install(&sandbox.lua, &check_time).unwrap());
        let triggers = HookTriggers::new().every_nth_instruction(1000);
        let hook = move |_: &_, _: &mlua::debug::Debug| check_time().map(|()| VmState::Continue);
        sandbox.lua.set_hook(triggers, hook).unwrap();
        sandbox
    }

    pub fn outcome(&self, expression: &str) -> String {
        self.checks.set(0);
        if let Some(libraries) = &self.libraries {
            libraries.reset();
        }
        let outcome: mlua::LuaString = self.evaluate.call(expression).unwrap();
        let outcome = outcome.to_string_lossy().replace("case:1: ", "@");
        // An error from Rust has a traceback after its first line.
        outcome.lines().next().unwrap_or_default().into()
    }
}

/// Runs the cases of one file. All the cases share a Lua state, and so show that no setting
/// outlives a reset.
pub fn check(cases: &str) {
    let sandbox = TestSandbox::new();
    let mut failures = Vec::new();
    for line in cases.lines() {
        let (expression, expected) = line.split_once(" -->").unwrap();
        let outcome = sandbox.outcome(expression);
        if outcome != expected.trim_start() {
            failures.push(format!("{line}\n    but got {outcome}"));
        }
        sandbox.lua.gc_collect().unwrap();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The cases run on less than the 2 MiB of a usual stack, which leaves the rest to the engine.
#[test]
fn excess_ends_in_an_error() {
    let thread = std::thread::Builder::new().stack_size(1280 << 10);
    let cases = thread.spawn(|| check(include_str!("cases/limits.txt")));
    cases.unwrap().join().unwrap();
}

#[test]
fn output_is_bounded_where_time_is_not() {
    let sandbox = TestSandbox::new();
    for call in [
        "cmsgpack.pack(list(300, ('x'):rep(2^20)))",
        "struct.pack(('c0'):rep(300), unpack(list(300, ('x'):rep(2^20))))",
        "('x'):rep(2^20):gsub('.+', ('%0'):rep(300))",
    ] {
        sandbox.checks.set(CHECKS_MAX + 1);
        let outcome: String = sandbox.evaluate.call(call).unwrap();
        assert_eq!(outcome, "error: case:1: resulting string too large");
    }
}

#[test]
fn decoding_leaves_the_memory_limit_in_force() {
    let sandbox = TestSandbox::new();
    for call in ["cjson.decode('[1]')", "cjson.decode('[1')"] {
        sandbox.outcome(call);
        assert_eq!(
            sandbox.lua.set_memory_limit(MEMORY_LIMIT).unwrap(),
            MEMORY_LIMIT
        );
    }
}

#[test]
fn large_input_meets_the_memory_limit() {
    for call in [
        "cjson.decode('[' .. ('[],'):rep(1e5))",
        "cmsgpack.unpack('\\221\\255\\255\\255\\255' .. ('\\144'):rep(1e5))",
    ] {
        let lua = TestSandbox::new().lua;
        lua.set_memory_limit(2 << 20).unwrap();
        let error = lua.load(call).exec().unwrap_err().to_string();
        assert!(error.starts_with("memory error"), "{error}");
    }
}
