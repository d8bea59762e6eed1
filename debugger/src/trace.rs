//! Reports calls. The supervisor continues the app itself, so no stop waits for the network or a person.

use std::time::Duration;

use podspy_api::Problem;
use podspy_api::debug::{Argument, Event};
use podspy_api::json::{items, text};
use podspy_api::text::{one_line, quote};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::app;
use crate::delve::Rpc;
use crate::plugin::Plugin;

/// Each reported call stops the whole app for 5 to 10 ms, so there are only this many in a window.
const MAX_STOPS: u32 = 10;
const WINDOW: Duration = Duration::from_secs(1);
const MAX_CANDIDATES: usize = 8;
/// Delve's flag on a variable that is one of a function's results.
const RESULT_FLAG: u64 = 1 << 4;

/// Traces the `wanted` functions until something fails. `ready` is sent once the tracepoints are set.
pub async fn run(rpc: &mut Rpc, wanted: &[String], plugin: &Plugin, mut ready: Option<Event>) -> Result<(), Problem> {
    let mut functions = Vec::new();
    for typed in wanted {
        let last_word: String =
            typed.rsplit('.').next().unwrap_or_default().chars().filter(|c| c.is_alphanumeric() || *c == '_').collect();
        let listed = rpc.call("ListFunctions", json!({"Filter": format!("(?i){last_word}")})).await?;
        functions.push(choose(typed, &items(&listed["Funcs"]).iter().map(text).collect::<Vec<_>>())?.to_owned());
    }
    functions.sort();
    functions.dedup();
    let mut has_paused = false;
    loop {
        let tracepoints = set_tracepoints(rpc, &functions).await?;
        if let Some(ready) = ready.take() {
            plugin.send(ready);
        }
        let window_end = report_until_too_many(rpc, plugin).await?;
        for id in tracepoints {
            rpc.call("ClearBreakpoint", json!({"Id": id})).await?;
        }
        rpc.resume().await?;
        if !has_paused {
            has_paused = true;
            plugin.notice(format!(
                "Each call stops the app briefly, so past {MAX_STOPS} in a second the rest are not shown."
            ));
        }
        sleep_until(window_end).await;
        rpc.call("Command", json!({"name": "halt"})).await?;
    }
}

/// Returns the ids of the tracepoints.
async fn set_tracepoints(rpc: &mut Rpc, functions: &[String]) -> Result<Vec<Value>, Problem> {
    let load = json!({"FollowPointers": true, "MaxVariableRecurse": 1, "MaxStringLen": 120, "MaxArrayValues": 8, "MaxStructFields": 12});
    let mut ids = Vec::new();
    for function in functions {
        let breakpoint = json!({"functionName": function, "line": -1, "continue": true, "LoadArgs": load});
        ids.push(rpc.call("CreateBreakpoint", json!({"Breakpoint": breakpoint})).await?["Breakpoint"]["id"].take());
    }
    Ok(ids)
}

/// Reports calls until one window has had too many, and returns the time at which that window ends.
async fn report_until_too_many(rpc: &mut Rpc, plugin: &Plugin) -> Result<Instant, Problem> {
    let mut window_end = Instant::now() + WINDOW;
    let mut stops = 0;
    while stops < MAX_STOPS {
        let state = rpc.call("Command", json!({"name": "continue"})).await?;
        if Instant::now() > window_end {
            window_end = Instant::now() + WINDOW;
            stops = 0;
        }
        stops += 1;
        if state["State"]["exited"] == true {
            return Err(app::exited());
        }
        for thread in items(&state["State"]["Threads"]).iter().filter(|thread| thread["breakPoint"]["continue"] == true)
        {
            let arguments = items(&thread["breakPointInfo"]["arguments"]).iter();
            // Results are listed too, with no value yet.
            let arguments =
                arguments.filter(|variable| variable["flags"].as_u64().is_none_or(|flags| flags & RESULT_FLAG == 0));
            plugin.send(Event::Call {
                function: text(&thread["breakPoint"]["functionName"]).to_owned(),
                goroutine: thread["goroutineID"].as_i64().unwrap_or(0),
                arguments: arguments
                    .map(|variable| Argument {
                        name: text(&variable["name"]).to_owned(),
                        value: one_line(&show(variable), 600),
                    })
                    .collect(),
            });
        }
    }
    Ok(window_end)
}

