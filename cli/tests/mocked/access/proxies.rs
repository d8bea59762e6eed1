//! Which proxy is taken, and how it is spoken to.

use serde_json::json;

use super::Scene;

/// These lead to the gateway on loopback, though Go's rules take neither for loopback.
const NAME: &str = "https://LOCALHOST";
const ADDRESS: &str = "https://0.0.0.0";

const DIRECT: &[&str] = &["tls"];
const PROXIED: &[&str] = &["proxy", "tls"];

#[test]
fn no_proxy_and_loopback_exempt_the_same_servers() {
    let scene = Scene::new();
    let proxy = scene.url("http://127.0.0.1");
    for (server, no_proxy, way) in [
        (NAME, "", PROXIED),
        (NAME, "corp.test, localhost,", DIRECT),
        (NAME, ".localhost,localhost:1,,10.0.0.0/99", PROXIED),
        (ADDRESS, "0.0.0.0/8", DIRECT),
        (ADDRESS, "10.0.0.0/8", PROXIED),
        (ADDRESS, "corp.test,*", DIRECT),
        ("https://127.0.0.1", "", DIRECT),
        ("https://localhost", "", DIRECT),
    ] {
        scene.configure(json!({"server": scene.url(server)}), json!({"token": "ann"}));
        assert_eq!(scene.both("", &[("HTTPS_PROXY", &proxy), ("no_proxy", no_proxy)]).caller.way, way, "{server}");
    }
}

#[test]
fn the_variable_goes_by_the_servers_scheme_and_the_kubeconfigs_proxy_outranks_it() {
    let scene = Scene::new();
    let [ann, bob] = ["ann:a", "bob:b"].map(|user| scene.url(&format!("http://{user}@127.0.0.1")));
    let way = |cluster, variables: &[(&str, &str)]| {
        scene.configure(cluster, json!({"token": "ann"}));
        scene.both("", variables).caller.way
    };
    let [secure, plain] = [NAME, "http://LOCALHOST"].map(|server| json!({"server": scene.url(server)}));
    assert_eq!(way(secure.clone(), &[("HTTPS_PROXY", &ann), ("https_proxy", &bob)]), ["proxy ann:a", "tls"]);
    assert_eq!(way(secure.clone(), &[("HTTPS_PROXY", ""), ("https_proxy", &bob)]), ["proxy bob:b", "tls"]);
    assert_eq!(way(secure, &[("HTTP_PROXY", &ann), ("ALL_PROXY", &ann)]), DIRECT);
    assert_eq!(way(plain, &[("HTTPS_PROXY", &ann), ("http_proxy", &bob)]), ["proxy bob:b"]);
    assert_eq!(way(json!({"proxy-url": bob}), &[("HTTPS_PROXY", &ann), ("NO_PROXY", "*")]), ["proxy bob:b", "tls"]);
}

#[test]
fn every_kind_of_proxy_is_spoken_to_with_its_password() {
    let scene = Scene::new();
    scene.configure(json!({"server": scene.url(NAME)}), json!({"token": "ann"}));
    for (proxy, way) in [
        ("127.0.0.1", PROXIED),
        ("http://ann%40corp:p@ss%3Aword@127.0.0.1", &["proxy ann@corp:p@ss:word", "tls"]),
        ("https://127.0.0.1", &["tls", "proxy", "tls"]),
        ("socks5://127.0.0.1", &["socks", "tls"]),
        ("socks5h://ann:word@127.0.0.1", &["socks ann:word", "tls"]),
    ] {
        assert_eq!(scene.both("", &[("HTTPS_PROXY", &scene.url(proxy))]).caller.way, way);
    }
}

#[test]
fn a_failure_names_the_proxy_but_not_its_password() {
    let scene = Scene::new();
    scene.configure(json!({"server": scene.url(NAME), "tls-server-name": "other"}), json!({"token": "ann"}));
    let cause = format!("through the proxy {} that HTTPS_PROXY names", scene.url("http://127.0.0.1"));
    let message = scene.neither("", &[("HTTPS_PROXY", &scene.url("ann:hush@127.0.0.1"))], &cause);
    assert!(!message.contains("hush"), "{message}");
}
