//! Where profiles are pushed to, and with which headers.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::protocol::Protocol;

const MAX_HEADER_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct PushTarget {
    pub url: Uri,
    pub protocol: Protocol,
    /// The keys of programs' labels that may leave the host.
    pub labels: Vec<String>,
    pub headers: HeaderMap,
    pub headers_file: Option<PathBuf>,
}

pub fn parse_url(text: &str) -> Result<Uri, &'static str> {
    const FIX: &str = "give the URL of a receiver, such as https://collector:4318";
    let url: Uri = text.trim().parse().or(Err(FIX))?;
    let (Some("http" | "https"), Some(host)) = (url.scheme_str(), url.authority()) else {
        return Err(FIX);
    };
    if host.as_str().contains('@') {
        return Err(
            "a password in the URL would be logged: put an Authorization header in the file of push-headers",
        );
    }
    Ok(url)
}

impl PushTarget {
    /// A URL with no path gets the protocol's own.
    pub fn new(mut url: Uri, protocol: Protocol, headers_file: Option<PathBuf>) -> Result<Self> {
        if url.path() == "/" && url.query().is_none() {
            url =
                format!("{}{}", url.to_string().trim_end_matches('/'), protocol.path()).parse()?;
        }
        let read = |path: &Path| {
            read_headers(path)
                .with_context(|| format!("cannot use the headers in {}", path.display()))
        };
        let headers = headers_file.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { url, protocol, labels: Vec::new(), headers, headers_file })
    }
}

fn read_headers(path: &Path) -> Result<HeaderMap> {
    let mut text = String::new();
    File::open(path)?.take(MAX_HEADER_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_HEADER_BYTES, "it is over 64 KiB");
    parse_headers(&text)
}

/// A bad line is not shown, as it may hold a secret.
fn parse_headers(text: &str) -> Result<HeaderMap> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let header = |line: &str| {
        let (name, value) = line.split_once([':', '='])?;
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| {
            header(line)
                .with_context(|| format!("line {number} is no header: write each as Name: value"))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_read_as_people_save_them() {
        let clean = parse_headers("authorization: Basic a:b=\nx-scope-orgid: 1\n").unwrap();
        assert_eq!(clean["authorization"], "Basic a:b=");
        assert_eq!(
            parse_headers("\u{feff}# ours\r\nAuthorization=Basic a:b= \r\n\r\n X-Scope-OrgID :1")
                .unwrap(),
            clean
        );
        assert_eq!(
            parse_headers("a: b\nsecret").unwrap_err().to_string(),
            "line 2 is no header: write each as Name: value"
        );
    }

    #[test]
    fn only_a_url_with_no_path_gets_one() {
        let read = |text| {
            Some(PushTarget::new(parse_url(text).ok()?, Protocol::Otlp, None).ok()?.url.to_string())
        };
        assert_eq!(read("http://c:4318/").unwrap(), "http://c:4318/v1development/profiles");
        assert_eq!(read("https://c/otlp/p").unwrap(), "https://c/otlp/p");
        assert_eq!(["c:4318", "grpc://c", "http://me:secret@c"].map(read), [None, None, None]);
    }
}
