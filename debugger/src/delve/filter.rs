//! Passes a client's requests to Delve. For a live app it disarms those that would end it: a stray Enter at
//! `dlv connect`'s last question, an editor's stop button, and a function call, which cannot be left half way.

use std::io;

use podspy_api::json::text;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::files;
use crate::listener::Connection;

const MAX_REQUEST_BYTES: usize = 4 << 20;
const NO_CALLS: &str = "podspy runs no function in a live app, which could crash it. Use --copy";
const NO_DUMPS: &str = "podspy dumps no live app, which could not be let go meanwhile. Use --copy";

/// Connects a client to Delve, and passes everything as it is. Returns when either side has disconnected.
pub async fn forward(client: Connection) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_delve, mut to_delve) = UnixStream::connect(files::delve_socket()).await?.into_split();
    tokio::select! {
        outcome = tokio::io::copy(&mut from_delve, &mut to_client) => outcome.map(drop),
        outcome = tokio::io::copy(&mut from_client, &mut to_delve) => outcome.map(drop),
    }
}

/// Like [`forward`], but disarms the requests that would harm a live app.
pub async fn forward_filtered(client: Connection) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (mut from_delve, to_delve) = UnixStream::connect(files::delve_socket()).await?.into_split();
    tokio::select! {
        outcome = tokio::io::copy(&mut from_delve, &mut to_client) => outcome.map(drop),
        outcome = disarm_all(from_client, to_delve) => outcome,
    }
}

async fn disarm_all(mut client: impl AsyncRead + Unpin, mut delve: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut pending = Vec::new();
    while pending.len() < MAX_REQUEST_BYTES && client.read_buf(&mut pending).await? > 0 {
        while let Some(request) = take_request(&mut pending)? {
            delve.write_all(&request).await?;
        }
    }
    Ok(())
}

/// Takes the first request out of `pending` once it is whole, and returns it disarmed.
fn take_request(pending: &mut Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    pending.drain(..pending.len() - pending.trim_ascii_start().len());
    // Delve too tells DAP from JSON-RPC by the first letter, which is that of `Content-Length`.
    let is_dap = pending.starts_with(b"C");
    let mut start = 0;
    if is_dap {
        let Some(blank_line) = pending.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { return Ok(None) };
        start = blank_line + 4;
    }
    let mut values = serde_json::Deserializer::from_slice(&pending[start..]).into_iter::<Value>();
    let mut request = match values.next() {
        Some(Err(error)) if !error.is_eof() => return Err(error.into()),
        Some(Ok(request)) => request,
        _ => return Ok(None),
    };
    pending.drain(..start + values.byte_offset());
    disarm(&mut request);
    let body = request.to_string();
    Ok(Some(if is_dap { format!("Content-Length: {}\r\n\r\n{body}", body.len()) } else { body + "\n" }.into_bytes()))
}

/// Delve answers a request that it does not know with that request's name, so a refusal can be put there.
fn disarm(request: &mut Value) {
    let is_rpc = request["method"].is_string();
    let (name_key, pointer) = if is_rpc { ("method", "/params/0") } else { ("command", "/arguments") };
    let mut name = text(&request[name_key]).to_owned();
    let mut is_call = false;
    // Go matches keys in any case.
    for (key, value) in request.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten() {
        let mut words = text(value).split_whitespace();
        match (name.as_str(), key.to_lowercase().as_str()) {
            ("disconnect", "terminatedebuggee") => *value = false.into(),
            ("RPCServer.Command", "name") => is_call = value == "call",
            ("evaluate", "expression") => is_call = words.next() == Some("call") && words.next().is_some(),
            // Delve sets a string by a call, and takes one as any value.
            ("setVariable", "value") => is_call = !is_plain(text(value).trim()),
            _ => {}
        }
    }
    match name.as_str() {
        // The client then closes its connection, and the supervisor detaches with more care.
        "RPCServer.Detach" => name = "RPCServer.IsMulticlient".to_owned(),
        "RPCServer.DumpStart" => name = format!("dump ({NO_DUMPS})"),
        // `dlv connect` waits for a command's events, so this one must reach Delve, and fail there.
        _ if is_call && is_rpc => {
            let arguments = request.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten();
            let expressions = arguments.filter(|(key, _)| key.eq_ignore_ascii_case("expr"));
            for (_, expression) in expressions {
                *expression = NO_CALLS.replace(|c: char| !c.is_alphabetic(), "_").into();
            }
            return;
        }
        _ if is_call => name = format!("call ({NO_CALLS})"),
        _ => return,
    }
    request[name_key] = name.into();
}

/// Whether Delve can assign the value without calling a function in the app.
fn is_plain(value: &str) -> bool {
    ["true", "false", "nil"].contains(&value) || value.parse::<f64>().is_ok_and(f64::is_finite)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What reaches Delve if the input arrives a byte at a time.
    fn passed(input: &str) -> String {
        let mut pending = Vec::new();
        let mut output = Vec::new();
        for &byte in input.as_bytes() {
            pending.push(byte);
            output.extend(take_request(&mut pending).unwrap().unwrap_or_default());
        }
        String::from_utf8(output).unwrap()
    }

    fn dap(body: &str) -> String {
        format!("Content-Length: {}\r\n\r\n{body}", body.len())
    }

    #[test]
    fn neither_protocol_can_kill_the_app() {
        let detach = r#"{"id":1,"method":"RPCServer.Detach","params":[{"Kill":true}]}"#;
        assert_eq!(passed(&detach.repeat(2)), (detach.replace("Detach", "IsMulticlient") + "\n").repeat(2));
        let disconnect =
            |kill| dap(&format!(r#"{{"arguments":{{"terminateDebuggee":{kill}}},"command":"disconnect"}}"#));
        assert_eq!(passed(&disconnect(true).repeat(2)), disconnect(false).repeat(2));
    }

    #[test]
    fn calls_are_refused_and_all_else_passes_as_it_came() {
        assert!(
            passed(r#"{"method":"RPCServer.Command","params":[{"name":"call","expr":"f()"}]}"#)
                .contains(r#""expr":"podspy_runs_no"#)
        );
        let evaluate = |it: &str| dap(&format!(r#"{{"arguments":{{"expression":"{it}"}},"command":"evaluate"}}"#));
        let set = |it: &str| dap(&format!(r#"{{"arguments":{{"value":{it:?}}},"command":"setVariable"}}"#));
        for call in [evaluate("call f()"), evaluate(" call s = t"), set("\"x\""), set("f()")] {
            assert!(passed(&call).contains("--copy"), "{call}");
        }
        assert_eq!(passed(&set("-7")), set("-7"));
        for harmless in
            [evaluate("call"), evaluate("len(é)"), "{\"params\":[{\"Addr\":18446744073709551615}]}\n".into()]
        {
            assert_eq!(passed(&harmless), harmless);
        }
    }

    #[test]
    fn a_browsers_request_ends_the_connection() {
        assert!(take_request(&mut b"POST / HTTP/1.1\r\n\r\n{}".to_vec()).is_err());
    }
}
