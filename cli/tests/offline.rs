//! The commands that need no cluster, run as a user would.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {profile: enabled}
spec:
  containers:
  - name: app
    image: app
  volumes:
  - {name: keys, secret: {secretName: keys, defaultMode: 0400}}
";
const INJECT: &str = "inject --local --image podspy:1 -f -";

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-podspy"));
        command.args(line.split(' ')).current_dir(&self.0).env("KUBECONFIG", self.0.path().join("none"));
        command
            .env_remove("KUBERNETES_SERVICE_HOST")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn ok(&self, line: &str, input: &[u8]) -> String {
        let output = self.run(line, input);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn a_report_converts_by_extension_filters_and_overwrites_only_when_asked() {
    let folder = Folder::with(&[("in.txt", "main;parse 3\nmain;render 7\n"), ("kept.svg", "mine")]);
    folder.ok("report in.txt -f out.pb.gz", b"");
    let report: Value = serde_json::from_str(&folder.ok("report out.pb.gz --ignore ^par -o json", b"")).unwrap();
    assert_eq!(
        report["functions"],
        json!([{"function": "render", "self": 7, "total": 7}, {"function": "main", "self": 0, "total": 7}])
    );

    assert!(folder.refusal("report in.txt -f kept.svg").contains("--overwrite"));
    assert_eq!(fs::read_to_string(folder.0.path().join("kept.svg")).unwrap(), "mine");
    folder.ok("report in.txt -f kept.svg --overwrite", b"");
    assert!(folder.refusal("report kept.svg").contains("it is a finished picture"));
    assert!(folder.refusal("report in.txt -f out.png").contains("names no format"));
    assert!(folder.refusal("report in.txt --focus nothing").contains("leaves no stack"));
    assert!(folder.refusal("report in.txt --sample heap").contains("Use one of: count"));
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 3, "a draft was left behind");
}

