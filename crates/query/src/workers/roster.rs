//! Which workers hold which parts.
//!
//! Those of a tier form a ring, in the order of their names. With N of them the shards are cut into N
//! ranges, each held by one worker and the next. A lost worker keeps its place while every part has a
//! copy left, so that a restart makes no other read the log again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cellcube_cube::{CubeError, Part, Tier};
use cellcube_store::{Cluster, SHARDS};
use serde::{Deserialize, Serialize};

use super::Result;

/// A worker that has failed is asked last for this long.
const DISTRUST: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    /// Where it serves HTTP, which stays the same when it is restarted.
    pub name: String,
    pub address: String,
    pub tier: Tier,
    #[serde(skip)]
    pub is_alive: bool,
}

/// A part, and its copies. The first is the one that is asked.
#[derive(Clone, Debug)]
pub struct Place {
    pub part: Part,
    pub copies: Vec<Peer>,
}

#[derive(Default)]
pub(super) struct Roster {
    pub places: Vec<Place>,
    /// By name, since when a worker's lease has been seen to have run out.
    silent: HashMap<String, Instant>,
    failed: HashMap<String, Instant>,
}

impl Peer {
    pub fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let read = |own: cellcube_store::Registered| {
            Some(Self { is_alive: own.is_alive, ..serde_json::from_str(&own.note).ok()? })
        };
        let mut all = Vec::from_iter(
            cluster.workers().map_err(CubeError::from)?.into_iter().filter_map(read),
        );
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }
}

impl Place {
    pub fn all(peers: &[Peer]) -> Vec<Self> {
        let of = |tier| ring(peers.iter().filter(|peer| peer.tier == tier).cloned().collect());
        let rings = [Tier::Hot, Tier::Cold].map(|tier| (tier, of(tier)));
        let has_both = rings.iter().all(|(_, ring)| !ring.is_empty());
        let mut places = Vec::new();
        for (tier, ring) in rings {
            let edge = |place: usize| (place * SHARDS as usize / ring.len()) as u16;
            places.extend((0..ring.len()).map(|place| Self {
                part: Part { shards: edge(place)..edge(place + 1), tier: has_both.then_some(tier) },
                copies: ring.iter().cycle().skip(place).take(ring.len().min(2)).cloned().collect(),
            }));
        }
        places
    }
}

fn ring(mut peers: Vec<Peer>) -> Vec<Peer> {
    let mut pairs = peers.iter().zip(peers.iter().cycle().skip(1));
    if pairs.any(|(one, next)| !one.is_alive && !next.is_alive) {
        peers.retain(|peer| peer.is_alive);
    }
    peers
}

impl Roster {
    /// When home fails over, every lease runs out for a moment. So a worker has `patience` to renew
    /// its own before the ring closes without it.
    pub fn take(&mut self, mut peers: Vec<Peer>, patience: Duration) {
        self.silent.retain(|name, _| peers.iter().any(|peer| peer.name == *name && !peer.is_alive));
        self.failed.retain(|_, since| since.elapsed() < DISTRUST);
        let known = Vec::from_iter(self.places.iter().flat_map(|place| &place.copies));
        for peer in peers.iter_mut().filter(|peer| !peer.is_alive) {
            let since = self.silent.entry(peer.name.clone()).or_insert_with(Instant::now);
            let was_alive = known.iter().any(|own| own.name == peer.name && own.is_alive);
            peer.is_alive = was_alive && since.elapsed() < patience;
        }
        let places = Place::all(&peers);
        if !places.is_empty() {
            self.places = places;
        }
    }

    pub fn note_failure(&mut self, peer: &Peer) {
        self.failed.insert(peer.address.clone(), Instant::now());
    }

    /// With each part's copies in the order in which to try them.
    pub fn to_ask(&self) -> Vec<Place> {
        let is_doubted = |peer: &Peer| {
            let has_failed =
                self.failed.get(&peer.address).is_some_and(|since| since.elapsed() < DISTRUST);
            has_failed || self.silent.contains_key(&peer.name)
        };
        let mut places = self.places.clone();
        places.iter_mut().for_each(|place| place.copies.sort_by_key(is_doubted));
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holders(alive: &str) -> Vec<String> {
        let peer = |name: char| {
            let (is_alive, name) = (name.is_lowercase(), name.to_lowercase().to_string());
            Peer { address: name.clone(), name, tier: Tier::Hot, is_alive }
        };
        let places = Place::all(&Vec::from_iter(alive.chars().map(peer)));
        let edges = Vec::from_iter(places.iter().map(|place| place.part.shards.clone()));
        assert!(edges.into_iter().flatten().eq(0..SHARDS as u16), "each shard is in one part");
        places.iter().map(|place| place.copies.iter().map(|peer| &*peer.name).collect()).collect()
    }

    #[test]
    fn a_lost_worker_keeps_its_place_while_each_part_has_a_copy() {
        assert_eq!(holders("a"), ["a"]);
        assert_eq!(holders("abc"), ["ab", "bc", "ca"]);
        assert_eq!(holders("aBcD"), ["ab", "bc", "cd", "da"]);
        assert_eq!(holders("AbcD"), ["bc", "cb"]);
    }
}
