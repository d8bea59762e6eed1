//! Which files are read, and what their contents and the flags choose.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{Scene, with};

const IN_SHOP: &str = "/api/v1/namespaces/shop/pods/web";
const IN_DEFAULT: &str = "/api/v1/namespaces/default/pods/web";

#[test]
fn the_files_that_exist_are_merged_and_the_first_to_say_something_decides() {
    let scene = Scene::new();
    let kubeconfig = |token: &str| scene.kubeconfig(json!({}), json!({"token": token})).to_string();
    for name in ["first", "second", ".kube/config"] {
        scene.write(name, kubeconfig(name));
    }
    scene.write("empty", "");
    // This is what kubectl leaves in a file that has no context of its own.
    scene.write("blank", "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nkind: Config\n");
    scene.write("user", "users:\n- name: ann\n  user: {token: user}\n");
    for (list, token) in [
        ("missing:first::second:gone/too", "first"),
        ("empty:blank:second", "second"),
        ("user:first", "user"),
        ("", ".kube/config"),
    ] {
        assert_eq!(scene.both("", &[("KUBECONFIG", list)]).caller.token(), Some(token));
    }
    assert_eq!(scene.both("--kubeconfig second", &[("KUBECONFIG", "first")]).caller.token(), Some("second"));
    scene.neither("--kubeconfig missing", &[], "cannot read missing");

    scene.write("broken", "users:\n- name: ann\n  user:\n    token: hush\n   oops: [\n");
    let message = scene.neither("", &[("KUBECONFIG", "first:broken")], "broken is malformed");
    assert!(message.contains("line 5") && !message.contains("hush"), "{message}");
}

#[test]
fn a_file_may_be_saved_by_powershell_or_appended_to_another() {
    let scene = Scene::new();
    let yaml = |token| serde_saphyr::to_string(&scene.kubeconfig(json!({}), json!({"token": token}))).unwrap();
    let wide = format!("\u{feff}{}", yaml("wide").replace('\n', "\r\n"));
    scene.write(".kube/config", wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(scene.both("", &[]).caller.token(), Some("wide"));
    scene.write(".kube/config", yaml("old") + &yaml("appended"));
    assert_eq!(scene.both("", &[]).caller.token(), Some("appended"));
}

#[test]
fn flags_replace_parts_of_the_context_and_an_empty_value_is_none() {
    let scene = Scene::new();
    let empty_fields = json!({"tokenFile": "", "client-certificate": "", "client-key-data": "", "username": null});
    let user = with(json!({"token": "ann", "as": "carl", "as-groups": ["ops"]}), empty_fields);
    let mut kubeconfig = scene.kubeconfig(json!({"certificate-authority": "", "tls-server-name": ""}), user);
    kubeconfig["contexts"].as_array_mut().unwrap().extend([
        json!({"name": "plain", "context": {"cluster": "mock", "user": "bob", "namespace": ""}}),
        json!({"name": "half", "context": {"namespace": "shop"}}),
    ]);
    kubeconfig["users"].as_array_mut().unwrap().push(json!({"name": "bob", "user": {"token": "bob"}}));
    scene.write(".kube/config", kubeconfig.to_string());
    scene.write("no-current", with(kubeconfig, json!({"current-context": ""})).to_string());

    for (flags, token, path) in [
        ("--context= --cluster= --user= --kubeconfig= --namespace= --as=", "ann", IN_SHOP),
        ("--context plain", "bob", IN_DEFAULT),
        ("--context half --cluster mock --user bob", "bob", IN_SHOP),
        ("--kubeconfig no-current --cluster mock --user bob", "bob", IN_DEFAULT),
    ] {
        let request = scene.both(flags, &[]);
        assert_eq!((request.caller.token(), &*request.path), (Some(token), path));
    }
    for (flags, group) in [("--as dora", "ops"), ("--as dora --as-group dev", "dev")] {
        let expected = [format!("impersonate-group={group}"), "impersonate-user=dora".into()];
        assert_eq!(scene.both(flags, &[]).caller.impersonation, expected);
    }
    for what in ["context", "cluster", "user"] {
        scene.neither(&format!("--{what} typo"), &[], &format!("it has no {what} \"typo\""));
    }
}

#[test]
fn a_server_and_its_authority_may_be_written_in_every_way_that_kubectl_takes() {
    let scene = Scene::new();
    let encoded = STANDARD.encode(&scene.gateway.certificate);
    scene.write(".kube/pki/ca.crt", &scene.gateway.certificate);
    for cluster in [
        json!({"server": scene.url("https://127.0.0.1") + "/", "tls-server-name": "localhost"}),
        json!({"certificate-authority-data": format!("{}\n{}\n", &encoded[..76], &encoded[76..])}),
        json!({"certificate-authority-data": null, "certificate-authority": "pki/ca.crt"}),
        json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true}),
    ] {
        scene.configure(cluster, json!({"token": "ann"}));
        assert_eq!(scene.both("", &[]).caller.way, ["tls"]);
    }

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    for cluster in
        [json!({"certificate-authority-data": STANDARD.encode(stranger)}), json!({"tls-server-name": "other"})]
    {
        scene.configure(cluster, json!({"token": "ann"}));
        scene.neither("", &[], "invalid peer certificate");
    }
}

#[test]
fn no_credentials_go_to_a_server_without_tls() {
    let scene = Scene::new();
    for server in ["http://127.0.0.1", "localhost"] {
        scene.configure(json!({"server": scene.url(server)}), json!({"token": "ann"}));
        assert_eq!(scene.both("", &[]).caller, Default::default());
    }
}
