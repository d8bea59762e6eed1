//! Pods made from a seed. Many are invalid in some namespace: the API server sorts them.

use fastrand::Rng;
use podspy_tests::items;
use podspy_tests::manifest::{self, merged};
use serde_json::{Value, json};

pub struct Generator(pub Rng);

impl Generator {
    pub fn pod(&mut self, name: &str) -> Value {
        // The whole pod has one style of resources, or hardly any would be Guaranteed or pass a quota.
        let style = self.0.u8(..10);
        let containers: Vec<_> = (0..self.0.usize(1..3)).map(|n| self.container(&format!("app{n}"), style)).collect();
        let mut pod = merged(manifest::sleeper(name), json!({"spec": {"containers": containers}}));
        if self.one_in(3) {
            let init = |n| {
                let policy = self.pick(json!([null, "Always"]));
                merged(self.container(&format!("init{n}"), style), json!({"restartPolicy": policy}))
            };
            pod["spec"]["initContainers"] = (0..2).map(init).collect();
        }
        if self.one_in(4) {
            pod["spec"]["resources"] = self.pod_level_resources();
        }
        for _ in 0..self.0.usize(..3) {
            pod["spec"] = merged(pod["spec"].take(), self.common_setting());
        }
        if self.one_in(12) {
            pod["spec"] = merged(pod["spec"].take(), self.reason_to_skip());
        }
        pod["metadata"]["annotations"] = self.annotations();
        pod
    }

    fn container(&mut self, name: &str, style: u8) -> Value {
        let mut container = manifest::sleeper(name)["spec"]["containers"][0].take();
        container["name"] = json!(name);
        container["resources"] = self.resources(style);
        if self.one_in(8) {
            container["resources"]["limits"]["ephemeral-storage"] = self.pick(json!(["10Mi", "500Mi"]));
        }
        let extras = json!([
            {"securityContext": {"runAsUser": 2000, "runAsGroup": 0}},
            {"securityContext": {"runAsUser": 0, "runAsNonRoot": false}},
            {"securityContext": {"privileged": true, "allowPrivilegeEscalation": true}},
            {"ports": [{"containerPort": 7779}]},
            {"env": [{"name": "PODSPY_PORT", "value": "7780"}]},
        ]);
        if self.one_in(5) { merged(container, self.pick(extras)) } else { container }
    }

    fn resources(&mut self, style: u8) -> Value {
        let millis = *self.choice(&[50, 100, 125, 250, 333]);
        let mebibytes = *self.choice(&[32, 64, 100, 128, 250]);
        let times = |n: u32| json!({"cpu": format!("{}m", millis * n), "memory": format!("{}Mi", mebibytes * n)});
        match style {
            0 => json!({}),
            1 | 2 => json!({"limits": times(1)}),
            3..=5 => json!({"requests": times(1), "limits": times(*self.choice(&[1, 2, 2, 3]))}),
            6 => json!({"requests": times(1), "limits": {"memory": times(2)["memory"]}}),
            7 => self.pick(json!([{"limits": times(0)}, {"requests": times(0)}, {"requests": {"cpu": "0"}}])),
            _ => self.pick(json!([
                {},
                {"requests": times(1)},
                {"limits": times(2)},
                {"requests": {"cpu": "0.1"}},
                {"limits": {"memory": "1e8"}},
                {"requests": times(0), "limits": times(1)},
            ])),
        }
    }

    fn pod_level_resources(&mut self) -> Value {
        let small = json!({"cpu": "500m", "memory": "512Mi"});
        let large = json!({"cpu": "1", "memory": "1Gi"});
        self.pick(json!([
            {},
            {"limits": small},
            {"limits": large},
            {"requests": small},
            {"requests": small, "limits": large},
            {"requests": large, "limits": large},
            {"limits": {"memory": "600Mi"}},
            {"limits": {"cpu": "900m"}},
            {"requests": {"cpu": "700m"}},
            {"requests": {"memory": "700Mi"}, "limits": {"cpu": "1"}},
        ]))
    }

    fn common_setting(&mut self) -> Value {
        let annotations_file = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
        self.pick(json!([
            {"securityContext": null},
            {"securityContext": {"runAsUser": null, "runAsGroup": null}},
            {"securityContext": {"runAsUser": 2147483647, "runAsGroup": null, "fsGroup": 0}},
            {"securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "app.json"}}},
            {"securityContext": {"appArmorProfile": {"type": "Localhost", "localhostProfile": "app"}}},
            {"securityContext": {"seLinuxOptions": {"level": "s0:c1,c2"}}},
            {"volumes": [{"name": "podspy-store", "emptyDir": {"medium": "Memory"}}, {"name": "podspy-store-2", "emptyDir": {}}]},
            {"volumes": [{"name": "podspy-pod", "downwardAPI": {"items": [annotations_file]}}]},
            {"volumes": [{"name": "podspy-pod", "configMap": {"name": "settings"}}]},
            {"restartPolicy": "Never", "activeDeadlineSeconds": 60},
            {"restartPolicy": "OnFailure"},
            {"automountServiceAccountToken": false},
            {"shareProcessNamespace": true},
            {"hostUsers": false},
            {"hostIPC": true},
            {"os": {"name": "linux"}},
            {"imagePullSecrets": [{"name": "registry"}]},
            {"terminationGracePeriodSeconds": 0},
        ]))
    }

    fn reason_to_skip(&mut self) -> Value {
        self.pick(json!([
            {"hostPID": true},
            {"hostNetwork": true},
            {"shareProcessNamespace": false},
            {"nodeSelector": {"kubernetes.io/os": "windows"}},
            {"os": {"name": "windows"}, "securityContext": null, "containers": [{"name": "app", "image": "app"}]},
            {"initContainers": [{"name": "podspy", "image": "theirs"}]},
        ]))
    }

    fn annotations(&mut self) -> Value {
        if self.one_in(30) {
            // The annotations may fill up to the last byte that the API server allows.
            return json!({"notes": "x".repeat((256 << 10) - "notes".len() - self.0.usize(..120))});
        }
        let annotations = json!([
            {"podspy/resources": "cpu=2,memory=2Gi"},
            {"podspy/resources": "requests.cpu=300m,requests.memory=300Mi"},
            {"podspy/resources": "memory=50000000.5,cpu=20.5m"},
            {"podspy/resources": "plenty", "podspy/port": "0"},
            {"podspy/capture": "30s", "podspy/requests": "[", "podspy/skipped": "windows"},
            {"podspy/ptrace": "true", "podspy/force": "true"},
            {"kubectl.kubernetes.io/default-container": "gone"},
            {"container.apparmor.security.beta.kubernetes.io/app0": "runtime/default"},
            {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": ""},
        ]);
        let preloading = json!([
            {"podspy/preload": "true", "podspy/ptrace": "false"},
            {"podspy/preload": "musl", "podspy/ptrace": "false", "podspy/user": "1000:0"},
        ]);
        match self.0.u8(..3) {
            0 => self.pick(annotations),
            1 => self.pick(preloading),
            _ => Value::Null,
        }
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.0.u8(..count) == 0
    }

    fn choice<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.0.usize(..options.len())]
    }

    fn pick(&mut self, options: Value) -> Value {
        self.choice(items(&options)).clone()
    }
}