#[test]
fn a_diff_is_normalised_unless_told_otherwise() {
    let folder = Folder::with(&[("a", "m;x 1\nm;y 1\n"), ("b", "m;x 30\nm;y 10\n")]);
    assert_eq!(folder.ok("diff a b --format folded", b""), "m;x 20 30\nm;y 20 10\n");
    assert_eq!(folder.ok("diff a b --format folded --absolute --focus x", b""), "m;x 1 30\n");
    assert!(folder.ok("diff a b --focus x", b"").contains("scaled by 20.000"), "a share is of the whole");
    assert!(folder.refusal("diff a b --focus typo").contains("leaves no stack"));
    assert!(folder.refusal("diff a b --format speedscope").contains("cannot show a difference"));
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let folder = Folder::with(&[]);
    fs::File::create(folder.0.path().join("huge")).unwrap().set_len(2 << 30).unwrap();
    assert!(folder.refusal("report huge").contains("over 1024 MiB"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_report_needs_no_memory_for_the_file_and_says_when_it_has_none_for_the_profile() {
    let repeated = format!("main;{} 1\n", "f".repeat(4000)).repeat(5000);
    let distinct: String = (0..5000).map(|number| format!("main;{number}{} 1\n", "f".repeat(4000))).collect();
    let folder = Folder::with(&[("repeated", &repeated), ("distinct", &distinct)]);
    // This is the start of a gzip file. Its last bytes are where a whole one states its size.
    fs::write(folder.0.path().join("cut"), b"\x1f\x8b\x08\0\0\0\0\0\0\xff\0\xff\x7f\0\x80\x3f\x3f\x3f\x3f").unwrap();
    let in_16_mib = |file: &str| {
        let script = format!("ulimit -d 16384; exec {} report {file}", env!("CARGO_BIN_EXE_kubectl-podspy"));
        let output = Command::new("sh").args(["-c", &script]).current_dir(&folder.0).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (file, status, part) in [
        ("repeated", 0, "Total count: 5"),
        ("- <repeated", 0, "Total count: 5"),
        ("distinct", 1, "not enough memory"),
        ("cut", 1, "cut short"),
    ] {
        let (code, said) = in_16_mib(file);
        assert!(code == Some(status) && said.contains(part), "{file}: {code:?} {said}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_name_cannot_steer_the_terminal() {
    let lines: String = (0..20_000).map(|number| format!("main;f{number} 1\n")).collect();
    let folder = Folder::with(&[("many", &lines), ("evil", "main;\x1b]0;x\u{9b}2J 1\n")]);
    let mut child = folder.command("report many --format folded").spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    for line in ["report evil", "report evil -o json", "report evil --format speedscope", "diff many evil"] {
        assert!(!folder.ok(line, b"").contains(['\x1b', '\u{9b}']), "{line}");
    }
}

#[test]
fn a_manifest_gives_the_same_however_it_was_saved() {
    let folder = Folder::with(&[]);
    let clean = folder.ok(&format!("{INJECT} -o json"), POD.as_bytes());
    let injected: Value = serde_json::from_str(&clean).unwrap();
    assert_eq!(injected["spec"]["initContainers"][0]["image"], "podspy:1");
    assert_eq!(injected["spec"]["volumes"][0]["secret"]["defaultMode"], 0o400);

    let in_a_list = format!("kind: List\nitems:\n- {}", POD.replace('\n', "\n  "));
    let saved = [
        POD.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{POD}").into_bytes(),
        format!("\n---\n# nothing\n---\n{}\n---\n", POD.replace("spec:", "\nspec:")).into_bytes(),
        format!("\u{feff}{POD}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        in_a_list.into_bytes(),
        folder.ok(INJECT, POD.as_bytes()).into_bytes(),
        clean.clone().into_bytes(),
    ];
    for file in saved {
        assert_eq!(folder.ok(&format!("{INJECT} -o json"), &file), clean, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn templates_are_injected_other_objects_pass_and_a_skip_is_explained() {
    let template = |spec| json!({"spec": {"containers": [{"name": "app"}], "hostPID": spec}});
    let objects = [
        json!({"kind": "Namespace", "metadata": {"name": "default", "labels": {"profile": "enabled"}}}),
        json!({"kind": "CronJob", "metadata": {"name": "a"}, "spec": {"jobTemplate": {"spec": {"template": template(false)}}}}),
        json!({"kind": "DaemonSet", "metadata": {"name": "b"}, "spec": {"template": template(true)}}),
    ];
    let output = Folder::with(&[])
        .run(&format!("{INJECT} -o json"), objects.clone().map(|it| it.to_string()).concat().as_bytes());
    let (list, said): (Value, _) =
        (serde_json::from_slice(&output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(list["items"][0], objects[0]);
    assert_eq!(list["items"][1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["shareProcessNamespace"], true);
    assert!(
        said.contains("cronjob/a: injected.") && said.contains("daemonset/b: this pod gets no sidecar (host_pid)"),
        "{said}"
    );
}

#[test]
fn inject_names_the_containers_that_get_the_preloaded_library() {
    let pod = POD.replace("  labels:", "  annotations: {podspy/ptrace: 'false', podspy/preload: 'true'}\n  labels:");
    let said = String::from_utf8(Folder::with(&[]).run(INJECT, pod.as_bytes()).stderr).unwrap();
    assert_eq!(said, "pod/web: injected, without SYS_PTRACE, and with the library of podspy/preload in app.\n");
}

#[test]
fn mistakes_are_named_before_any_cluster_is_asked() {
    let folder = Folder::with(&[("cut.yaml", "kind: Pod\nspec: {containers: [{name: "), ("notes.txt", "Dear reader")]);
    for (line, cause) in [
        ("inject --local --image x -f cut.yaml", "not whole YAML or JSON"),
        ("inject --local --image x -f notes.txt", "has no kind"),
        ("capture web --kind haep", "did you mean \"heap\""),
        ("capture web --kind trace -f x.svg", "a trace cannot be shown as svg"),
        ("capture web -f missing/x.svg", "cannot write missing/x.svg: there is no folder missing."),
        ("diff rs/web-1", "nothing to compare it with"),
        ("diff notes.txt notes.txt -d 5s", "are for pods that diff captures"),
        ("capture", "there is no target"),
        ("debug web --copy --binary notes.txt", "not a program for Linux"),
        ("capture web", "cannot use the kubeconfig"),
    ] {
        assert!(folder.refusal(line).contains(cause), "{line}: {}", folder.refusal(line));
    }
}
