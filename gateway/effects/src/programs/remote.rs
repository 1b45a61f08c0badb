//! Programs that run a command on another host or in a container.

use super::table::ArgumentRole;
use super::{Host, Invocation};
use crate::error::Done;
use crate::recorder::RemoteHost;
use crate::text::Text;

/// Runs `inner` in the place that the call reaches.
pub fn follow<H: Host>(host: &mut H, call: &Invocation, inner: impl FnOnce(&mut H) -> Done) -> Done {
    let names: Vec<_> = [call.name].into_iter().chain(call.subcommand.iter().map(|word| word.prefix())).collect();
    let mut mounts = Vec::new();
    for (outer, inner) in call.values_of(ArgumentRole::Mount).filter_map(mount) {
        mounts.extend(host.locate(&outer).into_iter().next().map(|place| (inner.to_path("/"), place.path)));
    }
    host.remotely(RemoteHost { command: names.join(" "), mounts }, |host| {
        call.values("--workdir").try_for_each(|directory| host.change_directory(directory))?;
        inner(host)
    })
}

/// The path in the sandbox and the path in the container, from `source:target` or `type=bind,src=…,dst=…`.
pub fn mount(value: &Text) -> Option<(Text, Text)> {
    let field = |names: &[&str]| {
        let mut fields = value.text.split(',').filter_map(|field| field.split_once('='));
        fields.find(|(name, _)| names.contains(name)).map(|(_, path)| path)
    };
    let mut parts = value.text.split(':');
    let by_name = field(&["src", "source"]).map(|source| (source, field(&["dst", "target", "destination"])));
    let (source, target) = by_name.or_else(|| Some((parts.next()?, Some(parts.next()?))))?;
    Some((value.derive(source), value.derive(target.unwrap_or("/run/secrets"))))
}
