//! What a sandbox's disk must look like, and how a real one compares.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    patch::Patch,
    report::{DoctorReport, quoted},
    runtime::{CODE_ADVICE, CODE_FILE, CODE_FOLDER},
    template::Template,
};
use crate::{
    config::Tenant,
    mounts::{ProtectedPath, ProtectedPaths, scratch_folders},
};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const PATCH_BELOW: &str = "the patch below";
const FILE_FIX: &str = "mount a ConfigMap's key there with subPath and readOnly; an emptyDir would make it a folder";

pub struct Layout {
    workspace: PathBuf,
    home: PathBuf,
    protected: Vec<ProtectedPath>,
}

/// The answer to `Layout::script`.
#[derive(Default)]
pub struct Seen {
    cwd: PathBuf,
    home: PathBuf,
    exists: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    writable: BTreeSet<PathBuf>,
    /// Whether each mount is read-only.
    mounts: BTreeMap<PathBuf, bool>,
}

impl Layout {
    pub fn of(tenant: &Tenant, protected: &ProtectedPaths) -> Self {
        Self {
            workspace: PathBuf::from(&tenant.workspace),
            home: PathBuf::from(&tenant.home),
            protected: protected.locate(tenant),
        }
    }

    /// It needs only a POSIX shell and `cat`, and writes nothing.
    pub fn script(&self) -> String {
        let parents = self.protected.iter().flat_map(|each| each.path.ancestors());
        let paths: BTreeSet<_> = self.scratch().chain(parents).chain([TOKEN, CODE_FILE].map(Path::new)).collect();
        let paths: Vec<_> = paths.iter().map(|path| quoted(&path.to_string_lossy())).collect();
        format!(
            r#"printf 'cwd %s\nhome %s\n' "$(pwd -P)" "$HOME"
for path in {}; do
    [ -e "$path" ] && printf 'exists %s\n' "$path"
    [ -f "$path" ] && printf 'file %s\n' "$path"
    [ -w "$path" ] && printf 'writable %s\n' "$path"
done
echo mounts; cat /proc/self/mounts"#,
            paths.join(" ")
        )
    }

    pub fn judge(&self, seen: &Seen, template: &Template, report: &mut DoctorReport) {
        if !self.check_locations(seen, report) {
            return;
        }
        // An empty folder over a part of the image would hide it, so that part is protected with the whole image.
        let locks_root = self.protected.iter().any(|each| self.needs_locked_root(each, seen));
        let mut patch = Patch::of(template);
        if locks_root {
            patch.lock_root();
        }
        let new_volumes = self.check_scratch(seen, locks_root, report);
        new_volumes.iter().for_each(|folder| patch.make_writable(folder));
        for protected in &self.protected {
            self.check_protected(protected, seen, report);
            // Also when it is safe now, since the patch may put a writable volume over it.
            if seen.expects_mount(protected) && !seen.is_file(protected) {
                patch.protect(&protected.path, seen.exposure(&protected.path).is_some() && !locks_root);
            }
        }
        if seen.exists.contains(Path::new(TOKEN)) {
            report.fail("the sandbox holds a ServiceAccount token", PATCH_BELOW);
            patch.drop_token();
        }
        if new_volumes.contains(&Path::new(CODE_FOLDER)) && seen.exists.contains(Path::new(CODE_FILE)) {
            report.fail(format!("there is no patch: a volume at {CODE_FOLDER} would hide the runtime"), CODE_ADVICE);
        } else if let Some(operations) = patch.operations() {
            let caution =
                "This patches the template for new sandboxes. An emptyDir hides what the image has at its path.";
            report.heading(format!("  {caution}\n{}", template.patch_command(&operations)));
        }
    }

    /// Whether the workspace and home are where the tenant's settings say.
    fn check_locations(&self, seen: &Seen, report: &mut DoctorReport) -> bool {
        let mut correct = true;
        for (key, configured, real) in [("workspace", &self.workspace, &seen.cwd), ("home", &self.home, &seen.home)] {
            if configured == real {
                report.pass(format!("{key} is {}", real.display()));
                continue;
            }
            correct = false;
            let mut fix = format!("set `{key}: {}` for this tenant", real.display());
            if real == Path::new(CODE_FOLDER) {
                fix += &format!(", and add `{key}` to the chart's sandbox.copyFromImage to keep the runtime's code");
            }
            let fact =
                format!("{key} is configured as {configured:?} but is {real:?}, so policies judge the wrong paths");
            report.fail(fact, fix);
        }
        correct
    }

