//! The port that `podspy/expose` opens to scrapers.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Pod, assert_contains, curl, items, sidecar_of};

pub fn scrapers_get_live_profiles_and_nothing_else(worker: &Pod) {
    let pod = worker.get();
    let port = &sidecar_of(&pod).unwrap()["ports"][0]["containerPort"];
    let annotations = &pod["metadata"]["annotations"];
    for (switch, named_port) in
        [("profiles.grafana.com/cpu.scrape", "profiles.grafana.com/cpu.port"), ("parca.dev/scrape", "parca.dev/port")]
    {
        assert_eq!([&annotations[switch], &annotations[named_port]], ["true", &port.to_string()]);
    }
    assert_eq!(annotations["profiles.grafana.com/cpu.container"], pod["spec"]["containers"][0]["name"]);
    let service = format!("{}/{}", pod["metadata"]["namespace"].as_str().unwrap(), worker.name());
    assert_eq!(annotations["profiles.grafana.com/service_name"], service);
    let ip = worker.ip();
    let sidecar = worker.sidecar();
    let get = |path: &str| curl(&[&format!("http://{ip}:{port}{path}")]).unwrap();
    let before = items(&sidecar.get("/v1/captures").expect(200).json()).len();

    let scraped = get("/debug/pprof/profile?seconds=2").expect(200);
    assert_eq!(scraped.header("content-type"), "application/octet-stream");
    assert_contains(&scraped.pprof(&["-top"]), SPINNING_METHOD);
    for path in ["/", "/v1/captures", "/v1/targets", "/metrics", "/debug/pprof/cmdline", "/debug/pprof/threads"] {
        get(path).expect(404);
    }
    for query in ["last=60s", "debug=2", "format=text", "seconds=3601"] {
        get(&format!("/debug/pprof/profile?{query}")).expect(400);
    }
    assert!(!get("/debug/pprof/heap").expect(200).pprof(&["-raw"]).contains("ruby"));
    assert!((0..200).any(|_| get("/debug/pprof/heap").status == 429));
    assert_eq!(items(&sidecar.get("/v1/captures").expect(200).json()).len(), before);
}
