//! Puts a sandbox's first process in namespaces of its own.

#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod user;

#[cfg(target_os = "linux")]
pub(super) use namespaces::enter;
pub use user::User;

/// Last on a sandbox's `PATH`: holds `python` for machines that have only `python3`.
pub(super) const FALLBACK_BIN: &str = "/run/sandgate/bin";

#[cfg(not(target_os = "linux"))]
pub(super) fn enter(
    _: &super::init::Spec,
    _: &super::init::Isolation,
    _: &std::os::unix::net::UnixStream,
) -> std::io::Result<()> {
    Err(std::io::Error::other("this system has no Linux namespaces"))
}
