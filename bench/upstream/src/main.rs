//! Runs upstream's row map on request, so that the Go benchmarks can take turns with it.
//!
//! The one argument is a folder. Each line of input is a command, and is answered by
//! the nanoseconds that it took. `digest` is answered by a hash of the last result.

mod peer;

use std::io::{BufRead, stdin};
use std::time::Instant;

use peer::{Peer, Result};

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).ok_or("expected a folder")?;
    let cores = std::thread::available_parallelism()?.get();
    // On one core, handing work to another thread would only cost upstream time.
    let mut builder = match cores {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let mut peer = runtime.block_on(Peer::new(folder.into(), cores))?;
    for line in stdin().lock().lines() {
        let line = line?;
        let words: Vec<&str> = line.split(' ').collect();
        println!("{}", runtime.block_on(answer(&mut peer, &words))?);
    }
    Ok(())
}

async fn answer(peer: &mut Peer, words: &[&str]) -> Result<u64> {
    let start = Instant::now();
    match *words {
        ["labels", source_rows, destinations, first_id] => {
            peer.load_labels(source_rows.parse()?, destinations.parse()?, first_id.parse()?)?
        }
        ["addresses"] => peer.load_addresses()?,
        ["cache", map] => peer.open_cached(map).await?,
        ["write", map] => peer.write(map).await?,
        ["sweep", map] => peer.sweep(map).await?,
        ["fresh", map] => peer.look_up_fresh(map).await?,
        ["cached"] => peer.look_up_cached().await?,
        ["rank"] => peer.rank().await?,
        ["translate_many", map] => peer.translate_many(map).await?,
        ["remap_row_ids", map] => peer.remap_row_ids(map).await?,
        ["sort_and_sweep", map] => peer.sort_and_sweep(map).await?,
        ["digest"] => return Ok(peer.digest()),
        _ => return Err(format!("unknown command {words:?}").into()),
    }
    Ok(start.elapsed().as_nanos() as u64)
}
