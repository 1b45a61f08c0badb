//! What the server says about itself and its tools.

use std::sync::{Arc, LazyLock};

use rmcp::model::{DiscoverResult, Implementation, ProtocolVersion, ServerCapabilities, Tool};
use serde_json::{Value, json};

use super::message::VERSIONS;
use crate::config::Tenant;

/// The tools for a client that sends `X-Session-ID`.
static TOOLS: LazyLock<Vec<Tool>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("tools.yaml")).expect("the tools are well-formed"));

static TOOLS_WITH_SESSION: LazyLock<Vec<Tool>> = LazyLock::new(|| TOOLS.iter().cloned().map(with_session).collect());

/// Models in parallel chats tend to make up the same name, so the description has the gateway choose one.
fn with_session(mut tool: Tool) -> Tool {
    let description = "Names your sandbox. If you have not been given a session, pass \"new\" once. The result then \
                       gives the session to pass in all later calls.";
    let schema = Arc::make_mut(&mut tool.input_schema);
    schema["properties"]["session"] = json!({ "type": "string", "description": description });
    schema["required"].as_array_mut().expect("each tool lists what it requires").push("session".into());
    tool
}

pub fn list_tools(has_session_header: bool, is_modern: bool) -> Value {
    let tools: &[Tool] = if has_session_header { &TOOLS } else { &TOOLS_WITH_SESSION };
    if !is_modern {
        return json!({ "tools": tools });
    }
    // The list depends on a header, so it must not be cached for another connection.
    json!({ "resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "private" })
}

pub fn discover(tenant: &Tenant) -> DiscoverResult {
    let mut result = DiscoverResult::new(VERSIONS.to_vec(), capabilities()).with_server_info(server_info());
    result.instructions = Some(instructions(tenant));
    result
}

pub fn initialize(requested: &ProtocolVersion, tenant: &Tenant) -> Value {
    let with_initialize = &VERSIONS[1..];
    json!({
        "protocolVersion": if with_initialize.contains(requested) { requested } else { &with_initialize[0] },
        "capabilities": capabilities(),
        "serverInfo": server_info(),
        "instructions": instructions(tenant),
    })
}

fn capabilities() -> ServerCapabilities {
    ServerCapabilities::builder().enable_tools().build()
}

fn server_info() -> Implementation {
    Implementation::new("sandgate", env!("CARGO_PKG_VERSION"))
}

fn instructions(tenant: &Tenant) -> String {
    format!(
        "These tools work in a remote Linux sandbox whose workspace is {}. Files stay there until the session ends or \
         expires. Policies check every call. If a call is denied, follow the reason and do not try to get around it. \
         If a call is held for approval, tell the user, and repeat exactly the same call once it is approved.",
        tenant.workspace
    )
}
