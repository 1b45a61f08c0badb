use serde_json::{Value, json};

use super::{
    disk::{Layout, Seen},
    report::DoctorReport,
    template::Template,
};
use crate::{config::Tenant, mounts::ProtectedPaths};

const PLACED: &str = "cwd /workspace\nhome /home/sandbox\nwritable /workspace\nwritable /tmp\nwritable /home/sandbox
writable /large_tool_results\nwritable /conversation_history\n";

/// Each of `mounts` is a mount point and `ro` or `rw`. The template has a volume at the workspace.
fn judge(mounted: &str, facts: &str, mounts: &[(&str, &str)]) -> DoctorReport {
    let mounts: String =
        mounts.iter().map(|(point, mode)| format!("tmpfs {point} tmpfs {mode},nosuid 0 0\n")).collect();
    let container = json!({ "volumeMounts": [{ "name": "work", "mountPath": "/workspace" }] });
    let pod = json!({ "containers": [container], "volumes": [{ "name": "work", "emptyDir": {} }] });
    let template =
        Template { namespace: "a".into(), name: "t".into(), spec: json!({ "podTemplate": { "spec": pod } }) };
    let mut report = DoctorReport::default();
    let protected = ProtectedPaths { mounted: vec![mounted.into()], ..Default::default() };
    let layout = Layout::of(&Tenant::named(&"acme".parse().unwrap()), &protected);
    layout.judge(&Seen::parse(&format!("{PLACED}{facts}mounts\n{mounts}")), &template, &mut report);
    report
}

/// The value that the printed patch gives to a field.
fn patched(report: &DoctorReport, field: &str) -> Value {
    let words = shlex::split(report.text.lines().last().unwrap()).unwrap();
    let operations: Vec<Value> = serde_json::from_str(words.last().unwrap()).unwrap();
    let found = operations.iter().find(|operation| operation["path"].as_str().unwrap().ends_with(field));
    found.map_or(Value::Null, |operation| operation["value"].clone())
}

#[test]
fn a_path_is_safe_only_when_no_script_can_change_or_move_it() {
    let cases: [(&[(&str, &str)], &str); 5] = [
        (&[("/workspace/a", "rw"), (r"/workspace/a/b\040c", "ro")], "ok    /workspace/a/b c is mounted read-only"),
        (&[("/workspace/a", "ro")], "ok    /workspace/a/b c is mounted read-only"),
        (&[], "FAIL  /workspace/a/b c is not mounted read-only"),
        (&[(r"/workspace/a/b\040c", "ro")], "FAIL  /workspace/a/b c can be changed through /workspace/a\n"),
        (&[("/workspace/a", "ro"), (r"/workspace/a/b\040c/d", "rw")], "changed through /workspace/a/b c/d"),
    ];
    for (own, expected) in cases {
        let report = judge("a/b c", "", &[&[("/", "ro"), ("/workspace", "rw")], own].concat());
        assert!(report.text.contains(expected), "{}", report.text);
    }
}

#[test]
fn a_path_on_a_volume_keeps_its_contents() {
    let report = judge("it's/here", "", &[("/", "ro"), ("/workspace", "rw")]);
    let expected = json!([
        { "name": "work", "mountPath": "/workspace" },
        { "name": "work", "mountPath": "/workspace/it's", "subPath": "it's" },
        { "name": "work", "mountPath": "/workspace/it's/here", "subPath": "it's/here", "readOnly": true },
    ]);
    assert_eq!(patched(&report, "volumeMounts"), expected);
    assert_eq!(patched(&report, "volumes"), Value::Null);
}

#[test]
fn a_part_of_the_image_is_never_covered() {
    let report = judge("/etc", "exists /etc\n", &[("/", "rw"), ("/workspace", "rw")]);
    assert_eq!(patched(&report, "securityContext"), json!({ "readOnlyRootFilesystem": true }));
    let mounts = patched(&report, "volumeMounts").to_string();
    assert!(mounts.contains("/tmp") && !mounts.contains("/etc"), "{mounts}");
}

#[test]
fn a_file_is_never_replaced_by_a_folder() {
    for (path, facts) in [("~/.gitconfig", ""), ("~/notes", "exists /home/sandbox/notes\nfile /home/sandbox/notes\n")] {
        let report = judge(path, facts, &[("/", "rw"), ("/workspace", "rw")]);
        assert_eq!(report.failures, 1);
        assert!(report.text.contains("ConfigMap") && !report.text.contains("kubectl"), "{}", report.text);
    }
}

#[test]
fn a_service_account_token_is_a_failure() {
    let report = judge("/etc", "exists /var/run/secrets/kubernetes.io/serviceaccount/token\n", &[("/", "ro")]);
    assert_eq!((report.failures, patched(&report, "automountServiceAccountToken")), (1, json!(false)));
}

#[test]
fn a_sandbox_cannot_write_escapes_to_the_terminal() {
    let report = judge("/etc", "cwd /\x1b[2J\n", &[]);
    assert!(report.failures == 1 && !report.text.contains('\x1b'), "{:?}", report.text);
}
