//! Answers that a real Go seldom gives. What it does give is covered by the sidecar's tests.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};

use podspy_api::{Code, Problem};
use podspy_gopprof::{Client, Fetched, Tcp};
use tokio_util::sync::CancellationToken;

const LIMIT: u64 = 1 << 20;

fn serve(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> Client<Tcp> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            answer(head[0].split(' ').nth(1).unwrap(), &mut stream);
        }
    });
    Client::new(Tcp(address), "")
}

fn reply(stream: &mut TcpStream, status: &str, body: &str) {
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
}

async fn capture(client: &Client<Tcp>, settings: &str) -> (Result<Fetched, Problem>, Vec<u8>) {
    let mut out = Vec::new();
    (client.capture(&settings.parse().unwrap(), &mut out, LIMIT, &CancellationToken::new()).await, out)
}

#[tokio::test]
async fn an_app_that_answers_every_path_is_not_taken_for_pprof() {
    assert_eq!(
        serve(|_, stream| reply(stream, "200 OK", "<html>")).probe().await.unwrap_err().to_string(),
        "is not pprof"
    );
}

#[tokio::test]
async fn a_profiler_in_use_is_waited_for() {
    let asked = AtomicU32::new(0);
    let client = serve(move |path, stream| match asked.fetch_add(1, Ordering::Relaxed) {
        0 | 1 => reply(stream, "500 Oops", "Could not enable CPU profiling: cpu profiling already in use"),
        _ => reply(stream, "200 OK", path),
    });
    assert_eq!(capture(&client, "1.5s").await.1, b"/debug/pprof/profile?seconds=2");
}

#[tokio::test]
async fn a_redirect_is_reported_and_not_followed() {
    let client = serve(|_, stream| reply(stream, "302 Found\r\nLocation: /login", ""));
    let problem = capture(&client, "heap").await.0.unwrap_err();
    assert!(problem.code == Code::PprofFailed && problem.message.contains("follows no redirect"), "{problem}");
}

#[tokio::test]
async fn an_endless_answer_is_cut_at_the_limit() {
    let client = serve(|_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while stream.write_all(&[0; 4096]).is_ok() {}
    });
    let (outcome, out) = capture(&client, "heap").await;
    assert_eq!(outcome.unwrap_err().code, Code::TooLarge);
    assert!(out.len() as u64 <= LIMIT);
}

#[tokio::test]
async fn only_a_trace_is_kept_when_the_answer_breaks_off() {
    let client = serve(|_, stream| stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nbegun").unwrap());
    assert_eq!(capture(&client, "cpu").await.0.unwrap_err().code, Code::PprofFailed);
    let (outcome, out) = capture(&client, "trace").await;
    assert!(outcome.unwrap().stopped_early && out == b"begun");
}
