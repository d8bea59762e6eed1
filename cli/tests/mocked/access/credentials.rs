//! Tokens, certificates, credential plugins and OIDC, and what happens when they expire.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{PLUGIN_LINE, Scene, with};
use crate::cluster::Outcome;
use crate::versions::store_capture;

const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// Logs what it is told and given. Run number N prints `answer-N`, with an expiry that is `$LIFE` from then.
const CREDENTIAL_PLUGIN: &str = r#"
printf '%s%s\n' "$(printenv KUBERNETES_EXEC_INFO)" "$(cat)" >>runs
echo 'Open your browser.' >&2
sed "s/EXPIRY/$(date -u -d "$LIFE" +%FT%T.%NZ)/" "answer-$(wc -l <runs)"
"#;

/// A client certificate in DER, and its fields as a credential plugin prints them.
fn certificate(version: u8) -> (Vec<u8>, Value) {
    let made = rcgen::generate_simple_self_signed(["ann".to_owned()]).unwrap();
    let mut der = made.cert.der().to_vec();
    // The version, less one, is the first field. The gateway checks no signature.
    let position = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
    der[position] = version - 1;
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(&der));
    (der, json!({"clientCertificateData": pem, "clientKeyData": made.signing_key.serialize_pem()}))
}

/// The same fields, as a kubeconfig has them.
fn in_kubeconfig(fields: &Value) -> Value {
    let encoded = |name: &str| STANDARD.encode(fields[name].as_str().unwrap());
    json!({"client-certificate-data": encoded("clientCertificateData"), "client-key-data": encoded("clientKeyData")})
}

impl Scene {
    /// The `exec` of a credential plugin that gives each of these `statuses` in turn.
    fn credential_plugin(&self, life: &str, statuses: &[Value]) -> Value {
        for (index, status) in statuses.iter().enumerate() {
            let answer = json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status});
            self.write(&format!("answer-{}", index + 1), answer.to_string());
        }
        json!({
            "apiVersion": API_VERSION,
            "command": "sh",
            "args": ["-ec", CREDENTIAL_PLUGIN],
            "env": [{"name": "LIFE", "value": life}],
            "interactiveMode": "IfAvailable",
        })
    }

    /// What the credential plugin was told in each run since the last call.
    fn take_runs(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.cluster.file("runs")).unwrap_or_default();
        self.write("runs", "");
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The tokens that the gateway has been shown, without repeats in a row.
    fn take_tokens(&self) -> Vec<String> {
        let requests = self.gateway.take_requests();
        let mut tokens: Vec<_> = requests.iter().filter_map(|it| it.caller.token()).map(str::to_owned).collect();
        tokens.dedup();
        tokens
    }
}

#[test]
fn written_credentials_have_kubectls_precedence() {
    let scene = Scene::new();
    scene.write(".kube/token", "from-file\n");
    let exec = scene.credential_plugin("1 hour", &[]);
    for (user, authorization) in [
        (json!({"tokenFile": "token"}), "Bearer from-file"),
        (json!({"tokenFile": "token", "token": "inline"}), "Bearer from-file"),
        (json!({"tokenFile": "missing", "token": "inline"}), "Bearer inline"),
        (json!({"token": "inline", "exec": exec}), "Bearer inline"),
        (json!({"username": "ann", "password": "word"}), "Basic YW5uOndvcmQ="),
    ] {
        scene.configure(json!({}), user);
        assert_eq!(scene.both("", &[]).caller.authorization.as_deref(), Some(authorization));
    }
    for version in [1, 3] {
        let (der, fields) = certificate(version);
        scene.configure(json!({}), with(in_kubeconfig(&fields), json!({"exec": exec})));
        assert_eq!(scene.both("", &[]).caller.certificate, Some(der));
    }
    assert_eq!(scene.take_runs(), [Value::Null; 0]);

    scene.configure(json!({}), json!({"tokenFile": "missing"}));
    scene.neither("", &[], "cannot read");
    scene.configure(json!({}), json!({"token": "two\nlines"}));
    scene.neither("", &[], "the token has a control character");
}

#[test]
fn a_credential_plugin_runs_once_and_is_told_what_kubectl_tells_it() {
    let scene = Scene::new();
    scene.write("input", "meant for podspy");
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "mock"}});
    for status in [
        json!({"token": "short-lived", "expirationTimestamp": "EXPIRY"}),
        json!({"token": "lasting"}),
        certificate(3).1,
        with(certificate(3).1, json!({"token": "both"})),
    ] {
        let exec = with(scene.credential_plugin("50 seconds", &[status]), json!({"provideClusterInfo": true}));
        scene.configure(json!({"tls-server-name": "localhost", "extensions": [extension]}), json!({"exec": exec}));
        let expected = (scene.request_of(&scene.kubectl("", &[])), scene.take_runs());
        assert_eq!(expected.1.len(), 1);

        let input = File::open(scene.cluster.file("input")).unwrap();
        let outcome = Outcome::of(scene.plugin_command(PLUGIN_LINE, &[]).stdin(input));
        assert_eq!((scene.request_of(&outcome), scene.take_runs()), expected);
        assert!(outcome.stderr.starts_with("Open your browser.\n"), "{outcome:?}");
    }
}

#[test]
fn a_diff_of_two_stored_captures_logs_in_once() {
    let scene = Scene::new();
    scene.configure(json!({}), json!({"exec": scene.credential_plugin("1 hour", &[json!({"token": "ann"})])}));
    let id = store_capture(&scene.cluster);
    let outcome = Outcome::of(&mut scene.plugin_command(&format!("diff {id} {id}"), &[]));
    assert_eq!((outcome.status, scene.take_runs().len()), (Some(0), 1), "{outcome:?}");
}

