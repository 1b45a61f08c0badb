//! Tenants' policies as SandboxPolicy objects.
