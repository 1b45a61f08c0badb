pub fn store(_: std::path::PathBuf) -> std::sync::Arc<dyn super::Store> {
    std::sync::Arc::new(())
}
