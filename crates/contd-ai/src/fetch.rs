//! `fetch_url`. The model chooses among the prompt's URLs and can add nothing to one, so no text of
//! the workspace leaves this way.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use contd_core::api::Caller;
use reqwest::header::{ACCEPT_ENCODING, LOCATION};
use url::Url;

use crate::providers::http;
use crate::tools::MAX_PAGE;

const MAX_REDIRECTS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether `url` is a whole URL of `prompt`, less any punctuation that follows it there.
pub(crate) fn is_named_in(prompt: &str, url: &str) -> bool {
    let is_whole = |(start, _): (usize, &str)| {
        let rest = prompt[start + url.len()..]
            .split(|char: char| char.is_whitespace() || "<>\"`]".contains(char))
            .next();
        let before = prompt[..start].chars().next_back();
        before.is_none_or(|char| char.is_whitespace() || "<([\"'`*:,".contains(char))
            && rest.unwrap_or_default().chars().all(|char| ".,;:!?)'*".contains(char))
    };
    (url.starts_with("http://") || url.starts_with("https://"))
        && !url.contains(char::is_whitespace)
        && prompt.match_indices(url).any(is_whole)
}

pub(crate) async fn get(url: &str, caller: &Caller) -> Result<String> {
    let mut url = Url::parse(url)?;
    for _ in 0..=MAX_REDIRECTS {
        ensure!(matches!(url.scheme(), "http" | "https"), "it leads to something other than HTTP");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "a URL with a login is not fetched"
        );
        let addresses = checked_addresses(&url, &caller.config.fetch_allow).await?;
        // To the addresses that were checked, whatever the name means a moment later.
        let client = http::client(&url, caller)?
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
        let request =
            client.timeout(PATIENCE).build()?.get(url.clone()).header(ACCEPT_ENCODING, "identity");
        let response = request.send().await.map_err(http::cause)?;
        if let Some(next) =
            response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
        {
            url = url.join(next.to_str()?)?;
            continue;
        }
        ensure!(response.status().is_success(), "the server answered {}", response.status());
        let (body, is_whole) = http::body(response, MAX_PAGE).await?;
        ensure!(!body.contains(&0), "it is not text");
        return Ok(String::from_utf8_lossy(&body).into_owned()
            + if is_whole { "" } else { "\n[cut at 256 KiB]" });
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

async fn checked_addresses(url: &Url, allowed: &[String]) -> Result<Vec<SocketAddr>> {
    let place = format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    );
    let addresses: Vec<_> = tokio::net::lookup_host(&place)
        .await
        .ok()
        .context("its host's name does not resolve")?
        .collect();
    ensure!(
        allowed.iter().any(|allowed| allowed.trim().eq_ignore_ascii_case(&place))
            || addresses.iter().all(|address| is_public(address.ip())),
        "it leads to an address that is not public; only `fetch_allow` in the user's config.toml admits one"
    );
    Ok(addresses)
}

/// By IANA's registries of special-purpose addresses.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0 | 2, _]
                | [192, 88, 99, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 stands for the IPv4 address at its end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(IpAddr::V4((address.to_bits() as u32).into()))
            }
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_url_of_the_prompt_is_named() {
        let prompt = "See https://a.example/doc?v=1, and [this](http://b.example/x_(y)). Also <https://c.example/?to=http://d.example/>";
        for url in [
            "https://a.example/doc?v=1",
            "http://b.example/x_(y)",
            "https://c.example/?to=http://d.example/",
        ] {
            assert!(is_named_in(prompt, url), "{url}");
        }
        for url in [
            "https://a.example/doc",
            "https://a.ex",
            "https://a.example/doc?v=1&leak",
            "http://d.example/",
            "https://a.example/doc?v=1, and",
            "",
        ] {
            assert!(!is_named_in(prompt, url), "{url}");
        }
    }

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let is_public = |address: &str| is_public(address.parse().unwrap());
        for address in [
            "0.0.0.0",
            "10.1.2.3",
            "100.100.100.200",
            "127.9.9.9",
            "169.254.169.254",
            "172.31.0.1",
            "192.168.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::7f00:1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2001::1",
            "2002:7f00:1::",
            "fd00:ec2::254",
            "fe80::1",
            "ff02::1",
        ] {
            assert!(!is_public(address), "{address}");
        }
        assert!(
            ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
                .into_iter()
                .all(is_public)
        );
    }
}
