//! Chooses the proxy, by the rules of Go's `httpproxy`, which kubectl follows.

use std::fmt;
use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use podspy_api::text::tidy;
use podspy_api::{Code, Problem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Socks5,
}

pub struct Proxy {
    pub protocol: Protocol,
    /// This has a port, and no credentials.
    pub address: Uri,
    pub user_and_password: Option<(String, String)>,
    /// The setting that it comes from.
    origin: &'static str,
}

impl Proxy {
    /// `configured` is the kubeconfig's `proxy-url`, to which `NO_PROXY` does not apply.
    pub fn choose(
        server: &Uri,
        configured: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Problem> {
        if let Some(url) = configured {
            return Self::parse(url, "the kubeconfig's proxy-url").map(Some);
        }
        let first_set = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| Some((name, variable(name).filter(|value| !tidy(value).is_empty())?)))
        };
        let is_tls = server.scheme_str() == Some("https");
        let names = if is_tls { ["HTTPS_PROXY", "https_proxy"] } else { ["HTTP_PROXY", "http_proxy"] };
        let Some((name, url)) = first_set(names) else { return Ok(None) };
        let (_, exemptions) = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
        if is_exempt(host, server.port_u16().unwrap_or(if is_tls { 443 } else { 80 }), &exemptions) {
            return Ok(None);
        }
        Self::parse(&url, name).map(Some)
    }

    fn parse(url: &str, origin: &'static str) -> Result<Self, Problem> {
        // The value is left out of the message, because it may hold a password.
        let malformed = || {
            let remedy = "Write http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT";
            Problem::new(Code::Unreachable, format!("{origin} is not the URL of a proxy. {remedy}."))
        };
        let url = tidy(url);
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, scheme, usual_port) = match scheme.to_lowercase().as_str() {
            "http" => (Protocol::Http, "http", 80),
            "https" => (Protocol::Https, "https", 443),
            "socks5" | "socks5h" => (Protocol::Socks5, "socks5", 1080),
            _ => return Err(malformed()),
        };
        let (user_info, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user), place));
        let user_and_password = user_info.map(|text| {
            let (user, password) = text.split_once(':').unwrap_or((text, ""));
            [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).into()
        });
        let (host, port) = split_port(place.split('/').next().unwrap_or_default());
        let port = port.map_or(Ok(usual_port), str::parse::<u16>).map_err(|_| malformed())?;
        let address = format!("{scheme}://{host}:{port}").parse().ok().filter(|_| !host.is_empty());
        Ok(Self { protocol, address: address.ok_or_else(malformed)?, user_and_password, origin })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {} that {} names", self.address.to_string().trim_end_matches('/'), self.origin)
    }
}

/// Whether a server is reached directly. An entry of `no_proxy` that makes no sense matches nothing.
fn is_exempt(host: &str, port: u16, no_proxy: &str) -> bool {
    let address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return true;
    }
    let host = host.to_lowercase();
    no_proxy.to_lowercase().split(',').map(str::trim).any(|entry| {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let (name, only_port) = split_port(entry);
        let is_named = match address {
            Some(address) => name.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.to_canonical() == address),
            None => covers(name, &host),
        };
        is_named && only_port.is_none_or(|only| only == port.to_string())
    })
}

/// `corp.com` covers itself and its subdomains. `.corp.com` and `*.corp.com` cover only the subdomains.
fn covers(domain: &str, host: &str) -> bool {
    match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    }
}

/// The last group of a bare IPv6 address is no port.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port).filter(|port| !port.is_empty()))
        }
        _ => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(server: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>, Problem> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Proxy::choose(&server.parse().unwrap(), None, variable)
    }

    /// The answers are those of Go's `http.ProxyFromEnvironment`.
    #[test]
    fn no_proxy_exempts_the_servers_that_it_does_in_go() {
        for (server, no_proxy, is_direct) in [
            ("https://api.corp.test", "corp.test", true),
            ("https://corp.test", "corp.test", true),
            ("https://notcorp.test", "corp.test", false),
            ("https://api.corp.test", ".corp.test", true),
            ("https://corp.test", ".corp.test", false),
            ("https://api.corp.test", "*.corp.test", true),
            ("https://corp.test", "*.corp.test", false),
            ("https://api.corp.test", "*corp.test", false),
            ("https://API.corp.test", "other.test , Corp.Test,", true),
            ("https://api.corp.test", "other.test corp.test", false),
            ("https://api.corp.test", "corp.test:443", true),
            ("https://api.corp.test:6443", "corp.test:443", false),
            ("https://api.corp.test", "other.test,*", true),
            ("https://api.corp.test", ",:443,/,[,10.0.0.0/99", false),
            ("https://192.0.2.7", "192.0.2.7", true),
            ("https://192.0.2.7", "192.0.2.7:6443", false),
            ("https://192.0.2.7", "192.0.2.1/24", true),
            ("https://192.0.2.7", "192.0.2.8/29", false),
            ("https://192.0.2.7", "192.0.2.*,2.7", false),
            ("https://[2001:db8::7]", "2001:db8:0::7", true),
            ("https://[2001:db8::7]:6443", "[2001:db8::7]:6443", true),
            ("https://[2001:db8::7]", "2001:db8::/32", true),
            ("https://[2001:db8::7]", "0.0.0.0/0", false),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]", "", true),
        ] {
            let proxy = choose(server, &[("HTTPS_PROXY", "proxy.test:3128"), ("NO_PROXY", no_proxy)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{server} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn a_proxy_has_its_protocols_usual_port_and_no_message_shows_its_password() {
        let describe = |url| choose("https://corp.test", &[("https_proxy", url)]).map(|it| it.unwrap().to_string());
        for (url, address) in [
            ("proxy.test", "http://proxy.test:80"),
            (" HTTPS://ann:secret@proxy.test/ ", "https://proxy.test:443"),
            ("socks5h://[2001:db8::1]", "socks5://[2001:db8::1]:1080"),
        ] {
            assert_eq!(describe(url).unwrap(), format!("the proxy {address} that https_proxy names"));
        }
        for url in ["ftp://ann:secret@proxy.test", "http://ann:secret@", "ann:secret"] {
            let message = describe(url).unwrap_err().message;
            assert!(message.starts_with("https_proxy is not the URL") && !message.contains("secret"), "{message}");
        }
    }
}