/// Finds the function that the user has named, by its whole name or by an end of it that no other function has, such
/// as `Memcached.Reconcile`.
fn choose<'a>(typed: &str, candidates: &[&'a str]) -> Result<&'a str, Problem> {
    let plain = |name: &str| name.trim().replace(['(', ')', '*'], "");
    let is_end_of = |name: &&str| {
        plain(name).strip_suffix(&plain(typed)).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '/']))
    };
    let found: Vec<_> = candidates.iter().copied().filter(is_end_of).collect();
    let list = |names: &[&str]| names[..names.len().min(MAX_CANDIDATES)].join(", ");
    let cause = match (candidates.iter().find(|name| **name == typed), &found[..]) {
        (Some(exact), _) | (None, [exact]) => return Ok(exact),
        (None, []) if candidates.is_empty() => "is no function of the program. Check its spelling".to_owned(),
        (None, []) => format!("is no function of the program. Near it are: {}", list(candidates)),
        (None, several) => format!("could be several functions. Name one of: {}", list(several)),
    };
    Err(Problem::bad_setting(format!("{} {cause}.", quote(typed))))
}

/// Writes one of Delve's variables on one line.
fn show(variable: &Value) -> String {
    if !text(&variable["unreadable"]).is_empty() {
        return "(optimised away)".to_owned();
    }
    let children = items(&variable["children"]);
    let value = text(&variable["value"]);
    // Delve loads only the beginning of a long string or collection.
    let is_cut = |shown: usize| variable["len"].as_u64() > Some(shown as u64);
    let list = |mut parts: Vec<String>| {
        if is_cut(parts.len()) {
            parts.push("...".to_owned());
        }
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    };
    let kind = variable["kind"].as_u64().unwrap_or(0);
    match (kind, children) {
        (kind::STRING, _) => format!("{value:?}{}", if is_cut(value.len()) { "..." } else { "" }),
        (kind::ARRAY | kind::SLICE, _) => format!("[{}]", list(children.iter().map(show).collect())),
        (kind::MAP, _) => {
            let entries = children.as_chunks().0.iter().map(|[key, value]| format!("{}: {}", show(key), show(value)));
            format!("{{{}}}", list(entries.collect()))
        }
        (kind::STRUCT, _) => {
            let fields = children.iter().map(|field| format!("{}: {}", text(&field["name"]), show(field)));
            format!("{{{}}}", list(fields.collect()))
        }
        (kind::INTERFACE | kind::POINTER, [inner]) if inner["addr"] == 0 => "nil".to_owned(),
        (kind::INTERFACE, [inner]) if inner["onlyAddr"] != true => show(inner),
        (kind::POINTER, [inner]) if inner["onlyAddr"] != true => format!("&{}", show(inner)),
        _ if value.is_empty() || kind == kind::POINTER => text(&variable["type"]).to_owned(),
        _ => value.to_owned(),
    }
}

/// The values of Go's `reflect.Kind` that are shown in a way of their own.
mod kind {
    pub const ARRAY: u64 = 17;
    pub const INTERFACE: u64 = 20;
    pub const MAP: u64 = 21;
    pub const POINTER: u64 = 22;
    pub const SLICE: u64 = 23;
    pub const STRING: u64 = 24;
    pub const STRUCT: u64 = 25;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_may_be_named_by_an_end_that_is_its_alone() {
        let names = ["my/op/ctl.(*Cache).Reconcile", "my/op/ctl.(*Web).Reconcile", "my/op/ctl.(*Web).Reconcile.func1"];
        for typed in ["Web.Reconcile", "(*Web).Reconcile", "ctl.Web.Reconcile", names[1]] {
            assert_eq!(choose(typed, &names), Ok(names[1]));
        }
        assert!(choose("Reconcile", &names).unwrap_err().message.contains("several"));
        assert!(choose("eb.Reconcile", &names).unwrap_err().message.contains("Near it are"));
    }
}
