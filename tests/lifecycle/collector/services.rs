//! A real S3 server and a stand-in for Pyroscope, on the node's address in the cluster's own network.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use podspy_tests::{Running, curl, eventually, kubectl};
use serde_json::Value;
use tempfile::TempDir;

fn node_address() -> String {
    kubectl(&["get", "nodes", "-o", "jsonpath={.items[0].status.addresses[0].address}"]).ok()
}

pub struct Bucket {
    server: Option<Running>,
    data: TempDir,
    pub endpoint: String,
}

impl Bucket {
    pub const NAME: &str = "profiles";
    pub const KEY: &str = "test-key";

    pub fn create() -> Self {
        let mut bucket = Self {
            server: None,
            data: tempfile::tempdir().unwrap(),
            endpoint: format!("http://{}:8333", node_address()),
        };
        bucket.start();
        bucket
    }

    /// Starts the server, with whatever the bucket held before.
    pub fn start(&mut self) {
        let words = [
            format!("AWS_ACCESS_KEY_ID={}", Self::KEY),
            format!("AWS_SECRET_ACCESS_KEY={}", Self::KEY),
            "weed".into(),
            "server".into(),
            "-s3".into(),
            format!("-ip={}", node_address()),
            format!("-dir={}", self.data.path().display()),
            "-volume.port=8380".into(),
            "-volume.max=20".into(),
            "-master.volumeSizeLimitMB=16".into(),
            "-master.raftHashicorp".into(),
        ];
        self.server = Some(Running::program("env", &words.each_ref().map(String::as_str)));
        eventually("the bucket to take a file", || {
            self.request("", &["-X", "PUT"])?;
            self.request("/ready", &["-X", "PUT", "-d", "yes"]).filter(|(status, _)| *status == 200)
        });
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn keys(&self) -> Vec<String> {
        let (_, listing) = self.request("?list-type=2&prefix=fleet", &[]).unwrap();
        listing.split("<Key>").skip(1).map(|rest| rest.split_once("</Key>").unwrap().0.to_owned()).collect()
    }

    fn request(&self, path: &str, options: &[&str]) -> Option<(u16, String)> {
        let user = format!("{0}:{0}", Self::KEY);
        let url = format!("{}/{}{path}", self.endpoint, Self::NAME);
        let signing = [
            "--max-time",
            "5",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "--user",
            &user,
            &url,
        ];
        curl(&[options, &signing].concat()).ok().map(|response| (response.status, response.text()))
    }
}

pub struct Pyroscope {
    pub url: String,
    /// The head and the body of each request.
    pub pushes: Receiver<(String, Value)>,
}

impl Pyroscope {
    pub fn start() -> Self {
        let listener = TcpListener::bind((node_address(), 0)).unwrap();
        let (sender, pushes) = mpsc::channel();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            listener.incoming().try_for_each(|stream| {
                let mut stream = BufReader::new(stream.ok()?);
                let mut head = String::new();
                while stream.read_line(&mut head).ok()? > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = serde_json::from_reader(stream.by_ref().take(length.unwrap_or(0))).unwrap_or_default();
                let _ =
                    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}");
                sender.send((head, body)).ok()
            })
        });
        Self { url, pushes }
    }
}
