use crate::{
    answer::{Request, Response},
    auth::Caller,
    refusal::Refusal,
};

pub async fn handle(_: &super::Policies, _: &Caller, _: Request) -> Result<Response, Refusal> {
    Err(Refusal::Unavailable("not built yet".into()))
}
