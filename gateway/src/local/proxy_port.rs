//! A sandbox's way to the egress proxy.
//!
//! The sandbox's first process listens on its private loopback and hands the socket to the gateway. The gateway then
//! accepts the sandbox's connections itself, so it knows whose they are, and the sandbox gains no other network.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::Arc,
};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Deserialize, Serialize};
use tokio::{io::Interest, sync::mpsc::UnboundedSender};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::egress::{Origin, SandboxPort};

/// The proxy's address in each sandbox that has a network of its own.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128);

/// What sandboxes need for egress.
#[derive(Clone)]
pub struct LocalEgress {
    pub bundle: TrustBundle,
    pub ports: UnboundedSender<SandboxPort>,
}

/// The authorities that a sandbox trusts, and where it finds them.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrustBundle {
    pub path: PathBuf,
    pub pem: String,
}

impl LocalEgress {
    /// Has the proxy serve a sandbox's port until the result is dropped.
    pub(super) fn serve(&self, listener: TcpListener, claim_uid: Arc<str>) -> DropGuard {
        let closed = CancellationToken::new();
        // This fails only when the gateway is stopping.
        self.ports.send(SandboxPort { listener, origin: Origin::LocalSandbox(claim_uid), closed: closed.clone() }).ok();
        closed.drop_guard()
    }
}

/// Runs in the sandbox, before any command could take the port.
pub(super) fn send(gateway: &UnixStream) -> io::Result<()> {
    let listener = TcpListener::bind(PROXY_ADDRESS)?;
    let rights = [listener.as_raw_fd()];
    let control = [ControlMessage::ScmRights(&rights)];
    sendmsg::<()>(gateway.as_raw_fd(), &[IoSlice::new(&[0])], &control, MsgFlags::empty(), None)?;
    Ok(())
}

pub(super) async fn receive(sandbox: &tokio::net::UnixStream) -> io::Result<TcpListener> {
    // No other child of the gateway may inherit the socket.
    #[cfg(target_os = "linux")]
    const FLAGS: MsgFlags = MsgFlags::MSG_CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    const FLAGS: MsgFlags = MsgFlags::empty();
    let try_receive = || {
        let mut byte = [0];
        let mut data = [IoSliceMut::new(&mut byte)];
        let mut control = nix::cmsg_space!(RawFd);
        let message = recvmsg::<()>(sandbox.as_raw_fd(), &mut data, Some(&mut control), FLAGS)?;
        match message.cmsgs()?.next() {
            // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
            Some(ControlMessageOwned::ScmRights(rights)) => Ok(unsafe { TcpListener::from_raw_fd(rights[0]) }),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    };
    sandbox.async_io(Interest::READABLE, try_receive).await
}
