//! `sandgate dev`

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};

use crate::{
    audit,
    auth::key,
    config::{Config, FilePath, Member, Role, Router, Tenant},
    gateway::Gateway,
    local,
    policy::{self, Policies},
    server::{Server, Source},
    telemetry::diagnostics,
};

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address [default: the configuration's, or 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the tokens, the audit log, uploaded policies and sandboxes are kept
    #[arg(long, value_name = "DIR", default_value = ".sandgate")]
    state: PathBuf,
    /// A configuration, for policies, tenants and limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Let sandboxes use this machine's network
    #[arg(long)]
    network: bool,
    /// Run commands as you, with your files and network in reach
    #[arg(long)]
    no_isolation: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _diagnostics = diagnostics::init();
    let mut source = Source::new(args.config);
    let mut config = source.load()?;
    let listen = args.listen.unwrap_or(config.listen);
    ensure!(
        listen.ip().is_loopback(),
        "dev runs commands on this machine, so it listens on loopback only, not on {listen}"
    );
    let state = State::open(&args.state).with_context(|| format!("cannot keep state in {}", args.state.display()))?;
    state.complete(&mut config, listen);

    super::block_on(async {
        let server = Server::bind(&config, config.admin.listen)?;
        let log = audit::Log::open(&config.audit)?;
        let policies =
            Policies::start(&config, Some(policy::folder::store(state.folder.join("policies"))), Some(log.clone()))
                .await?;
        let local = local::start(local::Options {
            state: &state.folder,
            isolation: !args.no_isolation,
            network: args.network,
            read_only: policies.read_only_paths(),
            config: &config,
        })
        .await?;
        let token_file = state.folder.join("router-token");
        write_secret(&token_file, &local.router_token)?;
        let router =
            Router { url: local.router_url.clone(), token_file: Some(FilePath(token_file)), ..Router::default() };
        config.router = router.clone();

        let url = server.url(&config);
        let search = audit::api::Search::new(log.clone(), None);
        let gateway = Gateway::start(Arc::new(config), policies, local.backend.clone(), log, search).await?;
        greet(&url, &state.folder)?;
        source.complete = Box::new(move |config: &mut Config| {
            state.complete(config, listen);
            config.router = router.clone();
        });
        let served = server.run(gateway, source).await;
        local.stop().await;
        served?;
        Ok(ExitCode::SUCCESS)
    })
}

/// The state folder, and the members that its tokens stand for.
struct State {
    folder: PathBuf,
    members: [Member; 2],
}

impl State {
    fn open(folder: &Path) -> io::Result<Self> {
        if !folder.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            fs::write(folder.join(".gitignore"), "*\n")?;
        }
        let folder = folder.canonicalize()?;
        let member = |file: &str, subject: &str, role| {
            let file = folder.join(file);
            if fs::read(&file).unwrap_or_default().trim_ascii().is_empty() {
                write_secret(&file, &key::generate())?;
            }
            let token = fs::read_to_string(&file)?;
            io::Result::Ok(Member {
                subject: Some(subject.into()),
                keys: vec![key::hash(token.trim())],
                role,
                ..Member::default()
            })
        };
        let members = [member("token", "agent", Role::Agent)?, member("admin-token", "admin", Role::Admin)?];
        Ok(Self { folder, members })
    }

    /// The tokens belong to the first tenant.
    fn complete(&self, config: &mut Config, listen: SocketAddr) {
        if config.tenants.is_empty() {
            let mut tenant = Tenant::named(&"dev".parse().expect("a valid name"));
            tenant.scope.headers = tenant.scope.claims.keys().cloned().collect();
            config.tenants.push(Arc::new(tenant));
        }
        Arc::make_mut(&mut config.tenants[0]).members.extend(self.members.clone());
        config.audit.file.get_or_insert_with(|| FilePath(self.folder.join("audit.jsonl")));
        config.listen = listen;
    }
}

fn write_secret(file: &Path, secret: &str) -> io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(file)?.write_all(secret.as_bytes())
}

fn greet(url: &str, state: &Path) -> anyhow::Result<()> {
    let token = state.join("token");
    let token = token.to_string_lossy();
    writeln!(
        io::stdout(),
        "Sandgate is running. Try it:\n\n  \
         curl {url}/execute -H \"Authorization: Bearer $(cat {})\" -H 'X-Session-ID: first' -d '{{\"command\": \"echo hello from $PWD\"}}'\n\n\
         Its state, with the audit log and the admin's token, is in {}",
        shlex::try_quote(&token)?,
        state.display(),
    )?;
    Ok(())
}
