//! What a sandbox's disk must look like, and how a real one compares.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    patch::Patch,
    report::{Report, quoted},
    template::Template,
};
use crate::{config::Tenant, local};

/// deepagents moves long results here. Where it cannot, they land whole in the model's context.
const OFFLOAD: [&str; 2] = ["/large_tool_results", "/conversation_history"];
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const PATCH_BELOW: &str = "the patch below";

pub struct Layout {
    workspace: PathBuf,
    home: PathBuf,
    protected: BTreeSet<PathBuf>,
}

/// The answer to `Layout::script`.
#[derive(Default)]
pub struct Seen {
    cwd: PathBuf,
    home: PathBuf,
    exists: BTreeSet<PathBuf>,
    writable: BTreeSet<PathBuf>,
    /// Whether each mount is read-only.
    mounts: BTreeMap<PathBuf, bool>,
}

impl Layout {
    pub fn of(tenant: &Tenant, read_only: &[String]) -> Self {
        let (workspace, home) = (PathBuf::from(&tenant.workspace), PathBuf::from(&tenant.home));
        let protected = read_only.iter().map(|path| local::mount_point(path, &workspace, &home)).collect();
        Self { workspace, home, protected }
    }

    /// It needs only a POSIX shell and `cat`, and writes nothing.
    pub fn script(&self) -> String {
        let parents = self.protected.iter().flat_map(|path| path.ancestors());
        let paths: BTreeSet<_> = self.scratch().map(|(path, _)| path).chain(parents).chain([TOKEN.as_ref()]).collect();
        let paths: Vec<_> = paths.iter().map(|path| quoted(&path.to_string_lossy())).collect();
        format!(
            r#"printf 'cwd %s\nhome %s\n' "$(pwd -P)" "$HOME"
for path in {}; do
    [ -e "$path" ] && printf 'exists %s\n' "$path"
    [ -w "$path" ] && printf 'writable %s\n' "$path"
done
echo mounts; cat /proc/self/mounts"#,
            paths.join(" ")
        )
    }

    pub fn judge(&self, seen: &Seen, template: &Template, report: &mut Report) {
        let mut placed = true;
        for (key, configured, real) in [("workspace", &self.workspace, &seen.cwd), ("home", &self.home, &seen.home)] {
            if configured == real {
                report.pass(format!("{key} is {}", real.display()));
            } else {
                placed = false;
                report.fail(
                    format!("{key} is configured as {configured:?} but is {real:?}, so policies judge the wrong paths"),
                    format!("set `{key}: {}` for this tenant", real.display()),
                );
            }
        }
        if !placed {
            return;
        }

        let mut patch = Patch::of(template);
        let exposed: Vec<_> = self.protected.iter().map(|path| (path, seen.exposure(path))).collect();
        // An empty folder over a part of the image would hide it, so that part is protected with the whole image.
        let locks_root = exposed.iter().any(|(path, exposure)| exposure.is_some() && seen.rests_on_image(path));
        if locks_root {
            patch.lock_root();
        }
        for (folder, required) in self.scratch() {
            let writable = seen.writable.contains(folder);
            match (writable, required) {
                (true, _) => report.pass(format!("{} is writable", folder.display())),
                (false, true) => report.fail(format!("{} is not writable", folder.display()), PATCH_BELOW),
                (false, false) => report.warn(format!("{} is not writable", folder.display()), PATCH_BELOW),
            }
            if !writable || locks_root && seen.is_on_root(folder) {
                patch.make_writable(folder);
            }
        }
        for (path, exposure) in exposed {
            let shown = path.display();
            match exposure {
                None => report.pass(format!("{shown} is mounted read-only")),
                Some(at) if at == path => report.fail(format!("{shown} is not mounted read-only"), PATCH_BELOW),
                Some(at) => report.fail(format!("{shown} can be changed through {}", at.display()), PATCH_BELOW),
            }
            // Also when it is safe now, since the patch may put a writable volume over it.
            patch.protect(path, exposure.is_some() && !locks_root);
        }
        if seen.exists.contains(Path::new(TOKEN)) {
            report.fail("the sandbox holds a ServiceAccount token", PATCH_BELOW);
            patch.drop_token();
        }
        if let Some(operations) = patch.operations() {
            let caution =
                "This patches the template for new sandboxes. An emptyDir hides what the image has at its path.";
            report.heading(format!("  {caution}\n{}", template.patch_command(&operations)));
        }
    }

    /// The folders that should be writable, and whether commands fail without each.
    fn scratch(&self) -> impl Iterator<Item = (&Path, bool)> {
        let required = [&*self.workspace, Path::new("/tmp")].map(|folder| (folder, true));
        let useful = std::iter::once(&*self.home).chain(OFFLOAD.map(Path::new)).map(|folder| (folder, false));
        let mut listed = BTreeSet::new();
        let is_protected = |folder: &Path| self.protected.iter().any(|path| folder.starts_with(path));
        required.into_iter().chain(useful).filter(move |(folder, _)| !is_protected(folder) && listed.insert(*folder))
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
