//! What a server of a cluster does as well: it joins the other workers, and takes its turn at the chores.

use std::error::Error;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cellcube_cube::{Cube, Tier};
use cellcube_query::{Engine, Peer, Place, QueryError};
use cellcube_store::{Cluster, Hold, SetStatus};
use serde::Serialize;

use crate::background::Running;
use crate::server::listen;

const ROSTER_INTERVAL: Duration = Duration::from_millis(500);
const REPLAY_INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MOVES_INTERVAL: Duration = Duration::from_secs(1);

pub struct Peering {
    /// By default, any port at the address of HTTP.
    pub listen: Option<SocketAddr>,
    /// Where the others reach it, if that is not where it listens.
    pub address: Option<String>,
    pub tier: Option<Tier>,
}

#[derive(Serialize)]
pub struct ClusterReport {
    pub map_epoch: u64,
    pub shards_to_move: usize,
    pub sets: Vec<SetStatus>,
    /// `None` while home is away.
    pub workers: Option<Vec<WorkerReport>>,
}

#[derive(Serialize)]
pub struct WorkerReport {
    pub name: String,
    pub address: String,
    pub tier: Tier,
    pub alive: bool,
    pub parts: Vec<String>,
}

impl Peering {
    pub(crate) fn join(&self, engine: &Arc<Engine>, http: SocketAddr) -> io::Result<()> {
        let Self { listen: own, address, tier } = self;
        if engine.cube().store().cluster().is_none() {
            let alone = "--peer-listen, --peer-address and --tier are for a cluster; name its file with --store";
            let is_plain = own.is_none() && address.is_none() && tier.is_none();
            return is_plain.then_some(()).ok_or_else(|| io::Error::other(alone));
        }
        let listener = listen(own.unwrap_or(SocketAddr::new(http.ip(), 0)), "--peer-listen")?;
        let bound = listener.local_addr()?;
        if address.is_none() && bound.ip().is_unspecified() {
            return Err(io::Error::other(format!(
                "other workers cannot reach this one at {}; give this host's own address, as in \
                 --peer-listen 10.0.0.5:7071",
                bound.ip()
            )));
        }
        let address = address.clone().unwrap_or(bound.to_string());
        let (host, _) = address.rsplit_once(':').unwrap_or_default();
        let name = format!("{host}:{}", http.port());
        engine.join(listener, name, address, tier.unwrap_or(Tier::Hot)).map_err(io::Error::other)
    }
}

impl ClusterReport {
    pub fn of(cube: &Cube) -> Result<Self, QueryError> {
        let embedded = || {
            QueryError::Unknown(
                "the store is no cluster; name a cluster file with --store".to_owned(),
            )
        };
        let cluster = cube.store().cluster().ok_or_else(embedded)?;
        let status = cluster.status().map_err(cellcube_cube::CubeError::from)?;
        let peers = status.sets[0].position.and_then(|_| Peer::all(cluster).ok());
        let workers = peers.map(|peers| {
            let places = Place::all(&peers);
            let report = |Peer { name, address, tier, is_alive }| {
                let own =
                    places.iter().filter(|place| place.copies.iter().any(|copy| copy.name == name));
                let parts = own.map(|place| place.part.to_string()).collect();
                WorkerReport { name, address, tier, alive: is_alive, parts }
            };
            peers.into_iter().map(report).collect()
        });
        Ok(Self {
            map_epoch: status.map_epoch,
            shards_to_move: status.shards_to_move,
            sets: status.sets,
            workers,
        })
    }
}

pub(crate) fn start(running: &Running, engine: &Arc<Engine>) {
    let (Some(workers), Some(cluster)) =
        (engine.workers().cloned(), engine.cube().store().cluster())
    else {
        return;
    };
    running.repeat(engine.cube(), "watching the workers", move |_| {
        Ok(workers.look().map(|()| ROSTER_INTERVAL)?)
    });

    let (own, mut hold, mut swept) = (cluster.clone(), None, Instant::now());
    running.repeat(engine.cube(), "replaying buffered puts", move |cube| {
        chores(cube, &own, &mut hold, &mut swept).map(|()| REPLAY_INTERVAL)
    });

    let own = cluster.clone();
    running.repeat(engine.cube(), "moving shards", move |_| {
        Ok(own.move_shards(&mut |_| true).map(|()| MOVES_INTERVAL)?)
    });
}

fn chores(
    cube: &Cube,
    cluster: &Arc<Cluster>,
    hold: &mut Option<Hold>,
    swept: &mut Instant,
) -> Result<(), Box<dyn Error>> {
    if !hold.as_ref().is_some_and(|hold| hold.is_held()) {
        *hold = None;
        *hold = cluster.hold_chores()?;
    }
    if hold.is_none() {
        return Ok(());
    }
    if let conflicts @ 1.. = cluster.replay()? {
        let _ = writeln!(
            io::stderr(),
            "warning: the keys of {conflicts} of the buffered puts hold other bodies; see `cellcube cluster conflicts`"
        );
    }
    if swept.elapsed() > SWEEP_INTERVAL {
        *swept = Instant::now();
        cube.store().sweep()?;
        cluster.sweep_leases()?;
    }
    Ok(())
}
