//! Go's pprof where there is no pod: a kubelet, the API server, or a URL.

use http::{StatusCode, Uri};
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_gopprof::Absence;
use serde_json::Value;

use super::Options;
use super::go::{Go, Place, Route, cluster_problem};
use crate::cluster::{self, Cluster, causes, forbidden};
use crate::target::Target;

struct Component {
    name: String,
    prefix: String,
    switch: &'static str,
    contention_remedy: &'static str,
}

pub async fn find_component(target: &Target, cluster: &cluster::Options, options: &Options) -> Result<Go, Problem> {
    let component = match target {
        Target::Url(url) => return at_url(url, options).await,
        Target::Node(node) => Component {
            name: format!("the kubelet of {node}"),
            prefix: format!("/api/v1/nodes/{node}/proxy"),
            switch: "enableProfilingHandler and enableDebuggingHandlers to true in its configuration",
            contention_remedy: "It records blocking only with enableContentionProfiling: true, and mutex contention \
                                never. Take --kind goroutine to see what waits now.",
        },
        _ => Component {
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
    async fn find(self, cluster: Cluster) -> Result<Go, Problem> {
        let route =
            Route { place: Place::ApiServer { cluster, name: self.name.clone() }, tls: None, authorization: None };
        let mut go = Go::probe(&route, &self.prefix).await.map_err(|absence| self.explain(&absence))?;
        go.contention_remedy = Some(self.contention_remedy);
        Ok(go)
    }

    fn explain(&self, absence: &Absence) -> Problem {
        let Self { name, switch, .. } = self;
        let unreachable = |cause: &str| {
            Problem::new(Code::Unreachable, format!("{name} {cause}. Check that it is up, with kubectl get nodes."))
        };
        let Absence::Answer(status, body) = absence else {
            return cluster_problem(absence).unwrap_or_else(|| unreachable(&absence.to_string()));
        };
        let answer: Value = serde_json::from_str(body).unwrap_or_default();
        let said = one_line(answer["message"].as_str().unwrap_or(body).trim(), 300);
        match *status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => forbidden(&said),
            StatusCode::NOT_FOUND if answer["details"]["kind"] == "nodes" => {
                Problem::new(Code::NotFound, format!("{said}. kubectl get nodes lists them."))
            }
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
                Problem::new(Code::ProfilingOff, format!("{name} has profiling switched off. Set {switch}."))
            }
            _ => unreachable(&format!("{absence} ({said})")),
        }
    }
}

async fn at_url(url: &Uri, options: &Options) -> Result<Go, Problem> {
    let is_tls = url.scheme_str() == Some("https");
    let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
    let mut route = Route {
        place: Place::Address { host: host.to_owned(), port },
        tls: is_tls.then(|| options.connector()).transpose()?,
        authorization: None,
    };
    let prefix = url.path().split("/debug/pprof").next().unwrap_or_default().trim_end_matches('/');
    let mut found = Go::probe(&route, prefix).await;
    // The token may be in the environment for the sake of another server.
    if let Err(Absence::Answer(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _)) = found
        && let Some(token) = options.authorization()?
    {
        route.authorization = Some(token);
        found = Go::probe(&route, prefix).await;
    }
    found.map_err(|absence| {
        let (cause, remedy) = match &absence {
            Absence::SpeaksTls => ("speaks TLS, and was asked in plain HTTP".to_owned(), "Begin the URL with https://"),
            Absence::Answer(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                (absence.to_string(), "Give a token that it accepts, with --pprof-token")
            }
            Absence::Answer(..) => (
                format!("{absence} at {prefix}/debug/pprof/"),
                "Import net/http/pprof in the program, and put any path prefix in the URL",
            ),
            Absence::Broken(error) => {
                let cause = causes(error);
                let remedy = match (is_tls, cause.contains("certificate")) {
                    (true, true) => "Name its authority with --pprof-ca, or trust it with --pprof-insecure",
                    (true, false) => "Check the address, and if it speaks plain HTTP begin the URL with http://",
                    (false, _) => "Check the address, and if it speaks TLS begin the URL with https://",
                };
                (format!("gave no answer ({cause})"), remedy)
            }
            Absence::Closed | Absence::Silent => (absence.to_string(), "Check the address, and that the program runs"),
        };
        Problem::new(Code::NoPprof, format!("{route} {cause}. {remedy}."))
    })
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
