//! A Cluster: one lane for each primary, and a map from slots to lanes.
//!
//! Every script call names one key. Keys are hashes, so two hardly ever share a slot, and a call
//! with one key is never caught between two nodes while its slot moves.

use std::sync::{Arc, Weak};
use std::time::Duration;

use fred::error::{Error, ErrorKind};
use fred::prelude::Value;
use fred::types::config::Server;
use fred::util::redis_keyslot;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use parking_lot::RwLock;
use rand::seq::IndexedRandom;
use tokio::time::Instant;

use super::RedisError;
use super::connection::Connection;
use super::dialer::over_tcp;
use super::health::Outage;
use super::lane::{Job, Lane, Pending};
use super::roster::MAIN_KEY;
use super::route::{self, Deployment, Route};
use super::wire::redis_name;
use crate::store::Step;

const SLOTS: usize = 16_384;
const UNSERVED: u16 = u16::MAX;
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// A node without slots keeps its lane this long, for the calls that are still on it.
const RETIREMENT: Duration = Duration::from_secs(5);
/// Two nodes can point at each other for an instant.
const MAX_REDIRECTS: u8 = 16;

pub struct Cluster {
    deployment: Arc<Deployment>,
    seeds: Vec<Server>,
    map: RwLock<Map>,
}

struct Map {
    nodes: IndexMap<Server, Node>,
    /// For each slot, an index into `nodes`.
    owners: Vec<u16>,
    /// Held while some slot has no owner.
    gap: Option<Outage>,
}

struct Node {
    lane: Lane,
    needed_at: Instant,
}

struct Range {
    slots: std::ops::RangeInclusive<usize>,
    primary: Server,
}

/// A connection to the node that last told of the slots, and what it told.
type Survey = (Server, Connection, Vec<Range>);

impl Cluster {
    /// Returns after one try at the seeds, and one at each primary.
    pub async fn open(deployment: Arc<Deployment>, seeds: Vec<Server>) -> Result<Arc<Self>, RedisError> {
        let gap = Some(deployment.health.outage());
        let map = RwLock::new(Map { nodes: IndexMap::new(), owners: vec![UNSERVED; SLOTS], gap });
        let cluster = Arc::new(Self { deployment, seeds, map });
        match cluster.survey(None).await {
            Ok((.., ranges)) => cluster.adopt(&ranges),
            Err(errors) => RedisError::among(errors)?,
        }
        let tries: Vec<_> = cluster.map.write().nodes.values_mut().map(|node| node.lane.first_try()).collect();
        RedisError::among(futures_util::future::join_all(tries).await.into_iter().flatten())?;
        tokio::spawn(Self::keep_refreshing(Arc::downgrade(&cluster)));
        Ok(cluster)
    }

    /// The steps have one key.
    pub fn send(&self, steps: Vec<Step>, deadline: Instant) -> Pending {
        let slot = steps.first().map_or(0, slot_of);
        self.map.read().lane_of(slot).map_or_else(Pending::unsent, |lane| lane.send(steps, deadline))
    }

    pub fn is_up_for(&self, step: &Step) -> bool {
        self.map.read().lane_of(slot_of(step)).is_some_and(Lane::is_up)
    }

    async fn keep_refreshing(cluster: Weak<Self>) {
        let message = "no node of the Cluster tells of its slots";
        let Some(complaints) = cluster.upgrade().map(|it| it.deployment.health.complaints(message)) else { return };
        let mut informant = None;
        while let Some(cluster) = cluster.upgrade() {
            match cluster.survey(informant.take()).await {
                Ok((server, connection, ranges)) => {
                    cluster.adopt(&ranges);
                    // While something is amiss, this node may be the one that is cut off.
                    informant = cluster.map.read().is_whole().then_some((server, connection));
                }
                Err(errors) => errors.iter().for_each(|error| complaints.add("any", error)),
            }
            drop(cluster);
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Asks the informant, else a node that is up, else every server known.
    async fn survey(&self, informant: Option<(Server, Connection)>) -> Result<Survey, Vec<Error>> {
        let candidates = match informant {
            Some((server, connection)) => vec![(server, Some(connection))],
            None => {
                let map = self.map.read();
                let up: Vec<_> = map.nodes.iter().filter(|(_, node)| node.lane.is_up()).collect();
                match up.choose(&mut rand::rng()) {
                    Some(&(server, _)) => vec![(server.clone(), None)],
                    None => self.seeds.iter().chain(map.nodes.keys()).map(|server| (server.clone(), None)).collect(),
                }
            }
        };
        let mut answers: FuturesUnordered<_> =
            candidates.into_iter().map(|(server, connection)| self.ask(server, connection)).collect();
        let mut errors = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(survey) => return Ok(survey),
                Err(error) => errors.push(error),
            }
        }
        Err(errors)
    }

    async fn ask(&self, server: Server, connection: Option<Connection>) -> Result<Survey, Error> {
        let connection = match connection {
            Some(connection) => connection,
            None => self.deployment.dialer.dial_tcp(&server).await?,
        };
        let rows = connection.ask::<Value>("CLUSTER", &["SLOTS"]).await?.into_array();
        let ranges: Vec<_> = rows.iter().filter_map(|row| Range::read(row, &server)).collect();
        if ranges.is_empty() {
            return Err(Error::new(ErrorKind::Cluster, "no slot is served"));
        }
        Ok((server, connection, ranges))
    }

