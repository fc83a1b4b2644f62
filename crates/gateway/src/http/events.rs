//! `/v1/events`: the store's version, whenever it changes, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::request::Parameters;
use super::{App, Reply, front};

/// Writes come by the thousand, and a listener needs only the last.
const SPACING: Duration = Duration::from_millis(100);

pub(super) async fn follow(
    State(app): State<App>,
    headers: HeaderMap,
    parameters: Parameters,
) -> Reply {
    parameters.finish()?;
    let (secret, stopping) = (front::secret(&headers).map(str::to_owned), app.stopping.clone());
    let start = (app.signals.written.clone(), None, app, secret);
    let events = stream::unfold(start, |(mut written, sent, app, secret)| async move {
        if sent.is_some() {
            sleep(SPACING).await;
        }
        loop {
            written.mark_unchanged();
            let store = app.latest().await.ok()?;
            // A token that is revoked ends the stream.
            app.gate.identify(secret.as_deref(), &store).ok()?;
            let version = store.version.to_string();
            if sent.as_ref() != Some(&version) {
                let data = json!({"version": version}).to_string();
                let event = Event::default().event("version").data(data);
                return Some((Ok::<_, Infallible>(event), (written, Some(version), app, secret)));
            }
            written.changed().await.ok()?;
        }
    });
    let events = events.take_until(stopping.cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
