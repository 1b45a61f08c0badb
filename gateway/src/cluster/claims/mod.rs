//! Sandboxes as SandboxClaims.
