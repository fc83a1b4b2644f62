//! Listens, bounds the connections, and stops cleanly.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cellcube_cube::TokenHash;
use cellcube_query::Engine;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::{Gate, new_token};
use crate::answers::Answers;
use crate::limits::Limits;
use crate::presence::Presence;
use crate::request_log::RequestLog;
use crate::service::Service;
use crate::worker::Peering;
use crate::{background, http, postgres};

/// Requests that are under way get this long to finish when the server stops.
const GRACE: Duration = Duration::from_secs(10);
/// Each takes a thread. So many can fill a shared commit, and more would only crowd out queries.
const SMALL_LOADS: usize = 24;
/// When connections run short, a new one waits this long for an idle one to be closed.
const ROOM_WAIT: Duration = Duration::from_millis(250);
/// A connection is not closed to make room until it has had this long to send a request.
const YOUNG: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 1024;

pub struct Settings {
    pub listen: SocketAddr,
    pub pg_listen: Option<SocketAddr>,
    /// A chain of certificates and its key, in PEM.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// `-` is standard error.
    pub request_log: Option<PathBuf>,
    pub limits: Limits,
    pub peering: Peering,
    pub checkpoint_every: Duration,
    /// Makes it private: an administrator's token that the store does not have, and whose it is.
    pub owner: Option<(TokenHash, String)>,
}

pub struct Server {
    engine: Arc<Engine>,
    settings: Settings,
    http: TcpListener,
    postgres: Option<TcpListener>,
    tls: Option<TlsAcceptor>,
    log: RequestLog,
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) struct Connection {
    pub service: Arc<Service>,
    pub peer: IpAddr,
    pub tls: Option<TlsAcceptor>,
    /// It is one too many, and is only to be told so.
    pub is_extra: bool,
    /// Rings when connections run short.
    pub crowded: Arc<Notify>,
}

impl Connection {
    /// Ends when the server stops, or needs room.
    pub async fn is_unwanted(&self) {
        let crowded = async {
            sleep(YOUNG).await;
            self.crowded.notified().await;
        };
        self.service.stopping.run_until_cancelled(crowded).await;
    }
}

impl Settings {
    fn exposed(&self) -> Option<SocketAddr> {
        [self.listen].into_iter().chain(self.pg_listen).find(|own| !own.ip().is_loopback())
    }
}

