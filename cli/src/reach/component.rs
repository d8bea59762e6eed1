//! Finds Go's pprof where there is no pod: a kubelet, the API server, or a URL.

use std::io;

use http::{HeaderValue, StatusCode, Uri};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use percent_encoding::percent_decode_str;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_gopprof::Absence;
use podspy_gopprof::authorization::basic;

use super::Options;
use crate::clients::pprof::{Place, Pprof, Route, cluster_problem};
use crate::cluster::refusal::{causes, forbidden};
use crate::cluster::{self, Cluster};
use crate::target::{Target, split_pprof_path};

/// A part of Kubernetes itself, which is reached through the API server.
struct Component {
    name: String,
    prefix: String,
    /// What must be set for it to serve pprof.
    switch: &'static str,
    contention_remedy: &'static str,
}

pub async fn find_component(target: &Target, cluster: &cluster::Options, options: &Options) -> Result<Pprof, Problem> {
    let component = match target {
        Target::Url(url) => return at_url(url, options).await,
        Target::Node(node) => Component {
            name: format!("the kubelet of {node}"),
            prefix: format!("/api/v1/nodes/{node}/proxy"),
            switch: "enableProfilingHandler and enableDebuggingHandlers to true in its configuration",
            contention_remedy: "It records blocking only with enableContentionProfiling: true, and mutex contention \
                                never. Take --kind goroutine to see what waits now.",
        },
        Target::Pods(pods) => return Err(Problem::internal("find a component", format!("{pods} names pods"))),
        Target::ApiServer => Component {
            name: "the API server".to_owned(),
            prefix: String::new(),
            switch: "--profiling=true on it, which a managed control plane may not allow",
            contention_remedy: "It records blocking only with --contention-profiling, and mutex contention never. Take \
                                --kind goroutine to see what waits now.",
        },
    };
    component.find(cluster.connect().await?).await
}

impl Component {
    async fn find(self, cluster: Cluster) -> Result<Pprof, Problem> {
        let route = Route::new(Place::ApiServer { cluster, name: self.name.clone() });
        let mut pprof = Pprof::probe(&route, &self.prefix).await.map_err(|absence| self.explain(&absence))?;
        pprof.contention_remedy = Some(self.contention_remedy);
        Ok(pprof)
    }

    fn explain(&self, absence: &Absence) -> Problem {
        let Self { name, switch, .. } = self;
        let unreachable = |cause: &str| {
            Problem::new(Code::Unreachable, format!("{name} {cause}. Check that it is up, with kubectl get nodes."))
        };
        let Absence::Answer(status, body) = absence else {
            return cluster_problem(absence).unwrap_or_else(|| unreachable(&absence.to_string()));
        };
        let answer: Status = serde_json::from_str(body).unwrap_or_default();
        let said = one_line(answer.message.as_ref().unwrap_or(body).trim(), 300);
        let is_about_node = answer.details.is_some_and(|details| details.kind.as_deref() == Some("nodes"));
        match *status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => forbidden(&said),
            StatusCode::NOT_FOUND if is_about_node => {
                Problem::new(Code::NotFound, format!("{said}. kubectl get nodes lists them."))
            }
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
                Problem::new(Code::ProfilingOff, format!("{name} has profiling switched off. Set {switch}."))
            }
            _ => unreachable(&format!("{absence} ({said})")),
        }
    }
}

async fn at_url(url: &Uri, options: &Options) -> Result<Pprof, Problem> {
    let is_tls = url.scheme_str() == Some("https");
    let mut route = Route::new(Place::Address {
        host: url.host().unwrap_or_default().to_owned(),
        port: url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
    });
    if is_tls {
        route.tls = Some(options.trust()?.connector()?);
    }
    let (prefix, _) = split_pprof_path(url);
    route.authorization = basic_authorization(url);
    let mut found = Pprof::probe(&route, prefix).await;
    // These are sent only on demand, since they may be in the environment for the sake of another server.
    let untried = if route.authorization.is_none() { options.authorizations(true)? } else { Vec::new() };
    for header in untried {
        if found.as_ref().is_err_and(Absence::is_denial) {
            route.authorization = Some(header);
            found = Pprof::probe(&route, prefix).await;
        }
    }
    found.map_err(|absence| explain_at_url(&absence, &route, prefix))
}

/// The header for the user and the password in a URL, if it has them.
fn basic_authorization(url: &Uri) -> Option<HeaderValue> {
    let (typed, _) = url.authority()?.as_str().rsplit_once('@')?;
    basic(&Vec::from_iter(percent_decode_str(typed)))
}

fn explain_at_url(absence: &Absence, route: &Route, prefix: &str) -> Problem {
    let (cause, remedy) = match absence {
        Absence::SpeaksTls => ("speaks TLS, and was asked in plain HTTP".to_owned(), "Begin the URL with https://"),
        Absence::Answer(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => (
            absence.to_string(),
            "Give a token that it accepts with --pprof-token, or a password with --pprof-user or as in http://USER:PASSWORD@HOST",
        ),
        Absence::Answer(..) => (
            format!("{absence} at {prefix}/debug/pprof/"),
            "Import net/http/pprof in the program, and put its path in the URL if that is not /debug/pprof",
        ),
        Absence::Broken(error) => {
            let remedy = if is_untrusted_certificate(error) {
                "Name its authority with --pprof-ca, or trust it with --pprof-insecure"
            } else if route.tls.is_some() {
                "Check the address, and if it speaks plain HTTP begin the URL with http://"
            } else {
                "Check the address, and if it speaks TLS begin the URL with https://"
            };
            (format!("gave no answer ({})", causes(error)), remedy)
        }
        Absence::Closed | Absence::Silent => (absence.to_string(), "Check the address, and that the program runs"),
    };
    Problem::new(Code::NoPprof, format!("{route} {cause}. {remedy}."))
}

fn is_untrusted_certificate(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelets_answers_when_its_handlers_are_off_name_the_setting() {
        let kubelet =
            Component { name: "the kubelet".into(), prefix: String::new(), switch: "X", contention_remedy: "" };
        for body in ["profiling endpoint is disabled.\n", "Debug endpoints are disabled.\n"] {
            let problem = kubelet.explain(&Absence::Answer(StatusCode::METHOD_NOT_ALLOWED, body.into()));
            assert_eq!(problem, Problem::new(Code::ProfilingOff, "the kubelet has profiling switched off. Set X."));
        }
    }
}
