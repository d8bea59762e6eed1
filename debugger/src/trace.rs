//! Reports calls. The supervisor continues the app itself, so no stop waits for the network or a person.

use std::time::Duration;

use podspy_api::Problem;
use podspy_api::debug::{Argument, Event};
use podspy_api::text::{one_line, quote};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::rpc::Rpc;
use crate::session::Plugin;
use crate::{items, text};

/// Each stops the whole app for 5 to 10 ms.
const MOST_STOPS: u32 = 10;
const WINDOW: Duration = Duration::from_secs(1);
const MOST_CANDIDATES: usize = 8;

/// `ready` is told once the tracepoints are set. It returns only with a problem.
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
        let tracepoints = set(rpc, &functions).await?;
        ready.take().into_iter().for_each(|ready| plugin.tell(ready));
        let window_end = report_until_too_many(rpc, plugin).await?;
        for id in tracepoints {
            rpc.call("ClearBreakpoint", json!({"Id": id})).await?;
        }
        rpc.resume().await?;
        if !std::mem::replace(&mut has_paused, true) {
            plugin.notice(format!(
                "Each call stops the app briefly, so past {MOST_STOPS} in a second the rest are not shown."
            ));
        }
        sleep_until(window_end).await;
        rpc.call("Command", json!({"name": "halt"})).await?;
    }
}

async fn set(rpc: &mut Rpc, functions: &[String]) -> Result<Vec<Value>, Problem> {
    let load = json!({"FollowPointers": true, "MaxVariableRecurse": 1, "MaxStringLen": 120, "MaxArrayValues": 8, "MaxStructFields": 12});
    let mut ids = Vec::new();
    for function in functions {
        let breakpoint = json!({"functionName": function, "line": -1, "continue": true, "LoadArgs": load});
        ids.push(rpc.call("CreateBreakpoint", json!({"Breakpoint": breakpoint})).await?["Breakpoint"]["id"].take());
    }
    Ok(ids)
}

/// Returns when the window that was filled ends.
async fn report_until_too_many(rpc: &mut Rpc, plugin: &Plugin) -> Result<Instant, Problem> {
    let (mut window_end, mut stops) = (Instant::now() + WINDOW, 0);
    while stops < MOST_STOPS {
        let state = rpc.call("Command", json!({"name": "continue"})).await?;
        if Instant::now() > window_end {
            (window_end, stops) = (Instant::now() + WINDOW, 0);
        }
        stops += 1;
        if state["State"]["exited"] == true {
            return Err(crate::app_has_exited());
        }
        for thread in items(&state["State"]["Threads"]).iter().filter(|thread| thread["breakPoint"]["continue"] == true)
        {
            let arguments = items(&thread["breakPointInfo"]["arguments"]).iter();
            // Results are listed too, with no value yet.
            let arguments = arguments.filter(|it| it["flags"].as_u64().is_none_or(|flags| flags & RESULT_FLAG == 0));
            plugin.tell(Event::Call {
                function: text(&thread["breakPoint"]["functionName"]).to_owned(),
                goroutine: thread["goroutineID"].as_i64().unwrap_or(0),
                arguments: arguments
                    .map(|it| Argument { name: text(&it["name"]).to_owned(), value: one_line(&show(it), 600) })
                    .collect(),
            });
        }
    }
    Ok(window_end)
}

const RESULT_FLAG: u64 = 1 << 4;

/// Its whole name, or an end of it that only one function has: `Reconcile`, `Memcached.Reconcile`.
fn choose<'a>(typed: &str, candidates: &[&'a str]) -> Result<&'a str, Problem> {
    let plain = |name: &str| name.trim().replace(['(', ')', '*'], "");
    let is_end_of = |name: &&str| {
        plain(name).strip_suffix(&plain(typed)).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '/']))
    };
    let found: Vec<_> = candidates.iter().copied().filter(is_end_of).collect();
    let list = |names: &[&str]| names[..names.len().min(MOST_CANDIDATES)].join(", ");
    let cause = match (candidates.iter().find(|name| **name == typed), &found[..]) {
        (Some(exact), _) | (None, [exact]) => return Ok(exact),
        (None, []) if candidates.is_empty() => "is no function of the program. Check its spelling".to_owned(),
        (None, []) => format!("is no function of the program. Near it are: {}", list(candidates)),
        (None, several) => format!("could be several functions. Name one of: {}", list(several)),
    };
    Err(Problem::bad_setting(format!("{} {cause}.", quote(typed))))
}

/// A variable on one line. `kind` is Go's `reflect.Kind`.
fn show(variable: &Value) -> String {
    let (children, value) = (items(&variable["children"]), text(&variable["value"]));
    let more = |shown: usize| if variable["len"].as_u64() > Some(shown as u64) { "..." } else { "" };
    let list = |parts: Vec<String>| {
        parts
            .iter()
            .map(String::as_str)
            .chain([more(parts.len())])
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join(", ")
    };
    match (variable["kind"].as_u64(), children) {
        _ if !text(&variable["unreadable"]).is_empty() => "(optimised away)".to_owned(),
        (Some(24), _) => format!("{value:?}{}", more(value.len())),
        (Some(17 | 23), _) => format!("[{}]", list(children.iter().map(show).collect())),
        (Some(21), _) => format!(
            "{{{}}}",
            list(children.as_chunks().0.iter().map(|[key, value]| format!("{}: {}", show(key), show(value))).collect())
        ),
        (Some(25), _) => format!(
            "{{{}}}",
            list(children.iter().map(|field| format!("{}: {}", text(&field["name"]), show(field))).collect())
        ),
        (Some(20 | 22), [inner]) if inner["addr"] == 0 => "nil".to_owned(),
        (Some(20 | 22), [inner]) if inner["onlyAddr"] != true => {
            format!("{}{}", if variable["kind"] == 22 { "&" } else { "" }, show(inner))
        }
        _ if value.is_empty() || variable["kind"] == 22 => text(&variable["type"]).to_owned(),
        _ => value.to_owned(),
    }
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