impl Server {
    /// Its errors are for users.
    pub async fn bind(engine: Arc<Engine>, settings: Settings) -> io::Result<Self> {
        let has_tokens = || engine.cube().outline().map(|store| !store.tokens.by_hash.is_empty());
        if let Some(address) = settings.exposed()
            && !has_tokens().map_err(io::Error::other)?
        {
            return Err(io::Error::other(format!(
                "cannot listen on {address}: with no token the server listens on loopback only; \
                 make one with `cellcube token add NAME`"
            )));
        }
        let tls = settings.tls.as_ref().map(|(chain, key)| acceptor(chain, key)).transpose()?;
        let log = RequestLog::open(settings.request_log.as_deref())?;
        let http = listen(settings.listen, "--listen")?;
        let postgres =
            settings.pg_listen.map(|address| listen(address, "--pg-listen")).transpose()?;
        settings.peering.join(&engine, http.local_addr()?)?;
        // Where the system allows fewer, connections wait until others close.
        let _ = rlimit::increase_nofile_limit(4 * settings.limits.connections as u64 + 1024);
        Ok(Self { engine, settings, http, postgres, tls, log })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.http.local_addr()?
        ))
    }

    pub fn pg_address(&self) -> io::Result<Option<SocketAddr>> {
        self.postgres.as_ref().map(TcpListener::local_addr).transpose()
    }

    /// Whether tokens and answers would cross a network in the clear.
    pub fn is_bare(&self) -> bool {
        self.settings.exposed().is_some() && self.tls.is_none()
    }

    /// Serves until `stop` ends. A write is on disk before it is answered, so dropping the future at any
    /// moment loses nothing.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let Self { engine, settings, http, postgres, tls, log } = self;
        let ((secret, own), limits) = (new_token(), settings.limits);
        let presence = Presence { address: http.local_addr()?, has_tls: tls.is_some(), secret };
        let (_running, signals) = background::start(&engine, presence, settings.checkpoint_every);
        let service = Arc::new(Service {
            gate: Gate::new(settings.exposed().is_some(), own, settings.owner.clone(), limits.rate),
            answers: Answers::new(&engine, limits),
            metrics: Default::default(),
            small_loads: Semaphore::new(SMALL_LOADS),
            cancels: Default::default(),
            stopping: CancellationToken::new(),
            recent: Default::default(),
            engine,
            limits,
            log,
            signals,
        });
        let (tasks, routes) = (TaskTracker::new(), http::routes(service.clone()));
        let serve_http = move |socket, connection| http::serve(socket, connection, routes.clone());
        let for_postgres = async {
            match postgres {
                Some(listener) => accept(listener, &service, &tls, &tasks, postgres::serve).await,
                None => std::future::pending().await,
            }
        };
        let tidy = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                service.gate.tidy();
                service.answers.tidy().await;
            }
        };
        tokio::select! {
            () = accept(http, &service, &tls, &tasks, serve_http) => {}
            () = for_postgres => {}
            () = tidy => {}
            () = stop => {}
        }
        service.stopping.cancel();
        tasks.close();
        let _ = timeout(GRACE, tasks.wait()).await;
        service.engine.workers().into_iter().for_each(|workers| workers.leave());
        service.log.flush();
        Ok(())
    }
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    service: &Arc<Service>,
    tls: &Option<TlsAcceptor>,
    tasks: &TaskTracker,
    serve: impl Fn(TcpStream, Connection) -> F + Clone + Send + 'static,
) {
    let (room, crowded) =
        (Arc::new(Semaphore::new(service.limits.connections)), Arc::new(Notify::new()));
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            crowded.notify_waiters();
            sleep(ROOM_WAIT / 5).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(crate::limits::STALL));
        let (room, crowded, serve) = (room.clone(), crowded.clone(), serve.clone());
        let (service, tls) = (service.clone(), tls.clone());
        tasks.spawn(async move {
            let mut place = room.try_acquire().ok();
            if place.is_none() {
                crowded.notify_waiters();
                place = timeout(ROOM_WAIT, room.acquire()).await.ok().and_then(Result::ok);
            }
            let served = serve(
                socket,
                Connection { service, peer: peer.ip(), tls, is_extra: place.is_none(), crowded },
            );
            match place {
                Some(_held) => served.await,
                None => _ = timeout(4 * ROOM_WAIT, served).await,
            }
        });
    }
}

pub(crate) fn listen(address: SocketAddr, flag: &str) -> io::Result<TcpListener> {
    let bound = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bound().map_err(|error| {
        let is_taken = error.kind() == io::ErrorKind::AddrInUse;
        let remedy =
            if is_taken { format!("; choose another port with {flag}") } else { String::new() };
        io::Error::other(format!("cannot listen on {address}: {error}{remedy}"))
    })
}

#[expect(
    deprecated,
    reason = "`ring` has no post-quantum exchange, but the other provider is a second C library to build"
)]
fn acceptor(chain: &Path, key: &Path) -> io::Result<TlsAcceptor> {
    let unread = |flag: &str, path: &Path, cause: &dyn std::fmt::Display| {
        io::Error::other(format!("{flag} {}: {cause}; give a file in PEM", path.display()))
    };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|cause| unread("--tls-cert", chain, &cause))?;
    let key =
        PrivateKeyDer::from_pem_file(key).map_err(|cause| unread("--tls-key", key, &cause))?;
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(certificates, key);
    let misfit = |cause| {
        io::Error::other(format!(
            "--tls-cert and --tls-key must be a certificate and its key: {cause}"
        ))
    };
    Ok(Arc::new(config.map_err(misfit)?).into())
}
