//! Whether the policies' answers add up to a permission for an egress request.

use sandgate_model::{Denial, EgressRequest, Layer, Mode, OperationKind};

use crate::{Policy, adapter::Answer};

/// The rule of the gateway's denial of an egress request that no policy grants.
pub const UNLISTED_HOST_RULE: &str = "unlisted-host";

/// Collects the answers to one egress request. An enforced denial ends the chain before this is consulted.
#[derive(Default)]
pub struct EgressGrants {
    platform_governs_egress: bool,
    platform_grants: bool,
    tenant_grants: bool,
    pub inspect: bool,
}

impl EgressGrants {
    /// Notes that a policy was asked. There is no answer if its call failed.
    pub fn add(&mut self, policy: &Policy, answer: Option<&Answer>) {
        let grants = answer.is_some_and(|answer| answer.grants_egress);
        match (policy.id.layer, policy.id.mode) {
            (Layer::Platform, mode) => {
                // A policy that was called only for a credential in the path says nothing about hosts. If it counted,
                // a sandbox could open egress by putting such text in a URL.
                let governs_egress = policy.interests.kinds.contains(&OperationKind::Egress) && !policy.is_v0_1();
                self.platform_governs_egress |= governs_egress;
                // Monitor mode lets everything out, so that a team can learn its list of hosts from the log.
                self.platform_grants |= if mode == Mode::Enforce { grants } else { governs_egress };
            }
            (Layer::Tenant, Mode::Enforce) => self.tenant_grants |= grants,
            (Layer::Tenant, _) => return,
        }
        self.inspect |= answer.is_some_and(|answer| answer.inspects_egress);
    }

    pub fn denial(&self, request: &EgressRequest) -> Option<Denial> {
        if self.platform_grants || (self.tenant_grants && self.platform_governs_egress) {
            return None;
        }
        let EgressRequest { host, port, .. } = request;
        let message = if self.tenant_grants {
            format!("The tenant allows connections to {host}, port {port}, but the platform has no egress policy.")
        } else {
            format!("No policy allows connections to {host}, port {port}.")
        };
        Some(Denial::by_gateway(UNLISTED_HOST_RULE, message))
    }
}
