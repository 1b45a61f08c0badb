pub trait Store: Send + Sync {}
impl Store for () {}
