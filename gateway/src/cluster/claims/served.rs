//! Which versions of agent-sandbox's API the cluster really serves.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::Request;
use sha2::{Digest, Sha256};

use super::calls::ApiCalls;
use crate::{cluster::Cluster, config::Tenant};

pub(super) struct Resource {
    pub group: &'static str,
    pub kind: &'static str,
    plural: &'static str,
}

pub(super) const CLAIMS: Resource =
    Resource { group: "extensions.agents.x-k8s.io", kind: "SandboxClaim", plural: "sandboxclaims" };
pub(super) const SANDBOXES: Resource = Resource { group: "agents.x-k8s.io", kind: "Sandbox", plural: "sandboxes" };

const INSTALL: &str = "\
Install agent-sandbox with its extensions:

  RELEASE=https://github.com/kubernetes-sigs/agent-sandbox/releases/download/v0.5.6
  kubectl apply -f $RELEASE/sandbox.yaml
  kubectl apply -f $RELEASE/extensions.yaml
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1beta1,
    V1alpha1,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1alpha1 => "v1alpha1",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub claims: Version,
    pub sandboxes: Version,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the cluster does not serve the CRD {0} as v1beta1 or v1alpha1. {INSTALL}")]
    MissingCrd(String),
    #[error("cannot ask the cluster which APIs it serves: {0}")]
    Unanswered(String),
}

impl Served {
    pub async fn discover(cluster: &Cluster) -> Result<Self, DiscoveryError> {
        let calls = ApiCalls::new(cluster.client());
        let (claims, sandboxes) = tokio::join!(CLAIMS.version(&calls), SANDBOXES.version(&calls));
        Ok(Self { claims: claims?, sandboxes: sandboxes? })
    }

    pub(super) fn claims_of(&self, tenant: &Tenant) -> Request {
        CLAIMS.of(self.claims, tenant)
    }

    pub(super) fn pods_of(&self, tenant: &Tenant) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/pods", tenant.namespace))
    }

    pub(super) fn sandboxes_of(&self, tenant: &Tenant) -> Request {
        SANDBOXES.of(self.sandboxes, tenant)
    }
}

impl Resource {
    fn of(&self, version: Version, tenant: &Tenant) -> Request {
        let Self { group, plural, .. } = self;
        Request::new(format!("/apis/{group}/{}/namespaces/{}/{plural}", version.as_str(), tenant.namespace))
    }

    /// The version in which objects are stored, since any other works only through a conversion webhook that may
    /// be absent. Discovery gives it away as a hash, and needs no right to read CRDs.
    async fn version(&self, calls: &ApiCalls) -> Result<Version, DiscoveryError> {
        let mut newest = None;
        for version in [Version::V1beta1, Version::V1alpha1] {
            let request = http::Request::get(format!("/apis/{}/{}", self.group, version.as_str())).body(Vec::new());
            let list: APIResourceList =
                match calls.send(request.map_err(kube::core::request::Error::BuildRequest)).await {
                    Ok(list) => list,
                    Err(error) if error.code() == Some(404) => continue,
                    Err(error) => return Err(DiscoveryError::Unanswered(error.detail())),
                };
            let Some(resource) = list.resources.iter().find(|resource| resource.name == self.plural) else { continue };
            if resource.storage_version_hash == Some(self.storage_hash(version)) {
                return Ok(version);
            }
            newest.get_or_insert(version);
        }
        newest.ok_or_else(|| DiscoveryError::MissingCrd(format!("{}.{}", self.plural, self.group)))
    }

    fn storage_hash(&self, version: Version) -> String {
        BASE64_STANDARD.encode(&Sha256::digest(format!("{}/{}/{}", self.group, version.as_str(), self.kind))[..8])
    }
}
