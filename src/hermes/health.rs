//! Whether Hermes is up.

use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::client::{Client, Head};

impl Client {
    /// Whether `GET /health` answers 200 in time.
    pub async fn is_healthy(&self, base: &Url, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        let Ok(response) = self.send(base, Head::new(&Method::GET, "/health"), b"", deadline).await else {
            return false;
        };
        response.status == StatusCode::OK && response.whole(64 << 10, deadline).await.is_ok()
    }
}
