pub fn store(_: &super::Cluster, _: &crate::config::Config) -> std::sync::Arc<dyn crate::policy::Store> {
    std::sync::Arc::new(())
}