    fn adopt(self: &Arc<Self>, ranges: &[Range]) {
        let mut map = self.map.write();
        map.nodes.retain(|server, node| {
            let is_retiring = node.lane.is_up() && node.needed_at.elapsed() < RETIREMENT;
            is_retiring || ranges.iter().any(|range| range.primary == *server)
        });
        map.owners.fill(UNSERVED);
        for Range { slots, primary } in ranges {
            let owner = self.need(&mut map, primary);
            map.owners[slots.clone()].fill(owner);
        }
        map.gap = map.owners.contains(&UNSERVED).then(|| self.deployment.health.outage());
    }

    /// The index of that server's lane, which is started if there is none.
    fn need(self: &Arc<Self>, map: &mut Map, server: &Server) -> u16 {
        let entry = map.nodes.entry(server.clone());
        let (index, needed_at) = (entry.index() as u16, Instant::now());
        entry.and_modify(|node| node.needed_at = needed_at).or_insert_with(|| {
            let shard = Some(Shard { cluster: Arc::downgrade(self), server: server.clone() });
            let address = route::fixed(over_tcp(server.clone()));
            Node { lane: Lane::start(Route { deployment: self.deployment.clone(), address, shard }), needed_at }
        });
        index
    }
}

impl Map {
    fn lane_of(&self, slot: u16) -> Option<&Lane> {
        self.nodes.get_index(self.owners[usize::from(slot)].into()).map(|(_, node)| &node.lane)
    }

    fn is_whole(&self) -> bool {
        self.gap.is_none() && self.nodes.values().all(|node| node.lane.is_up())
    }
}

impl Range {
    /// A row of `CLUSTER SLOTS`: the first slot, the last, the primary, and its replicas.
    fn read(row: &Value, informant: &Server) -> Option<Self> {
        let Value::Array(row) = row else { return None };
        let [first, last, Value::Array(primary), ..] = &row[..] else { return None };
        let (first, last) = (first.as_usize()?, last.as_usize()?);
        let host = primary.first().filter(|host| !host.is_null()).and_then(Value::as_str).unwrap_or_default();
        let primary = announced(&host, primary.get(1)?.as_u64()?.try_into().ok()?, informant);
        (first <= last && last < SLOTS).then_some(Self { slots: first..=last, primary })
    }
}

/// A node that does not know its address leaves the host out.
fn announced(host: &str, port: u16, informant: &Server) -> Server {
    Server::new(if matches!(host, "" | "?") { &informant.host } else { host }, port)
}

fn slot_of(step: &Step) -> u16 {
    redis_keyslot(&redis_name(step))
}

/// A reply that says that nothing was written, and where to try next.
pub enum Redirect<'a> {
    Moved(&'a str, u16),
    Ask(&'a str, u16),
    /// The key expired under the script while its slot was leaving. The next try is redirected.
    Again,
}

impl<'a> Redirect<'a> {
    pub fn of(error: &'a Error) -> Option<Self> {
        if error.details().contains("non local key") {
            return Some(Self::Again);
        }
        let mut words = error.details().split(' ');
        let (kind, (host, port)) = (words.next()?, words.nth(1)?.rsplit_once(':')?);
        let (host, port) = (host.trim_matches(['[', ']']), port.parse().ok()?);
        match kind {
            "MOVED" => Some(Self::Moved(host, port)),
            "ASK" => Some(Self::Ask(host, port)),
            _ => None,
        }
    }
}

/// What a lane knows of the Cluster that it is part of.
pub struct Shard {
    cluster: Weak<Cluster>,
    server: Server,
}

impl Shard {
    /// A key in one of this shard's slots, the same for every replica.
    pub fn roster_key(&self) -> Option<String> {
        let cluster = self.cluster.upgrade()?;
        let map = cluster.map.read();
        let index = Some(map.nodes.get_index_of(&self.server)? as u16).filter(|index| map.owners.contains(index))?;
        let mut keys = std::iter::once(MAIN_KEY.into()).chain((0..32 * SLOTS).map(|n| format!("{MAIN_KEY}:{n}")));
        keys.find(|key| map.owners[usize::from(redis_keyslot(key.as_bytes()))] == index)
    }

    /// Splits a batch into script calls, keeping the order of each key's jobs.
    pub fn calls(jobs: Vec<Job>) -> impl Iterator<Item = Vec<Job>> {
        let mut calls = IndexMap::<_, Vec<Job>, foldhash::fast::RandomState>::default();
        for job in jobs {
            calls.entry((job.steps.first().map(|step| step.key), job.is_asked)).or_default().push(job);
        }
        calls.into_values()
    }

    /// Passes on the jobs of a call that was redirected. Any other error is a fault of the lane.
    pub fn redirect(&self, jobs: Vec<Job>, error: Error) -> Result<(), Error> {
        let (Some(redirect), Some(cluster)) = (Redirect::of(&error), self.cluster.upgrade()) else { return Err(error) };
        let server = match redirect {
            Redirect::Moved(host, port) | Redirect::Ask(host, port) => announced(host, port, &self.server),
            Redirect::Again => self.server.clone(),
        };
        let mut map = cluster.map.write();
        let owner = cluster.need(&mut map, &server);
        for mut job in jobs.into_iter().filter(|job| job.redirects < MAX_REDIRECTS) {
            if let (Redirect::Moved(..), Some(step)) = (&redirect, job.steps.first()) {
                map.owners[usize::from(slot_of(step))] = owner;
            }
            (job.redirects, job.is_asked) = (job.redirects + 1, matches!(redirect, Redirect::Ask(..)));
            map.nodes[usize::from(owner)].lane.enqueue(job);
        }
        Ok(())
    }
}
