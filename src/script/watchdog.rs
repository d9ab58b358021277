//! The watchdog ends a script whose time is up, however slow each of its instructions is.
//!
//! Lua's hook runs once in many instructions, and one instruction on a large string can take a
//! good part of a second. So a thread sleeps until the deadline, and then sets a flag and makes the
//! hook run at the very next instruction. Loops outside the virtual machine read the flag.

#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::ffi::{c_char, c_int};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, ptr};

use mlua::{Function, HookTriggers, Lua, VmState, ffi};

/// A function that fails once the running script is out of time or has been killed. It only reads
/// two flags. Rust code that can run long calls it regularly, because no Lua hook interrupts such
/// code.
pub type CheckTime = Rc<dyn Fn() -> mlua::Result<()>>;

/// How often the hook runs before the deadline, which is how `SCRIPT KILL` is noticed.
const INSTRUCTIONS_PER_CHECK: u32 = 1000;
/// How often the hook is armed after the deadline. The virtual machine counts down in the field
/// that arming sets, and can overwrite a single arming.
const ARMINGS: u32 = 4;
const ARMING_INTERVAL: Duration = Duration::from_millis(1);

/// The C function through which mlua calls the hook of any state.
static HOOK: OnceLock<ffi::lua_Hook> = OnceLock::new();

thread_local! {
    /// The flag of the watchdog that this thread started last, or null once that watchdog is
    /// dropped.
    static EXPIRED: Cell<*const AtomicBool> = const { Cell::new(ptr::null()) };
    static COROUTINE_INSTRUCTIONS: Cell<u32> = const { Cell::new(0) };
}

/// Returns whether the script that this thread runs is past its deadline.
#[inline]
pub fn has_expired() -> bool {
    // SAFETY: A watchdog cannot leave its thread, and clears the pointer before it frees the flag.
    unsafe { EXPIRED.get().as_ref() }.is_some_and(|flag| flag.load(Relaxed))
}

/// Makes `has_expired` false until a watchdog is started on this thread.
pub fn forget_deadline() {
    EXPIRED.set(ptr::null());
}

/// A timer thread that enforces the time limit of one Lua state. Starting it costs no system call
/// while commands keep coming.
pub struct Watchdog {
    timer: Arc<Timer>,
    thread: OnceCell<JoinHandle<()>>,
    /// Keeps the state open until the thread has ended.
    _lua: Lua,
}

/// What the watchdog's thread shares with the thread that runs the scripts.
struct Timer {
    main: MainState,
    expired: AtomicBool,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

#[derive(Default)]
struct Schedule {
    /// The deadline of the latest command. It stays set after the command, so that the thread goes
    /// on sleeping.
    deadline: Option<Instant>,
    armings: u32,
    /// When the thread will look again without being woken.
    wakes_at: Option<Instant>,
    is_closed: bool,
}

/// The Lua thread on which scripts start.
struct MainState(*mut ffi::lua_State);

// SAFETY: The pointer only goes to `lua_sethook`, which Lua allows to be called asynchronously. It
// writes four fields, and any mix of their old and new values is valid.
unsafe impl Send for MainState {}
// SAFETY: The pointer only goes to `lua_sethook`, as for `Send`, and the calls are made under the
// schedule's lock.
unsafe impl Sync for MainState {}

impl MainState {
    fn run_hook_every(&self, instructions: u32) {
        let hook = HOOK.get().copied();
        let count = instructions as c_int;
        // SAFETY: The watchdog keeps the state open for as long as its thread runs.
        unsafe { ffi::lua_sethook(self.0, hook, ffi::LUA_MASKCOUNT, count) };
    }
}

impl Watchdog {
    /// Makes `check_time` the hook of `lua`.
    pub fn new(lua: &Lua, check_time: CheckTime) -> mlua::Result<Self> {
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
        lua.set_global_hook(triggers, move |_, _| {
            check_time().map(|()| VmState::Continue)
        })?;
        let main = lua.current_thread().state();
        // SAFETY: The state is open.
        HOOK.get_or_init(|| unsafe { ffi::lua_gethook(main) }.expect("it has just been set"));
        Ok(Self {
            timer: Arc::new(Timer {
                main: MainState(main),
                expired: AtomicBool::new(false),
                schedule: Mutex::default(),
                changed: Condvar::new(),
            }),
            thread: OnceCell::new(),
            _lua: lua.clone(),
        })
    }

    /// Sets the deadline for the next command, replacing the previous deadline.
    pub fn start(&self, limit: Duration) -> io::Result<()> {
        if self.thread.get().is_none() {
            let timer = self.timer.clone();
            let builder = std::thread::Builder::new().name("script-watchdog".into());
            let thread = builder.spawn(move || timer.run())?;
            self.thread.get_or_init(|| thread);
        }
        let deadline = Instant::now() + limit;
        let mut schedule = self.timer.schedule();
        if schedule.armings > 0 {
            schedule.armings = 0;
            self.timer.expired.store(false, Relaxed);
            self.timer.main.run_hook_every(INSTRUCTIONS_PER_CHECK);
        }
        schedule.deadline = Some(deadline);
        if schedule.wakes_at.is_none_or(|time| time > deadline) {
            schedule.wakes_at = Some(deadline);
            self.timer.changed.notify_one();
        }
        EXPIRED.set(&self.timer.expired);
        Ok(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if ptr::eq(EXPIRED.get(), &self.timer.expired) {
            forget_deadline();
        }
        self.timer.schedule().is_closed = true;
        self.timer.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the watchdog does not panic");
        }
    }
}

impl Timer {
    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().expect("no holder panics")
    }

