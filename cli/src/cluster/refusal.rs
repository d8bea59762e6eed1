//! Why the API server said no.

use std::error::Error;

use podspy_api::{Code, Problem};

use super::Cluster;

/// How a refusal names what was asked for, the right to ask an administrator for, and what that right grants.
const RIGHTS: [(&str, &str, &str); 4] = [
    (
        "\"pods/portforward\"",
        "get and create on pods/portforward",
        "reaches every port of a pod, also those on its loopback address",
    ),
    (
        "\"pods/ephemeralcontainers\"",
        "patch on pods/ephemeralcontainers",
        "runs any code inside a pod. The built-in edit and admin roles lack it",
    ),
    (
        "\"nodes/proxy\"",
        "get on nodes/proxy",
        "amounts to a shell in every pod of the node, so it is for administrators",
    ),
    (
        "path \"/debug/pprof",
        "get on the nonResourceURL /debug/pprof/*",
        "lets its holder profile the API server, and read its stacks",
    ),
];

/// `refusal` is in the API server's words.
pub fn forbidden(refusal: &str) -> Problem {
    let remedy = match RIGHTS.iter().find(|(named, ..)| refusal.contains(named)) {
        Some((_, right, grants)) => format!("Ask for {right}, which {grants}."),
        None => "Ask an administrator for that right.".to_owned(),
    };
    Problem::new(Code::Forbidden, format!("{}. {remedy}", refusal.trim_end_matches('.')))
}

/// An error and what led to it, each said once.
pub fn causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl Cluster {
    pub fn explain(&self, error: &kube::Error) -> Problem {
        let kube::Error::Api(status) = error else {
            return match error {
                kube::Error::Auth(error) => not_logged_in(&causes(error)),
                _ => self.unreachable(error),
            };
        };
        let message = status.message.trim().trim_end_matches('.');
        match status.code {
            401 => not_logged_in(message),
            // Admission policies answer 403 too.
            403 if message.contains("User \"") && message.contains(" cannot ") => forbidden(message),
            404 => Problem::new(Code::NotFound, format!("{message}. Check the name, and the namespace with -n.")),
            400..500 => Problem::new(Code::Refused, format!("{message}.")),
            _ => Problem::new(Code::Unreachable, format!("the API server failed: {message}. Try again.")),
        }
    }

    pub(super) fn unreachable(&self, error: &dyn Error) -> Problem {
        let message = format!("cannot reach {}: {}. Check that kubectl get pods works.", self.server, causes(error));
        Problem::new(Code::Unreachable, message)
    }
}

fn not_logged_in(cause: &str) -> Problem {
    Problem::new(Code::Forbidden, format!("you are not logged in to the cluster ({cause}). Log in as for kubectl."))
}
