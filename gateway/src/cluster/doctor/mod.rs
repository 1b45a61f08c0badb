//! What `sandgate doctor` asks the API server.

use futures_util::future::try_join_all;
use k8s_openapi::{
    api::{
        authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Cluster, claims::Version};

pub type Error = Box<kube::Error>;

/// The rules that the chart grants.
#[derive(Deserialize)]
pub struct Rights {
    pub cluster: Vec<PolicyRule>,
    pub gateway: Vec<PolicyRule>,
    pub tenant: Vec<PolicyRule>,
}

impl Rights {
    pub fn needed() -> Self {
        serde_saphyr::from_str(include_str!("rbac.yaml")).expect("the chart's rules parse")
    }

    pub fn crd_names(&self) -> impl Iterator<Item = &String> {
        self.cluster.iter().flat_map(|rule| rule.resource_names.iter().flatten())
    }
}

/// A resource, written as `kubectl` takes it, and the verbs that these credentials lack on it.
pub struct Refused {
    pub resource: String,
    pub verbs: Vec<String>,
}

pub async fn refused(cluster: &Cluster, namespace: &str, rules: &[PolicyRule]) -> Result<Vec<Refused>, Error> {
    let mut refused = Vec::new();
    for rule in rules {
        let group = rule.api_groups.iter().flatten().next().map_or("", String::as_str);
        for resource in rule.resources.iter().flatten() {
            let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
            let asked = rule.verbs.iter().map(|verb| {
                let attributes = ResourceAttributes {
                    namespace: Some(namespace.into()),
                    group: Some(group.into()),
                    resource: Some(plural.into()),
                    subresource: subresource.strip_prefix('/').map(Into::into),
                    verb: Some(verb.clone()),
                    ..Default::default()
                };
                async move { Ok::<_, Error>((!is_allowed(cluster, attributes).await?).then(|| verb.clone())) }
            });
            let verbs: Vec<_> = try_join_all(asked).await?.into_iter().flatten().collect();
            if !verbs.is_empty() {
                let resource = format!("{}{subresource}", format!("{plural}.{group}").trim_end_matches('.'));
                refused.push(Refused { resource, verbs });
            }
        }
    }
    Ok(refused)
}

async fn is_allowed(cluster: &Cluster, attributes: ResourceAttributes) -> Result<bool, Error> {
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = Api::all(cluster.client()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

pub async fn has_crd(cluster: &Cluster, name: &str) -> Result<bool, Error> {
    Ok(Api::<CustomResourceDefinition>::all(cluster.client()).get_metadata_opt(name).await?.is_some())
}

/// The `spec` and `status` of a SandboxTemplate or a SandboxWarmPool.
pub async fn extension(
    cluster: &Cluster,
    version: Version,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Option<Value>, Error> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("extensions.agents.x-k8s.io", version.as_str(), kind));
    let object = Api::<DynamicObject>::namespaced_with(cluster.client(), namespace, &kind).get_opt(name).await?;
    Ok(object.map(|object| object.data))
}
