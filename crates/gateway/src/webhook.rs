//! Sends a trigger's cells to the address that the model gives, signed as in Standard Webhooks.

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cellcube_cube::cells::Cell;
use cellcube_cube::model::Webhook;
use cellcube_cube::{Cube, Sink};
use cellcube_store::Failure;
use reqwest::{Client, StatusCode, header, redirect};
use ring::{digest, hmac};
use serde::Serialize;
use tokio::runtime::Handle;

use crate::background::Complaints;

const PATIENCE: Duration = Duration::from_secs(30);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// Of an answer's body this much is read, and a refusal's is kept as its reason.
const ANSWER_BYTES: usize = 4 << 10;

struct Sender<'a> {
    name: &'a str,
    runtime: &'a Handle,
    client: reqwest::Result<Client>,
    complaints: Complaints,
}

#[derive(Serialize)]
struct Message<'a> {
    trigger: &'a str,
    cells: &'a [Cell],
}

/// Until it is stopped, or the trigger has no webhook any more.
pub(crate) fn run(cube: &Cube, name: &str, stopped: &AtomicBool, runtime: &Handle) {
    let client = Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_PATIENCE)
        .timeout(PATIENCE)
        .user_agent(concat!("cellcube/", env!("CARGO_PKG_VERSION")))
        .build();
    cube.follow(
        name,
        stopped,
        &mut Sender { name, runtime, client, complaints: Complaints::default() },
    );
}

impl Sink for Sender<'_> {
    fn is_webhook(&self) -> bool {
        true
    }

    fn take(&mut self, cells: &[Cell], webhook: Option<&Webhook>) -> Result<(), Failure> {
        let webhook = webhook.expect("it is given only triggers that have one");
        let sent = self.runtime.block_on(self.send(cells, webhook));
        self.note(
            sent.as_ref()
                .err()
                .map(|(Failure::Refused(why) | Failure::Unreachable(why))| why.clone()),
        );
        sent
    }

    fn note(&mut self, failure: Option<String>) {
        self.complaints.note(&format!("trigger `{}`", self.name), failure);
    }
}

impl Sender<'_> {
    async fn send(&self, cells: &[Cell], webhook: &Webhook) -> Result<(), Failure> {
        let body = serde_json::to_vec(&Message { trigger: self.name, cells })
            .expect("cells are plain data");
        // The same cells have the same id, however often they are sent.
        let hash = digest::digest(&digest::SHA256, &body);
        let id = format!(
            "msg_{:032x}",
            u128::from_be_bytes(*hash.as_ref().first_chunk().expect("32 bytes"))
        );
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut signer =
            hmac::Context::with_key(&key(&webhook.secret_env).map_err(Failure::Unreachable)?);
        signer.update(format!("{id}.{timestamp}.").as_bytes());
        signer.update(&body);

        let client = self.client.as_ref().map_err(|error| Failure::Unreachable(causes(error)))?;
        let request = client
            .post(&webhook.url)
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode(signer.sign())));
        // A cell can be what makes a receiver hang or crash, but not what keeps it from listening.
        let mut response =
            request.body(body).send().await.map_err(|error| match error.is_connect() {
                true => Failure::Unreachable(causes(&error)),
                false => Failure::Refused(causes(&error)),
            })?;
        let (status, mut answer) = (response.status(), Vec::new());
        while answer.len() < ANSWER_BYTES
            && let Ok(Some(piece)) = response.chunk().await
        {
            answer.extend_from_slice(&piece);
        }
        let text: String = String::from_utf8_lossy(&answer)
            .trim()
            .chars()
            .take(200)
            .flat_map(char::escape_debug)
            .collect();
        let reason = format!(
            "the webhook answered {status}{}{text}",
            if text.is_empty() { "" } else { ": " }
        );
        match status {
            _ if status.is_success() => Ok(()),
            _ if status.is_redirection() => Err(Failure::Unreachable(format!(
                "the webhook answered {status}, and redirects are not followed; put its new address in the model"
            ))),
            StatusCode::UNAUTHORIZED
            | StatusCode::TOO_MANY_REQUESTS
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => Err(Failure::Unreachable(reason)),
            _ => Err(Failure::Refused(reason)),
        }
    }
}

fn key(variable: &str) -> Result<hmac::Key, String> {
    let secret = std::env::var(variable).ok().filter(|secret| !secret.is_empty());
    let secret = secret.ok_or_else(|| {
        format!("nothing is sent until the server is started with {variable} set")
    })?;
    let bytes = match secret.strip_prefix("whsec_") {
        Some(coded) => STANDARD
            .decode(coded)
            .map_err(|_| format!("{variable} must be base64 after `whsec_`"))?,
        None => secret.into_bytes(),
    };
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let all = std::iter::successors(Some(error), |&error| error.source());
    all.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
