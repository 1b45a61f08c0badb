//! `rig drive` is the stub router, and runs one load job for each line on its standard input.
//! `rig forward LISTEN STUB` is the plainest proxy that hyper allows.

mod forward;
mod load;
mod stub;
mod wire;

use std::io;

use tokio::{net::TcpListener, runtime::Builder};

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["drive"] => runtime.block_on(drive()),
        ["forward", listen, stub] => runtime.block_on(forward::serve(listen, stub)),
        _ => Err(io::Error::other("usage: rig drive | rig forward LISTEN STUB")),
    }
}

/// One thread runs both the load and the stub, so that neither waits for the other's time slice.
async fn drive() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    tokio::spawn(stub::serve(listener));
    while let Some(line) = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await? {
        let result = load::run(serde_json::from_str(&line?)?).await?;
        println!("{}", serde_json::to_string(&result)?);
    }
    Ok(())
}
