//! A client of FastCGI, which PHP's servers speak. The sampler's tests include this file too.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const BEGIN_REQUEST: u8 = 1;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const RESPONDER: u8 = 1;
const HEADER_BYTES: usize = 8;
/// Every request has this in its query string, and no profile may.
pub const SECRET: &str = "s3cret";

/// Has the server on loopback run `script`. Returns its output with the headers, or `None` if it does not answer.
pub fn request(port: u16, script: &str) -> Option<String> {
    request_at((Ipv4Addr::LOCALHOST, port).into(), script)
}

pub fn request_at(server: SocketAddr, script: &str) -> Option<String> {
    let query = format!("token={SECRET}");
    let uri = format!("/page?{query}");
    let mut params = Vec::new();
    for (name, value) in
        [("REQUEST_METHOD", "GET"), ("SCRIPT_FILENAME", script), ("QUERY_STRING", &query), ("REQUEST_URI", &uri)]
    {
        // The highest bit marks a length of four bytes.
        params.extend([name, value].iter().flat_map(|text| (text.len() as u32 | 1 << 31).to_be_bytes()));
        params.extend(name.bytes().chain(value.bytes()));
    }
    let begin = [0, RESPONDER, 0, 0, 0, 0, 0, 0];
    let records = [record(BEGIN_REQUEST, &begin), record(PARAMS, &params), record(PARAMS, &[]), record(STDIN, &[])];
    let mut stream = TcpStream::connect(server).ok()?;
    stream.write_all(&records.concat()).ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;

    let mut output = Vec::new();
    let mut rest = &answer[..];
    while let Some((&[_, kind, _, _, high, low, padding, _], after)) = rest.split_first_chunk::<HEADER_BYTES>() {
        let (content, after) = after.split_at_checked(u16::from_be_bytes([high, low]).into())?;
        if kind == STDOUT {
            output.extend(content);
        }
        rest = after.get(padding.into()..)?;
    }
    String::from_utf8(output).ok().filter(|output| !output.is_empty())
}

fn record(kind: u8, content: &[u8]) -> Vec<u8> {
    let [high, low] = (content.len() as u16).to_be_bytes();
    [&[1, kind, 0, 1, high, low, 0, 0], content].concat()
}

/// One client that asks for some scripts in turn, until this is dropped.
pub struct Load {
    is_running: Arc<AtomicBool>,
    client: Option<JoinHandle<()>>,
}

impl Load {
    pub fn start(port: u16, scripts: Vec<String>, pause: Duration) -> Self {
        Self::start_at((Ipv4Addr::LOCALHOST, port).into(), scripts, pause)
    }

    pub fn start_at(server: SocketAddr, scripts: Vec<String>, pause: Duration) -> Self {
        let is_running = Arc::new(AtomicBool::new(true));
        let goes_on = is_running.clone();
        let client = thread::spawn(move || {
            for script in scripts.iter().cycle().take_while(|_| goes_on.load(Ordering::Relaxed)) {
                request_at(server, script);
                thread::sleep(pause);
            }
        });
        Self { is_running, client: Some(client) }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_running.store(false, Ordering::Relaxed);
        if let Some(client) = self.client.take() {
            client.join().expect("the client does not panic");
        }
    }
}
