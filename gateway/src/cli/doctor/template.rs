//! A tenant's warm pool and template.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::report::{DoctorReport, quoted};
use crate::{
    cluster::{Cluster, claims::Version, doctor},
    config::Tenant,
};

const POOL_POLL: Duration = Duration::from_millis(500);

pub struct Template {
    pub namespace: String,
    pub name: String,
    pub spec: Value,
}

impl Template {
    /// The command that applies these JSON Patch operations.
    pub fn patch_command(&self, operations: &Value) -> String {
        let (name, operations) = (quoted(&self.name), quoted(&operations.to_string()));
        format!("kubectl -n {} patch sandboxtemplate {name} --type=json -p {operations}", self.namespace)
    }
}

/// Gives the template that the tenant's sandboxes come from, if claims can work.
pub async fn check(
    cluster: &Cluster,
    version: Version,
    tenant: &Tenant,
    report: &mut DoctorReport,
) -> Option<Template> {
    let namespace = tenant.namespace.as_str();
    let read = async |kind: &str, name: &str, fix: &str, report: &mut DoctorReport| {
        match doctor::extension(cluster, version, kind, namespace, name).await {
            Ok(Some(object)) => return Some(object),
            Ok(None) => report.fail(format!("{namespace} has no {kind} {name}"), fix),
            Err(error) => report.fail(format!("cannot read the {kind} {name}: {error}"), "mend the failures above"),
        }
        None
    };

    let mut name = tenant.template.clone();
    if let Some(pool_name) = pool_of(version, tenant) {
        let pool = read("SandboxWarmPool", pool_name, &new_pool(version, tenant, pool_name), report).await?;
        if version == Version::V1beta1 {
            name = pool["spec"]["sandboxTemplateRef"]["name"].as_str().unwrap_or_default().into();
        }
    }
    let fix = "set sandbox.image in the chart to get a hardened one, or name yours as the tenant's `template`";
    let spec = read("SandboxTemplate", &name, fix, report).await?["spec"].take();
    report.pass(format!("the SandboxTemplate {name} exists"));
    let template = Template { namespace: namespace.into(), name, spec };
    if version == Version::V1beta1 && template.spec["service"] != true {
        report.warn(
            "its sandboxes have no Service, so they are routed by pod IP, which stops while the API server is down",
            template.patch_command(&json!([{ "op": "add", "path": "/spec/service", "value": true }])),
        );
    }
    Some(template)
}

/// Whether the tenant's pool has a ready sandbox, or needs none. A new pool gets `readySeconds` to start one.
pub async fn wait_for_pool(cluster: &Cluster, version: Version, tenant: &Tenant, report: &mut DoctorReport) -> bool {
    let Some(name) = pool_of(version, tenant) else { return true };
    let namespace = tenant.namespace.as_str();
    let deadline = Instant::now() + Duration::from_secs(tenant.ready_seconds.into());
    loop {
        // The pool was read a moment ago, so a failed read is tried again.
        if let Ok(Some(pool)) = doctor::extension(cluster, version, "SandboxWarmPool", namespace, name).await {
            let ready = pool["status"]["readyReplicas"].as_u64().unwrap_or(0);
            let wanted = pool["spec"]["replicas"].as_u64().unwrap_or(0);
            if ready > 0 || wanted == 0 {
                report.pass(format!("the SandboxWarmPool {name} has {ready} of {wanted} sandboxes ready"));
                return true;
            }
        }
        if Instant::now() >= deadline {
            report.fail(
                format!("the SandboxWarmPool {name} has no ready sandbox after {} seconds", tenant.ready_seconds),
                format!("kubectl -n {namespace} get pods,events; then read the logs of a pod that is not ready"),
            );
            return false;
        }
        sleep(POOL_POLL).await;
    }
}

fn pool_of(version: Version, tenant: &Tenant) -> Option<&str> {
    let named = tenant.warm_pool.as_deref();
    match version {
        Version::V1beta1 => named.or(Some(&tenant.template)),
        // There these two are keywords.
        Version::V1alpha1 => named.filter(|name| !matches!(*name, "default" | "none")),
    }
}

fn new_pool(version: Version, tenant: &Tenant, name: &str) -> String {
    let pool = json!({
        "apiVersion": format!("extensions.agents.x-k8s.io/{}", version.as_str()),
        "kind": "SandboxWarmPool",
        "metadata": { "name": name },
        "spec": { "replicas": 0, "sandboxTemplateRef": { "name": tenant.template } },
    });
    format!("printf %s {} | kubectl -n {} create -f -", quoted(&pool.to_string()), tenant.namespace)
}
