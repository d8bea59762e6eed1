//! Clients that stop at `main.reconcile` and read its argument.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use podspy_tests::Running;
use serde_json::{Value, json};

pub fn dlv(address: &str) -> Running {
    Running::program("dlv", &["connect", address, "--allow-non-terminal-interactive=true"])
}

#[track_caller]
pub fn dlv_at_breakpoint(address: &str) -> Running {
    let mut dlv = dlv(address);
    type_lines(&mut dlv, &["break main.reconcile", "continue", "print name"]);
    dlv.wait_for("\"cart\"", 1);
    dlv
}

pub fn type_lines(dlv: &mut Running, lines: &[&str]) {
    for line in lines {
        dlv.type_line(line);
    }
}

/// A client of the Debug Adapter Protocol.
pub struct Dap {
    stream: BufReader<TcpStream>,
    sequence: u64,
    pub frame: Value,
}

impl Dap {
    /// Attaches with the entry that the plugin printed, as VS Code would.
    #[track_caller]
    pub fn at_breakpoint(address: &str, launch: &Value) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let mut dap = Self { stream: BufReader::new(stream), sequence: 0, frame: Value::Null };
        dap.request(
            "initialize",
            json!({"adapterID": "go", "linesStartAt1": true, "columnsStartAt1": true, "pathFormat": "path"}),
        );
        dap.request(
            "attach",
            serde_json::from_str(&launch.to_string().replace("${workspaceFolder}", "/home/me/app")).unwrap(),
        );
        let source = include_str!("../../apps/go/operator.go");
        let line = source.lines().position(|line| line.starts_with("func reconcile(")).unwrap() + 1;
        let set = dap.request(
            "setBreakpoints",
            json!({"source": {"path": "/home/me/app/operator.go"}, "breakpoints": [{"line": line}]}),
        );
        assert_eq!(set["breakpoints"][0]["verified"], true, "{set}");
        dap.request("configurationDone", json!({}));
        let thread = dap.receive(|message| message["event"] == "stopped")["body"]["threadId"].clone();
        dap.frame = dap.request("stackTrace", json!({"threadId": thread}))["stackFrames"][0].clone();
        assert_eq!(dap.evaluate("name"), "\"cart\"");
        dap
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> String {
        let answer =
            self.request("evaluate", json!({"expression": expression, "frameId": self.frame["id"], "context": "repl"}));
        answer["result"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn request(&mut self, command: &str, arguments: Value) -> Value {
        let response = self.answer(command, arguments);
        assert_eq!(response["success"], true, "{response}");
        response["body"].clone()
    }

    #[track_caller]
    pub fn answer(&mut self, command: &str, arguments: Value) -> Value {
        self.sequence += 1;
        let body =
            json!({"seq": self.sequence, "type": "request", "command": command, "arguments": arguments}).to_string();
        write!(self.stream.get_mut(), "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        self.receive(|message| message["type"] == "response")
    }

    #[track_caller]
    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut header = String::new();
            // The header is one line, and an empty line ends it.
            for _ in 0..2 {
                self.stream.read_line(&mut header).unwrap();
            }
            let length = header.trim().strip_prefix("Content-Length: ").expect("Delve has gone").parse().unwrap();
            let mut body = vec![0; length];
            self.stream.read_exact(&mut body).unwrap();
            let message = serde_json::from_slice(&body).unwrap();
            if is_wanted(&message) {
                return message;
            }
        }
    }
}
