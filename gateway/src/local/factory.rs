//! Plans each sandbox from the options of `dev` and its tenant.

use std::{
    collections::BTreeMap,
    fs::{
        File, {self},
    },
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;

use super::{
    Context, Options,
    init::{Isolation, Spec},
    isolate::{FALLBACK_BIN, User},
    layout,
    sandbox::remove,
};
use crate::{
    config::Tenant,
    mounts::{ProtectedPaths, log_unmounted},
};

/// What all sandboxes have in common.
pub struct Factory {
    folder: PathBuf,
    env: BTreeMap<String, String>,
    isolation: Option<Isolation>,
    protected: ProtectedPaths,
    _lock: File,
}

impl Factory {
    /// Takes over the state's `sandboxes` folder, and clears what a killed gateway left in it.
    pub fn new(options: &Options) -> io::Result<Self> {
        let folder = options.state.join("sandboxes");
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let folder =
            made.and_then(|()| folder.canonicalize()).context(|| format!("cannot make {}", folder.display()))?;
        let lock = File::open(&folder)?;
        lock.try_lock()
            .context(|| format!("another gateway uses {}; choose another --state", options.state.display()))?;
        // The user may have had a folder of this name, so only what is named like a sandbox goes.
        let entries = fs::read_dir(&folder)?.flatten();
        entries
            .filter(|entry| entry.path().extension() == Some("sandbox".as_ref()))
            .for_each(|old| remove(&old.path()));

        let path = match std::env::var("PATH") {
            Ok(own) if !options.isolation => own,
            _ => format!("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{FALLBACK_BIN}"),
        };
        let mut env = BTreeMap::from([("PATH".into(), path), ("LANG".into(), "C.UTF-8".into())]);
        env.extend(options.config.dev.env.clone());
        if let Some((name, _)) = env.iter().find(|(name, value)| name.contains(['=', '\0']) || value.contains('\0')) {
            return Err(io::Error::other(format!("dev.env: {name:?} cannot be set; it holds `=` or a NUL")));
        }
        let isolation = options.isolation.then(|| isolation(options, &folder)).transpose()?;
        Ok(Self { folder, env, isolation, protected: ProtectedPaths::of(options.config), _lock: lock })
    }

    pub fn plan(&self, tenant: &Tenant, name: &str) -> io::Result<Spec> {
        let (workspace, home) = (PathBuf::from(&tenant.workspace), PathBuf::from(&tenant.home));
        let mut isolation = self.isolation.clone();
        if let Some(Isolation { mounts, .. }) = &mut isolation {
            layout::add_own(mounts, &workspace, &home, &self.protected.locate(tenant))?;
        }
        Ok(Spec {
            folder: self.folder.join(format!("{name}.sandbox")),
            workspace,
            home,
            env: self.env.clone(),
            isolation,
        })
    }
}

fn isolation(options: &Options, folder: &Path) -> io::Result<Isolation> {
    let config = options.config;
    log_unmounted(config);
    let account = nix::unistd::User::from_uid(geteuid()).ok().flatten().map(|user| user.dir);
    let cache = config.cache_dir.as_deref().map(Path::to_owned);
    let private: Vec<_> =
        [Some(options.state.into()), std::env::home_dir(), account, cache].into_iter().flatten().collect();
    let shown: Vec<&Path> = config.dev.folders.iter().map(|folder| &**folder).collect();
    Ok(Isolation {
        mounts: layout::of_host(&shown, &private)?,
        network: options.network,
        user: User::for_files_in(folder)?,
    })
}