    fn run(&self) {
        let mut schedule = self.schedule();
        while !schedule.is_closed {
            let now = Instant::now();
            if schedule.deadline.is_some_and(|deadline| deadline <= now) {
                self.main.run_hook_every(1);
                self.expired.store(true, Release);
                schedule.armings += 1;
                schedule.deadline = (schedule.armings < ARMINGS).then(|| now + ARMING_INTERVAL);
            }
            schedule.wakes_at = schedule.deadline;
            let pause = schedule.deadline.map_or(Duration::MAX, |time| time - now);
            let woken = self.changed.wait_timeout(schedule, pause);
            schedule = woken.expect("no holder panics").0;
        }
    }
}

/// Returns a Lua function that takes a result of `coroutine.create` or `coroutine.wrap`, and
/// returns it with a hook that reads the flag at every instruction. The watchdog's thread cannot
/// arm a coroutine, which may be collected at any moment.
pub fn coroutine_watcher(lua: &Lua) -> mlua::Result<Function> {
    unsafe extern "C-unwind" fn watch(state: *mut ffi::lua_State) -> c_int {
        // SAFETY: Lua calls this with room on the stack. What `wrap` gives has its coroutine as
        // the first upvalue, and the argument keeps that alive.
        unsafe {
            ffi::lua_getupvalue(state, 1, 1);
            let coroutine = ffi::lua_tothread(state, -1);
            assert!(!coroutine.is_null(), "only sandbox.lua calls this");
            ffi::lua_sethook(coroutine, Some(coroutine_hook), ffi::LUA_MASKCOUNT, 1);
            ffi::lua_settop(state, 1);
        }
        1
    }
    // SAFETY: `watch` follows the rules for a C function.
    unsafe { lua.create_c_function(watch) }
}

unsafe extern "C-unwind" fn coroutine_hook(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
    let count = (COROUTINE_INSTRUCTIONS.get() + 1) % INSTRUCTIONS_PER_CHECK;
    COROUTINE_INSTRUCTIONS.set(count);
    if (count == 0 || has_expired())
        && let Some(hook) = HOOK.get()
    {
        // SAFETY: The arguments are those that Lua gives a hook. If it raises an error, this frame
        // has nothing to drop.
        unsafe { hook(state, event) }
    }
}

/// Takes the place of the C library's function, which only Lua calls, to order two strings.
///
/// Lua calls it once for each zero byte that they have in common, so one `<` can take seconds.
/// After the deadline any difference ends that loop, and the script fails before it can act on the
/// answer. Otherwise the order is that of bytes, as in the C locale, which the server never leaves.
#[unsafe(no_mangle)]
unsafe extern "C" fn strcoll(left: *const c_char, right: *const c_char) -> c_int {
    unsafe extern "C" {
        fn strcmp(left: *const c_char, right: *const c_char) -> c_int;
    }
    if has_expired() {
        return 1;
    }
    // SAFETY: The two functions ask the same of their arguments.
    unsafe { strcmp(left, right) }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    pub fn fail_once_expired() -> CheckTime {
        Rc::new(|| {
            if has_expired() {
                return Err(mlua::Error::runtime("out of time"));
            }
            Ok(())
        })
    }

    /// Gives `lua` a function `expire`, which returns once the deadline has passed.
    pub fn watch(lua: &Lua) -> Rc<Watchdog> {
        let watchdog = Rc::new(Watchdog::new(lua, fail_once_expired()).unwrap());
        watchdog.start(HOUR).unwrap();
        let weak = Rc::downgrade(&watchdog);
        let expire = lua.create_function(move |_, ()| {
            weak.upgrade().unwrap().start(Duration::ZERO).unwrap();
            while !has_expired() {
                std::thread::yield_now();
            }
            Ok(())
        });
        lua.globals().set("expire", expire.unwrap()).unwrap();
        watchdog
    }

    #[test]
    fn no_instruction_runs_after_the_deadline() {
        let lua = Lua::new();
        let watchdog = watch(&lua);
        let watcher = coroutine_watcher(&lua).unwrap();
        lua.globals().set("watch", watcher).unwrap();
        for call in [
            "body()",
            "watch(coroutine.wrap(body))()",
            "coroutine.resume(watch(coroutine.create(body)))",
            "watch(coroutine.wrap(function() pcall(watch(coroutine.wrap(body))) step = 3 end))()",
        ] {
            watchdog.start(HOUR).unwrap();
            let code = format!("local function body() step = 1 expire() step = 2 end {call}");
            let error = lua.load(code).exec().unwrap_err().to_string();
            assert!(error.contains("out of time"), "{call}: {error}");
            assert_eq!(lua.globals().get::<u8>("step").unwrap(), 1, "{call}");
        }
    }

    #[test]
    fn a_comparison_stops_at_the_deadline() {
        let lua = Lua::new();
        let _watchdog = watch(&lua);
        let compare = r"return 'a\0b' <= 'a\0c' and 'a\0' <= 'a\0' and 'z' < '\200'";
        assert!(lua.load(compare).eval::<bool>().unwrap());
        lua.load("expire()").exec().unwrap_err();
        lua.remove_global_hook();
        assert!(!lua.load(compare).eval::<bool>().unwrap());
    }
}
