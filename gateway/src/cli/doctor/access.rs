//! The CRDs, and the rights of the credentials in use.

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::report::DoctorReport;
use crate::cluster::{
    Cluster,
    doctor::{
        Rights, {self},
    },
};

pub async fn check_crds(cluster: &Cluster, rights: &Rights, report: &mut DoctorReport) {
    for name in rights.crd_names() {
        let missing = format!("the CRD {name} is missing");
        match doctor::has_crd(cluster, name).await {
            Ok(true) => report.pass(format!("the CRD {name} is installed")),
            Ok(false) if name.ends_with(".sandgate.dev") => report.warn(
                format!("{missing}, so tenants can have no policies of their own"),
                "kubectl apply -f charts/sandgate/crds",
            ),
            Ok(false) => report.fail(missing, "apply extensions.yaml from your release of agent-sandbox"),
            Err(error) => report.fail(
                format!("cannot read the CRD {name}: {error}"),
                "upgrade the chart, whose ClusterRole allows that",
            ),
        }
    }
}

pub async fn check_rights(cluster: &Cluster, namespace: &str, rules: &[PolicyRule], report: &mut DoctorReport) {
    let refused = match doctor::refused(cluster, namespace, rules).await {
        Ok(refused) => refused,
        Err(error) => return report.fail(format!("cannot ask for rights: {error}"), "check the credentials in use"),
    };
    if refused.is_empty() {
        report.pass(format!("these credentials have every right needed in {namespace}"));
    }
    for doctor::Refused { resource, verbs } in refused {
        let verbs = verbs.join(",");
        report.fail(
            format!("these credentials may not {verbs} {resource} in {namespace}"),
            format!(
                "upgrade the chart with this tenant listed, or bind this Role to the gateway's account:\n\
                 kubectl -n {namespace} create role sandgate-{} --verb={verbs} --resource={resource}",
                resource.replace('/', "-"),
            ),
        );
    }
}
