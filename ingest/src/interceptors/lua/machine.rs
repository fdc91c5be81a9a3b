//! One interpreter with a script loaded, and an event's way into it and back.

use std::time::Duration;

use mlua::chunk::ChunkMode;
use mlua::{
    Error, Function, HookTriggers, Lua, LuaOptions, LuaString, Result, StdLib, Table, Value, VmState,
};

use super::budget::{self, Clock, Limits};
use super::{json, strings};
use crate::{Event, Headers, Verdict};

/// Few, since one instruction can copy or compare a string of megabytes.
const INSTRUCTIONS_PER_CHECK: u32 = 100;

/// For the script's own statements, which may fill tables.
const MIN_START_TIME: Duration = Duration::from_secs(1);

const MAX_HEADERS: usize = 1000;

#[derive(Default)]
pub(super) struct Script {
    pub name: String,
    pub text: Vec<u8>,
}

pub(super) struct Machine {
    lua: Lua,
    /// Calls the script's `intercept`; see `sandbox.lua`.
    driver: Function,
    clock: Clock,
    limits: Limits,
    /// The headers that the script leaves, until all are known to be good.
    staged: Headers,
}

impl Machine {
    pub(super) fn start(script: &Script, limits: Limits) -> Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8;
        let (lua, clock) = (Lua::new_with(libraries, LuaOptions::default())?, Clock::default());
        lua.set_memory_limit(limits.memory_bytes)?;
        lua.globals().set("json", json::library(&lua, &clock, limits)?)?;
        let native = strings::library(&lua, &clock, limits)?;
        native.set("caught", lua.create_function(caught(clock.clone(), limits))?)?;
        let drive: Function = lua.load(include_str!("sandbox.lua")).set_name("=sandbox").call(native)?;

        clock.restart(limits.time.max(MIN_START_TIME));
        let (triggers, watched) =
            (HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK), clock.clone());
        lua.set_global_hook(triggers, move |_, _| watched.check().map(|()| VmState::Continue))?;
        let text = script.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&script.text);
        lua.load(text).set_name(format!("={}", script.name)).set_mode(ChunkMode::Text).exec()?;
        let Value::Function(intercept) = lua.globals().get("intercept")? else {
            return Err(Error::runtime("the script does not define function intercept(event)"));
        };
        Ok(Self { driver: drive.call(intercept)?, lua, clock, limits, staged: Headers::default() })
    }

    /// Changes the event only if it is kept.
    pub(super) fn run(&mut self, event: &mut Event<'_>) -> Result<Verdict> {
        self.clock.restart(self.limits.time);
        let headers = self.lua.create_table_from(event.headers.iter())?;
        let arguments = (LuaString::wrap(event.body()), headers, event.time_ms);
        let (is_kept, text, headers): (bool, Option<LuaString>, Option<Table>) =
            self.driver.call(arguments)?;
        if !is_kept {
            return Ok(
                text.map_or(Verdict::Drop, |why| Verdict::Refuse(budget::reason(&why.to_string_lossy())))
            );
        }
        self.stage(&headers.ok_or_else(|| Error::runtime("event.headers is not a table"))?)?;
        std::mem::swap(&mut event.headers, &mut self.staged);
        if let Some(body) = text {
            event.set_body(&body.as_bytes());
        }
        Ok(Verdict::Keep)
    }

    fn stage(&mut self, headers: &Table) -> Result<()> {
        self.staged.clear();
        // Every header could be the same long string, which the script holds once.
        let mut room = self.limits.memory_bytes;
        headers.for_each(|name: LuaString, value: Value| {
            let name = name.to_str()?;
            let value = match value {
                Value::String(value) => value,
                Value::Integer(_) | Value::Number(_) | Value::Boolean(_) => {
                    self.lua.create_string(value.to_string()?)?
                }
                Value::LightUserData(_) => return Ok(()),
                other => {
                    return Err(Error::runtime(format_args!("header {name} is a {}", other.type_name())));
                }
            };
            if self.staged.iter().len() == MAX_HEADERS {
                return Err(Error::runtime(format_args!("the event has more than {MAX_HEADERS} headers")));
            }
            let value = value.as_bytes();
            room = room.checked_sub(name.len() + value.len()).ok_or_else(budget::out_of_memory)?;
            self.staged.set(&name, &String::from_utf8_lossy(&value));
            Ok(())
        })
    }
}

/// What `pcall` gives the script for an error. One that is about a limit is raised again.
fn caught(clock: Clock, limits: Limits) -> impl Fn(&Lua, Value) -> Result<Value> {
    move |lua, thrown| {
        clock.check()?;
        match thrown {
            Value::String(message) if message == "not enough memory" => Err(budget::out_of_memory()),
            Value::Error(error) if budget::is_out_of_memory(&error) => Err(*error),
            Value::Error(error) => lua.create_string(limits.explain(&error)).map(Value::String),
            other => Ok(other),
        }
    }
}