#[test]
fn a_command_outlasts_the_expiry_of_its_token_and_its_certificate() {
    const LIFE: Duration = Duration::from_secs(3);
    let scene = Scene::admitting(|request| {
        if request.caller.token() == Some("first") {
            thread::sleep(LIFE);
        }
        true
    });
    let [(first, first_fields), (second, second_fields)] = [certificate(3), certificate(3)];
    let statuses = [
        with(first_fields, json!({"token": "first", "expirationTimestamp": "EXPIRY"})),
        with(second_fields, json!({"token": "second"})),
    ];
    let exec = scene.credential_plugin(&format!("{} seconds", LIFE.as_secs()), &statuses);
    scene.configure(json!({}), json!({"exec": exec}));
    let outcome = scene.plugin("", &[]);
    assert_eq!((outcome.status, scene.take_runs().len()), (Some(0), 2), "{outcome:?}");

    let requests = scene.gateway.take_requests();
    let mut callers: Vec<_> = requests.iter().map(|it| (it.caller.token(), it.caller.certificate.clone())).collect();
    callers.dedup();
    assert_eq!(callers, [(Some("first"), Some(first)), (Some("second"), Some(second))]);
}

#[test]
fn a_token_that_stops_working_is_renewed_but_one_that_never_worked_is_not() {
    let used = Mutex::new(BTreeSet::new());
    let scene = Scene::admitting(move |request| match request.caller.token() {
        Some("once") => used.lock().unwrap().insert("once"),
        token => token == Some("good"),
    });
    let run = |tokens: [&str; 2]| {
        let exec = scene.credential_plugin("1 hour", &tokens.map(|token| json!({"token": token})));
        scene.configure(json!({}), json!({"exec": exec}));
        (scene.plugin("", &[]), scene.take_runs().len())
    };
    let (outcome, runs) = run(["once", "good"]);
    assert_eq!((outcome.status, runs), (Some(0), 2), "{outcome:?}");
    assert_eq!(scene.take_tokens(), ["once", "good"]);

    let (outcome, runs) = run(["bad", "good"]);
    assert!(outcome.stderr.contains("you are not logged in") && runs == 1, "{outcome:?} after {runs} runs");
    let outcome = Outcome::of(&mut scene.plugin_command("capture apiserver", &[]));
    assert!(outcome.stderr.contains("you are not logged in"), "{outcome:?}");
}

#[test]
fn a_credential_plugin_that_fails_is_explained() {
    let scene = Scene::new();
    let printing = |text: &str| json!({"command": "echo", "args": [text]});
    let no_key = json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": {"clientKeyData": "hush"}});
    for (exec, cause) in [
        (json!({"command": "no-such-login", "installHint": "Ask the\nplatform team."}), "Ask the platform team."),
        (json!({"command": "false"}), "plugin false failed (exit status: 1)"),
        (json!({"command": "true", "interactiveMode": "Always"}), "needs a terminal"),
        (printing("hush"), "printed no ExecCredential"),
        (printing(&no_key.to_string()), "printed no ExecCredential"),
    ] {
        let exec = with(json!({"apiVersion": API_VERSION, "interactiveMode": "Never"}), exec);
        scene.configure(json!({}), json!({"exec": exec}));
        let message = scene.neither("", &[], cause);
        assert!(!message.contains("hush"), "{message}");
    }
}

fn id_token(expiry: &str) -> String {
    let claims = json!({"exp": expiry.parse::<jiff::Timestamp>().unwrap().as_second()});
    format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

#[test]
fn an_oidc_token_is_used_as_it_is_and_refreshed_only_by_kubectl() {
    let [expired, valid] = ["2020-01-01T00:00:00Z", "2200-01-01T00:00:00Z"].map(id_token);
    let refused = expired.clone();
    let scene = Scene::admitting(move |request| request.caller.token() != Some(&refused));
    // The gateway is the identity provider too. It has its own CA, needs no client secret, and rotates refresh tokens.
    let issuer = scene.url("https://127.0.0.1");
    scene.cluster.add_object("/.well-known/openid-configuration", json!({"token_endpoint": format!("{issuer}/token")}));
    scene.cluster.add_object("/token", json!({"access_token": "a", "id_token": valid, "refresh_token": "rotated"}));
    let configure = |id_token: &str| {
        let config = json!({
            "idp-issuer-url": issuer,
            "idp-certificate-authority-data": STANDARD.encode(&scene.gateway.certificate),
            "client-id": "kubectl",
            "id-token": id_token,
            "refresh-token": "original",
        });
        scene.configure(json!({}), json!({"auth-provider": {"name": "oidc", "config": config}}));
    };

    configure(&valid);
    assert_eq!(scene.both("", &[]).caller.token(), Some(&*valid));

    for stored in [&*expired, ""] {
        configure(stored);
        let without_kubectl = scene.plugin("", &[("PATH", "/nowhere")]);
        assert!(without_kubectl.stderr.contains("Log in until kubectl get pods works"), "{without_kubectl:?}");
        let outcome = scene.plugin("", &[]);
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        assert_eq!(scene.gateway.take_requests().iter().filter(|request| request.path == "/token").count(), 1);
        let kubeconfig = fs::read_to_string(scene.cluster.file(".kube/config")).unwrap();
        assert!(kubeconfig.contains("refresh-token: rotated"), "{kubeconfig}");
        assert_eq!(scene.both("", &[]).caller.token(), Some(&*valid));
    }
}
