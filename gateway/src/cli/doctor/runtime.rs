//! How a sandbox's runtime runs commands, and where it keeps its own code.

use std::path::Path;

use super::{report::DoctorReport, template::Template};
use crate::config::Runtime;

/// agent-sandbox's Python runtime keeps its code here. Up to v0.5.6, it also runs commands only here.
pub const CODE_FOLDER: &str = "/app";
pub const CODE_FILE: &str = "/app/main.py";
pub const CODE_ADVICE: &str = "use a runtime that reads SANDBOX_BASE_DIR (agent-sandbox's does from v1.0.1) and keep \
    `workspace: /workspace`, or add `workspace` to the chart's sandbox.copyFromImage";

/// Compares the tenant's `runtime` setting with whether the runtime was found to have a shell.
pub fn check_setting(configured: Runtime, has_shell: bool, report: &mut DoctorReport) {
    match (configured, has_shell) {
        (Runtime::Argv, true) => report.fail(
            "the tenant has `runtime: argv`, but its runtime runs commands in a shell, so `a && b` would not work",
            "set `runtime: shell` for this tenant",
        ),
        (Runtime::Argv, false) => report.pass("the runtime splits commands into words, as `runtime: argv` says"),
        (_, true) => report.pass("the runtime runs commands in a shell"),
        (_, false) => report.warn(
            "the runtime splits commands into words, but with `runtime: shell` the gateway runs them in a shell",
            "set `runtime: argv` for this tenant if its clients expect `$`, `*` and `>` to be plain text",
        ),
    }
}

/// Names the likely cause when a template's sandboxes do not work: an empty volume over the runtime's code.
pub fn explain_failure(template: &Template, report: &mut DoctorReport) {
    let pod = &template.spec["podTemplate"]["spec"];
    let mut mounts = pod["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
    let is_covered = mounts.any(|mount| mount["mountPath"].as_str().is_some_and(|at| Path::new(at) == CODE_FOLDER));
    // The chart's init container names the folder when it copies the image's files into the volume.
    let mut arguments = pod["initContainers"][0]["args"].as_array().into_iter().flatten();
    if is_covered && !arguments.any(|argument| argument == CODE_FOLDER) {
        report.fail(
            format!("the volume at {CODE_FOLDER} hides the image's files, where upstream's runtime keeps its code"),
            CODE_ADVICE,
        );
    }
}
