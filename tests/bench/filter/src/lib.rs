//! Searches the command in a JSON body for five substrings.

use std::borrow::Cow;

use proxy_wasm::{
    traits::{Context, HttpContext},
    types::Action,
};

const FORBIDDEN: [&str; 5] = ["sudo ", "push --force", "kubectl delete", "rm -rf /;", "> .cognition/"];

proxy_wasm::main! {{
    proxy_wasm::set_http_context(|_, _| Box::new(Filter));
}}

struct Filter;

#[derive(serde::Deserialize)]
struct Execute<'a> {
    #[serde(borrow)]
    command: Cow<'a, str>,
}

impl Context for Filter {}

impl HttpContext for Filter {
    fn on_http_request_body(&mut self, size: usize, is_whole: bool) -> Action {
        if !is_whole {
            return Action::Pause;
        }
        let body = self.get_http_request_body(0, size).unwrap_or_default();
        let execute = serde_json::from_slice::<Execute>(&body);
        if execute.is_ok_and(|execute| !FORBIDDEN.iter().any(|text| execute.command.contains(text))) {
            return Action::Continue;
        }
        self.send_http_response(403, Vec::new(), Some(b"denied"));
        Action::Pause
    }
}