    /// Gives the folders that need a new volume to be writable.
    fn check_scratch(&self, seen: &Seen, locks_root: bool, report: &mut DoctorReport) -> Vec<&Path> {
        let mut new_volumes = Vec::new();
        for folder in self.scratch() {
            let writable = seen.writable.contains(folder);
            let commands_need_it = folder == self.workspace || folder == Path::new("/tmp");
            match (writable, commands_need_it) {
                (true, _) => report.pass(format!("{} is writable", folder.display())),
                (false, true) => report.fail(format!("{} is not writable", folder.display()), PATCH_BELOW),
                (false, false) => report.warn(format!("{} is not writable", folder.display()), PATCH_BELOW),
            }
            if !writable || locks_root && seen.is_on_root(folder) {
                new_volumes.push(folder);
            }
        }
        new_volumes
    }

    fn check_protected(&self, protected: &ProtectedPath, seen: &Seen, report: &mut DoctorReport) {
        let shown = protected.path.display();
        let is_patched = !seen.is_file(protected) || self.needs_locked_root(protected, seen);
        let fix = if is_patched { PATCH_BELOW } else { FILE_FIX };
        match seen.exposure(&protected.path) {
            None => report.pass(format!("{shown} is mounted read-only")),
            Some(_) if !seen.expects_mount(protected) => report.note(format!(
                "{shown} has no mount, so a script can still change it; list it under `mounted` to add one"
            )),
            Some(at) if at == protected.path => report.fail(format!("{shown} is not mounted read-only"), fix),
            Some(at) => report.fail(format!("{shown} can be changed through {}", at.display()), fix),
        }
    }

    fn needs_locked_root(&self, protected: &ProtectedPath, seen: &Seen) -> bool {
        let path = &protected.path;
        // A locked root would not help such a file, because its folder would get a writable volume.
        let is_scratch_file = seen.is_file(protected) && self.scratch().any(|folder| path.starts_with(folder));
        seen.expects_mount(protected) && seen.exposure(path).is_some() && seen.rests_on_image(path) && !is_scratch_file
    }

    /// The folders that should be writable.
    fn scratch(&self) -> impl Iterator<Item = &Path> {
        let folders: BTreeSet<_> = [&*self.workspace, &*self.home].into_iter().chain(scratch_folders()).collect();
        folders.into_iter().filter(|folder| !self.protected.iter().any(|each| folder.starts_with(&each.path)))
    }
}

impl Seen {
    pub fn parse(output: &str) -> Self {
        let mut seen = Self::default();
        let (facts, mounts) = output.split_once("\nmounts\n").unwrap_or((output, ""));
        for (key, path) in facts.lines().filter_map(|line| line.split_once(' ')) {
            match key {
                "cwd" => seen.cwd = path.into(),
                "home" => seen.home = path.into(),
                "exists" => drop(seen.exists.insert(path.into())),
                "file" => drop(seen.files.insert(path.into())),
                "writable" => drop(seen.writable.insert(path.into())),
                _ => {}
            }
        }
        for line in mounts.lines() {
            if let [_, point, _, options, ..] = line.split(' ').collect::<Vec<_>>()[..] {
                let point = point.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", r"\");
                seen.mounts.insert(point.into(), options.split(',').any(|option| option == "ro"));
            }
        }
        seen
    }

    /// Whether the path needs a mount, or a volume fills it.
    fn expects_mount(&self, protected: &ProtectedPath) -> bool {
        protected.needs_mount || self.mounts.keys().any(|point| point.starts_with(&protected.path))
    }

    fn is_file(&self, protected: &ProtectedPath) -> bool {
        if self.exists.contains(&protected.path) { self.files.contains(&protected.path) } else { protected.is_file }
    }

    /// Where a script could change `path`: at the path itself, in a mount inside it, or by renaming a parent.
    fn exposure<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        if !path.ancestors().find_map(|outer| self.mounts.get(outer)).is_some_and(|read_only| *read_only) {
            return Some(path);
        }
        let inner = self.mounts.iter().find(|(point, read_only)| point.starts_with(path) && !**read_only);
        inner.map(|(point, _)| &**point).or_else(|| path.ancestors().find(|folder| self.can_be_renamed(folder)))
    }

    fn can_be_renamed(&self, folder: &Path) -> bool {
        !self.mounts.contains_key(folder) && folder.parent().is_some_and(|outer| self.writable.contains(outer))
    }

    /// Whether `path`, or a parent that could be renamed, is a part of the image.
    fn rests_on_image(&self, path: &Path) -> bool {
        let mut parts = path.ancestors().filter(|part| *part == path || self.can_be_renamed(part));
        parts.any(|part| self.exists.contains(part) && self.is_on_root(part))
    }

    fn is_on_root(&self, path: &Path) -> bool {
        !path.ancestors().any(|outer| outer.parent().is_some() && self.mounts.contains_key(outer))
    }
}
