//! A module with its settings.

use std::sync::Arc;

use sandgate_model::{Layer, PolicyId, PolicyName};

use crate::{
    ModuleSource,
    adapter::InterfaceVersion,
    interests::Interests,
    pool::{InstanceFactory, InstancePool},
};

/// A policy that has loaded. Its clones share their instances.
#[derive(Clone)]
pub struct Policy {
    pub(crate) id: PolicyId,
    pub(crate) module_name: Arc<str>,
    pub(crate) interests: Arc<Interests>,
    pub(crate) pool: Arc<InstancePool>,
}

impl Policy {
    pub fn id(&self) -> &PolicyId {
        &self.id
    }

    /// The name that the module gives itself.
    pub fn module_name(&self) -> &str {
        &self.module_name
    }

    /// The module's machine code, which stays in memory while the result lives.
    pub fn compiled_module(&self) -> ModuleSource {
        ModuleSource::compiled(self.pool.factory.module.clone())
    }

    pub(crate) fn is_v0_1(&self) -> bool {
        self.pool.factory.module.version() == InterfaceVersion::V0_1
    }

    /// The same policy, with none of the instances that earlier calls have used.
    pub fn with_new_instances(&self) -> Self {
        Self { pool: InstancePool::new(InstanceFactory::clone(&self.pool.factory), None), ..self.clone() }
    }

    /// The same policy, called for every request.
    pub fn ignoring_interests(&self) -> Self {
        Self { interests: Arc::new(self.interests.widened()), ..self.clone() }
    }

    pub fn renamed(&self, name: PolicyName) -> Self {
        Self { id: PolicyId { name, ..self.id.clone() }, ..self.clone() }
    }

    /// The same policy with the rights of another layer, and with the limits that it was loaded with.
    pub fn in_layer(&self, layer: Layer) -> Self {
        Self { id: PolicyId { layer, ..self.id.clone() }, ..self.clone() }
    }
}
