//! Why the API server said no.

use std::error::Error;

use podspy_api::{Code, Problem};

/// A right that podspy's commands need, and that a user may well lack.
struct Right {
    /// How the API server's refusal names what was asked for.
    in_refusal: &'static str,
    /// What to ask an administrator for.
    name: &'static str,
    grants: &'static str,
}

const RIGHTS: [Right; 4] = [
    Right {
        in_refusal: "\"pods/portforward\"",
        name: "get and create on pods/portforward",
        grants: "reaches every port of a pod, also those on its loopback address",
    },
    Right {
        in_refusal: "\"pods/ephemeralcontainers\"",
        name: "patch on pods/ephemeralcontainers",
        grants: "runs any code inside a pod. The built-in edit and admin roles lack it",
    },
    Right {
        in_refusal: "\"nodes/proxy\"",
        name: "get on nodes/proxy",
        grants: "amounts to a shell in every pod of the node, so it is for administrators",
    },
    Right {
        in_refusal: "path \"/debug/pprof",
        name: "get on the nonResourceURL /debug/pprof/*",
        grants: "lets its holder profile the API server, and read its stacks",
    },
];

/// Adds a remedy to a `refusal` in the API server's words.
pub fn forbidden(refusal: &str) -> Problem {
    let remedy = match RIGHTS.iter().find(|right| refusal.contains(right.in_refusal)) {
        Some(Right { name, grants, .. }) => format!("Ask for {name}, which {grants}."),
        None => "Ask an administrator for that right.".to_owned(),
    };
    Problem::new(Code::Forbidden, format!("{}. {remedy}", refusal.trim_end_matches('.')))
}

/// Describes an error and its sources, and says each once.
pub fn causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub(super) fn explain(error: &kube::Error, server: &str) -> Problem {
    let status = match error {
        kube::Error::Api(status) => status,
        kube::Error::Auth(error) => return not_logged_in(&causes(error)),
        other => return unreachable(other, server),
    };
    let message = status.message.trim().trim_end_matches('.');
    match status.code {
        401 => not_logged_in(message),
        // Admission policies answer 403 with the same reason, so only the text tells a missing right from them.
        403 if message.contains("User \"") && message.contains(" cannot ") => forbidden(message),
        404 => Problem::new(Code::NotFound, format!("{message}. Check the name, and the namespace with -n.")),
        400..500 => Problem::new(Code::Refused, format!("{message}.")),
        _ => Problem::new(Code::Unreachable, format!("the API server failed: {message}. Try again.")),
    }
}

pub(super) fn unreachable(error: &dyn Error, server: &str) -> Problem {
    let message = format!("cannot reach {server}: {}. Check that kubectl get pods works.", causes(error));
    Problem::new(Code::Unreachable, message)
}

fn not_logged_in(cause: &str) -> Problem {
    Problem::new(Code::Forbidden, format!("you are not logged in to the cluster ({cause}). Log in as for kubectl."))
}
