//! Changes to a template's pod, gathered into one JSON Patch.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::template::Template;

const POD: &str = "/spec/podTemplate/spec";
const FIELDS: [&str; 4] =
    ["/automountServiceAccountToken", "/containers/0/securityContext", "/containers/0/volumeMounts", "/volumes"];

pub struct Patch<'a> {
    before: &'a Value,
    pod: Value,
}

impl<'a> Patch<'a> {
    /// The runtime is taken to be the first container.
    pub fn of(template: &'a Template) -> Self {
        let before = &template.spec["podTemplate"]["spec"];
        Self { before, pod: before.clone() }
    }

    pub fn lock_root(&mut self) {
        self.pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"] = true.into();
    }

    pub fn drop_token(&mut self) {
        self.pod["automountServiceAccountToken"] = false.into();
    }

    pub fn make_writable(&mut self, folder: &Path) {
        let name = self.new_volume();
        self.set_mount(folder, json!({ "name": name }));
    }

    /// Mounts `path` again from the volume that it is on, which keeps its contents, and each parent on that volume
    /// too, since a mount point cannot be renamed. On no volume it gets an empty one, if `or_cover` says so.
    pub fn protect(&mut self, path: &Path, or_cover: bool) {
        if or_cover && !self.mounts().keys().any(|point| path.starts_with(point)) {
            self.make_writable(path);
        }
        let mut outer = Value::Null;
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            if let Some(mount) = self.mounts().remove(folder) {
                outer = mount;
            } else if outer.is_object() && outer["readOnly"] != true {
                let inside = Path::new(outer["subPath"].as_str().unwrap_or_default());
                outer =
                    json!({ "name": outer["name"], "subPath": inside.join(folder.file_name().unwrap_or_default()) });
                self.set_mount(folder, outer.clone());
            }
        }
        for (point, mut mount) in self.mounts().into_iter().filter(|(point, _)| point.starts_with(path)) {
            mount["readOnly"] = true.into();
            self.set_mount(&point, mount);
        }
    }

    /// None if nothing has changed.
    pub fn operations(&self) -> Option<Value> {
        let changed = FIELDS.iter().filter(|field| self.pod.pointer(field) != self.before.pointer(field));
        let add =
            |field: &&str| json!({ "op": "add", "path": format!("{POD}{field}"), "value": self.pod.pointer(field) });
        Some(changed.map(add).collect::<Vec<_>>()).filter(|operations| !operations.is_empty()).map(Value::Array)
    }

    fn mounts(&self) -> BTreeMap<PathBuf, Value> {
        let mounts = self.pod["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
        mounts.filter_map(|mount| Some((mount["mountPath"].as_str()?.into(), mount.clone()))).collect()
    }

    fn set_mount(&mut self, point: &Path, mut mount: Value) {
        let mut mounts = self.mounts();
        if mounts.get(point) != Some(&mount) {
            mount["mountPath"] = json!(point);
            mounts.insert(point.into(), mount);
            self.pod["containers"][0]["volumeMounts"] = mounts.into_values().collect();
        }
    }

    fn new_volume(&mut self) -> String {
        let mut volumes = self.pod["volumes"].as_array().cloned().unwrap_or_default();
        let name = format!("sandgate-{}", volumes.len());
        volumes.push(json!({ "name": name, "emptyDir": {} }));
        self.pod["volumes"] = volumes.into();
        name
    }
}
