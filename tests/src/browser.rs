//! Headless Chromium, through WebDriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{checkout, eventually, items};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const SHIFT: &str = "\u{e008}";
pub const END: &str = "\u{e010}";
pub const HOME: &str = "\u{e011}";
pub const ARROW_DOWN: &str = "\u{e015}";

pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
}

impl Browser {
    pub fn start() -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=0").stdout(log.reopen().expect("a temporary file")).stderr(Stdio::null());
        let mut browser =
            Self { driver: driver.spawn().expect("chromedriver on PATH"), port: 0, session: "/session".into() };
        browser.port = eventually("chromedriver to listen", || {
            std::fs::read_to_string(&log).ok()?.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--window-size=1280,1000",
        ];
        // Nothing but this machine resolves.
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1");
        let is_root = std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0);
        if is_root {
            flags.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", &json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/session/{}", session["sessionId"].as_str().expect("a session"));
        browser
    }

    /// Gives the page this width, and the height of a small laptop's window.
    pub fn resize(&self, width: u32) {
        let metrics = json!({"width": width, "height": 650, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", &metrics);
    }

    /// Has every page that is opened from now on run this script before its own.
    pub fn prepare_pages(&self, script: &str) {
        self.devtools("Page.addScriptToEvaluateOnNewDocument", &json!({"source": script}));
    }

    pub fn move_to_time_zone(&self, zone: &str) {
        self.devtools("Emulation.setTimezoneOverride", &json!({"timezoneId": zone}));
    }

    #[track_caller]
    pub fn back(&self) {
        self.post("/back", &json!({}));
    }

    /// The edges and size of the first element that matches, once there is one.
    #[track_caller]
    pub fn bounds(&self, selector: &str) -> Value {
        self.find(selector);
        self.evaluate(&format!("document.querySelector({}).getBoundingClientRect().toJSON()", json!(selector)))
    }

    /// Whether all of an element is within the window as it is scrolled now.
    #[track_caller]
    pub fn is_in_sight(&self, selector: &str) -> bool {
        let (bounds, window) = (self.bounds(selector), self.evaluate("({right: innerWidth, bottom: innerHeight})"));
        let is_within = |near: &str, far: &str| {
            bounds[near].as_f64() >= Some(0.0) && bounds[far].as_f64().map(f64::floor) <= window[far].as_f64()
        };
        is_within("left", "right") && is_within("top", "bottom") && bounds["width"].as_f64() > Some(0.0)
    }

    /// The text of every element that matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts =
            self.evaluate(&format!("[...document.querySelectorAll({})].map((it) => it.textContent)", json!(selector)));
        items(&texts).iter().map(|text| text.as_str().unwrap_or_default().to_owned()).collect()
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        // A URL that differs only in its fragment would load nothing.
        for url in ["about:blank", url] {
            self.post("/url", &json!({"url": url}));
        }
    }

    #[track_caller]
    pub fn url(&self) -> String {
        self.evaluate("location.href").as_str().expect("a URL").to_owned()
    }

    /// Evaluates JavaScript in the page. If it gives a promise, that is waited for.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the first element that matches shows `part`, and returns all that it shows.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, part: &str) -> String {
        let script = json!({"script": "return document.querySelector(arguments[0])?.innerText", "args": [selector]});
        eventually(&format!("{selector} to show {part:?}"), || {
            Some(self.send("POST", "/execute/sync", &script).ok()?.as_str()?.to_owned())
                .filter(|text| text.contains(part))
        })
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", &json!({}));
    }

    /// Types `text` in place of what a field held.
    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.press(selector, &format!("{SELECT_ALL_AND_DELETE}{text}"));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.act_on(selector, "value", &json!({"text": keys}));
    }

    /// Moves the mouse to a point of an element, from its top left corner, and clicks so many times.
    #[track_caller]
    pub fn point(&self, selector: &str, x: i64, y: i64, clicks: usize) {
        let mut steps = vec![self.move_to(selector, x, y)];
        for _ in 0..clicks {
            steps.extend([json!({"type": "pointerDown", "button": 0}), json!({"type": "pointerUp", "button": 0})]);
        }
        self.use_mouse(&steps);
    }

    /// Drags along a line of an element, with distances from its top left corner.
    #[track_caller]
    pub fn drag(&self, selector: &str, [from_x, to_x]: [i64; 2], y: i64) {
        self.use_mouse(&[
            self.move_to(selector, from_x, y),
            json!({"type": "pointerDown", "button": 0}),
            self.move_to(selector, to_x, y),
            json!({"type": "pointerUp", "button": 0}),
        ]);
    }

    /// What scripts threw, and what the page's policy or a server refused, since this was last asked.
    #[track_caller]
    pub fn errors(&self) -> Vec<String> {
        items(&self.post("/se/log", &json!({"type": "browser"})))
            .iter()
            .map(|entry| entry["message"].to_string())
            .collect()
    }

    /// Saves target/pages/NAME-light.png and NAME-dark.png, for a person to look at, if `PODSPY_SCREENSHOTS` is set.
    pub fn photograph(&self, name: &str) {
        if std::env::var_os("PODSPY_SCREENSHOTS").is_none() {
            return;
        }
        let folder = checkout().join("target/pages");
        std::fs::create_dir_all(&folder).expect("a folder for screenshots");
        for scheme in ["dark", "light"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.devtools("Emulation.setEmulatedMedia", &features);
            let picture = self.send("GET", "/screenshot", &json!({})).expect("a screenshot");
            let picture = BASE64_STANDARD.decode(picture.as_str().unwrap_or_default()).expect("base64");
            std::fs::write(folder.join(format!("{name}-{scheme}.png")), picture).expect("room for a screenshot");
        }
    }

    /// Sends any WebDriver command of the session.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        match self.send("POST", path, body) {
            Ok(value) => value,
            Err(error) => panic!("{path} with {body}: {error}"),
        }
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: &Value) {
        self.post("/goog/cdp/execute", &json!({"cmd": command, "params": parameters}));
    }

    #[track_caller]
    fn move_to(&self, selector: &str, x: i64, y: i64) -> Value {
        let corner = self.bounds(selector);
        let at = |side: &str, offset| corner[side].as_f64().expect("a box") as i64 + offset;
        json!({"type": "pointerMove", "x": at("left", x), "y": at("top", y), "duration": 0})
    }

    #[track_caller]
    fn use_mouse(&self, steps: &[Value]) {
        self.post("/actions", &json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    /// A page that is drawn again may replace an element just after it was found. Nothing has been done to it then.
    #[track_caller]
    fn act_on(&self, selector: &str, action: &str, body: &Value) {
        let outcome = eventually(&format!("{selector} to stay"), || {
            let outcome = self.send("POST", &format!("/element/{}/{action}", self.find(selector)), body);
            Some(outcome).filter(|it| !it.as_ref().is_err_and(|error| error.to_string().contains("stale element")))
        });
        if let Err(error) = outcome {
            panic!("{action} on {selector} with {body}: {error}");
        }
    }

    #[track_caller]
    fn find(&self, selector: &str) -> String {
        eventually(&format!("the page to have {selector}"), || {
            let found = self.send("POST", "/element", &json!({"using": "css selector", "value": selector})).ok()?;
            Some(found.as_object()?.values().next()?.as_str()?.to_owned())
        })
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Box<dyn std::error::Error>> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        let body = body.to_string();
        let head =
            format!("{method} {}{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", self.session, body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while stream.read_line(&mut head)? > 2 {}
        let length =
            head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut answer: Value = serde_json::from_reader(stream.take(length.ok_or("no length")?))?;
        if head.starts_with("HTTP/1.1 200") {
            Ok(answer["value"].take())
        } else {
            Err(answer["value"]["message"].to_string().into())
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = self.send(
                "POST",
                "/execute/sync",
                &json!({"script": "return document.body.innerText.slice(0, 3000)", "args": []}),
            );
            eprintln!("--- the page\n{page:?}\n{:?}", self.send("POST", "/se/log", &json!({"type": "browser"})));
        }
        let _ = self.send("DELETE", "", &json!({}));
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
