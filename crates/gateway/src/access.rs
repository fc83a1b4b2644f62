//! Who is asking, and how often they may.

use std::net::IpAddr;
use std::num::NonZeroU32;

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use cellcube_cube::model::Right;
use cellcube_cube::{Snapshot, TokenHash};
use cellcube_query::{RowFilter, Sight};
use governor::{DefaultKeyedRateLimiter, Quota};
use ring::digest::{SHA256, digest};

use crate::problem::Problem;

/// Makes a token easy to find where it should not be.
const PREFIX: &str = "cellcube_";

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// That of its token; `None` where no token is asked for.
    pub name: Option<String>,
    pub right: Right,
    pub sight: Sight,
}

pub(crate) struct Gate {
    /// It listens beyond loopback.
    is_exposed: bool,
    /// Of the secret by which `cellcube status` asks this process.
    own: TokenHash,
    /// Of the secret of the program that started this one, if it is private, and its name.
    owner: Option<(TokenHash, String)>,
    rates: Option<(NonZeroU32, DefaultKeyedRateLimiter<Result<String, IpAddr>>)>,
}

/// A secret, and what is stored of it. It has 256 random bits, so a fast hash is enough.
pub fn new_token() -> (String, TokenHash) {
    let secret = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
    let hash = hash(&secret);
    (secret, hash)
}

fn hash(secret: &str) -> TokenHash {
    digest(&SHA256, secret.as_bytes()).as_ref().try_into().expect("it is of SHA-256")
}

impl Gate {
    pub fn new(
        is_exposed: bool,
        own: TokenHash,
        owner: Option<(TokenHash, String)>,
        rate: Option<NonZeroU32>,
    ) -> Self {
        let rates =
            rate.map(|rate| (rate, DefaultKeyedRateLimiter::keyed(Quota::per_second(rate))));
        Self { is_exposed, own, owner, rates }
    }

    pub fn is_open(&self, store: &Snapshot) -> bool {
        !self.is_exposed && self.owner.is_none() && !store.tokens.required
    }

    /// Counts one request, also if it is refused.
    pub fn admit(
        &self,
        secret: Option<&str>,
        peer: IpAddr,
        store: &Snapshot,
    ) -> Result<Caller, Problem> {
        let caller = self.identify(secret, store);
        let name = || caller.as_ref().ok().and_then(|caller| caller.name.clone()).ok_or(peer);
        match &self.rates {
            Some((rate, limiter)) if limiter.check_key(&name()).is_err() => Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("a client may make {rate} requests a second (--max-rate); slow down"),
            )),
            _ => caller,
        }
    }

    pub fn identify(&self, secret: Option<&str>, store: &Snapshot) -> Result<Caller, Problem> {
        if self.is_open(store) {
            return Ok(Caller { name: None, right: Right::Admin, sight: Sight::All });
        }
        let unknown = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let hash = hash(secret.ok_or_else(|| {
            unknown(
                "this server needs a token, which `cellcube token add` makes; send it as \
                 `Authorization: Bearer TOKEN`, or as the Postgres password",
            )
        })?);
        if hash == self.own {
            return Ok(Caller {
                name: Some("(status)".to_owned()),
                right: Right::Read,
                sight: Sight::All,
            });
        }
        if let Some((_, name)) = self.owner.as_ref().filter(|owner| owner.0 == hash) {
            return Ok(Caller { name: Some(name.clone()), right: Right::Admin, sight: Sight::All });
        }
        let token = store.tokens.by_hash.get(&hash);
        let token = token.ok_or_else(|| {
            unknown("the token is not known, or has been revoked; ask for a new one")
        })?;
        let (right, has_filter) = store.model.role(&token.role).map_err(|_| {
            let detail = format!(
                "the model no longer has this token's role, `{}`; ask for a new token",
                token.role
            );
            Problem::new(StatusCode::FORBIDDEN, detail)
        })?;
        let sight = match right {
            _ if has_filter => Sight::Rows(RowFilter::new(&token.role, store)),
            Right::Admin => Sight::All,
            Right::Read | Right::Write => Sight::Tables,
        };
        Ok(Caller { name: Some(token.name.clone()), right, sight })
    }

    /// Forgets the clients that have been quiet.
    pub fn tidy(&self) {
        self.rates.iter().for_each(|(_, limiter)| limiter.retain_recent());
    }
}
