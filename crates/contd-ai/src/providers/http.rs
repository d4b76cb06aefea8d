//! HTTP with nothing implied: no proxy, no redirect, and no body without a bound.

use anyhow::{Context, Result, anyhow};
use contd_core::api::Caller;
use reqwest::{Certificate, ClientBuilder, Response};
use url::Url;

pub(crate) fn client(url: &Url, caller: &Caller) -> Result<ClientBuilder> {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = client.user_agent(format!("contd/{}", contd_core::VERSION));
    if url.scheme() == "http" {
        // Reading the system's certificates would be most of a short job.
        return Ok(client.tls_certs_only([]));
    }
    let Some(file) = caller.env.get("SSL_CERT_FILE") else { return Ok(client) };
    let pem = std::fs::read(file).with_context(|| format!("cannot read SSL_CERT_FILE, {file}"))?;
    Ok(client.tls_certs_merge(Certificate::from_pem_bundle(&pem)?))
}

/// Its first `most` bytes, and whether that is all.
pub(crate) async fn body(mut response: Response, most: usize) -> Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while body.len() <= most
        && let Some(chunk) = response.chunk().await.map_err(cause)?
    {
        body.extend_from_slice(&chunk);
    }
    let is_whole = body.len() <= most;
    body.truncate(most);
    Ok((body, is_whole))
}

/// Without the URL, whose query may hold a key.
pub(crate) fn cause(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}
