//! A real S3 server and a stand-in for Pyroscope, on the node's address in the cluster's own network.

use podspy_tests::pyroscope::{StandIn, Storage};
use podspy_tests::{Running, curl, eventually, kubectl};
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

    /// The server takes some seconds to become usable.
    pub fn launch() -> Self {
        let mut bucket = Self {
            server: None,
            data: tempfile::tempdir().unwrap(),
            endpoint: format!("http://{}:8333", node_address()),
        };
        bucket.start_server();
        bucket
    }

    /// Starts the server, with whatever the bucket held before.
    pub fn start(&mut self) {
        self.start_server();
        self.wait_until_usable();
    }

    fn start_server(&mut self) {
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
    }

    pub fn wait_until_usable(&self) {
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

pub fn pyroscope() -> StandIn {
    StandIn::start(&node_address(), Storage::V2)
}
