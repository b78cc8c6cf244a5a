//! Requests to a receiver over HTTP, and what to do after each answer.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use ureq::http::{Response, StatusCode, header};
use ureq::{Agent, RequestBuilder};

use super::PushTarget;
use super::protocol::{Body, Protocol};
use crate::output::node::Node;
use crate::output::otlp;
use crate::profile::{Functions, Profile};
use crate::sys::{Text, http_client};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const RETRIED_STATUSES: [u16; 5] = [408, 429, 502, 503, 504];
/// Besides redirects, these say that no such receiver is there.
const MISDIRECTED_STATUSES: [u16; 4] = [404, 405, 415, 501];
const HANG_UPS: [ErrorKind; 3] =
    [ErrorKind::BrokenPipe, ErrorKind::ConnectionReset, ErrorKind::UnexpectedEof];
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const MAX_LOGGED_BYTES: usize = 200;
/// Pyroscope's answer to a request that has no profile.
const NO_PROFILES: &str = "no profiles received";
const MISDIRECTED_FIX: &str =
    "check the URL in push, and give push-protocol as otlp, parca or pyroscope to suit it";

pub enum Answer {
    Accepted,
    /// Sending it again would not help.
    Refused(String),
    TooLarge(String),
    /// A receiver that refuses a large body may close the connection without reading it.
    HungUp(String),
    /// With the pause that the receiver has asked for.
    Later(String, Option<Duration>),
}

pub struct Receiver {
    pub target: PushTarget,
    client: Agent,
    /// The last request may have been stored without our hearing of it, as by an agent that was killed.
    is_in_doubt: bool,
}

impl Receiver {
    /// It follows no redirect, which could take the headers elsewhere.
    pub fn new(target: PushTarget) -> Self {
        let config = http_client().http_status_as_error(false).max_redirects(0);
        Self {
            target,
            client: config.timeout_global(Some(TIME_LIMIT)).build().into(),
            is_in_doubt: true,
        }
    }

    pub fn send(&mut self, body: &Body) -> Answer {
        let is_there =
            body.query.as_ref().filter(|_| self.is_in_doubt).map(|query| self.has(query));
        let answer = match is_there {
            Some(Ok(true)) => Answer::Accepted,
            Some(Err(error)) => Answer::Later(error.to_string(), None),
            Some(Ok(false)) | None => self.post(&body.bytes),
        };
        self.is_in_doubt = matches!(answer, Answer::Later(..) | Answer::HungUp(_));
        match answer {
            // A receiver that refuses a request with nothing in it would refuse every segment.
            Answer::Refused(cause) => self.check().map_or_else(
                |why| Answer::Later(why.to_string(), None),
                |()| Answer::Refused(cause),
            ),
            // Parts of another size could not be looked for.
            Answer::HungUp(cause) if body.query.is_some() => Answer::Later(cause, None),
            answer => answer,
        }
    }

    /// Sends a request that has no samples.
    pub fn check(&self) -> Result<()> {
        let nobody = Node { host_name: Text::default(), kubernetes_name: None };
        let body =
            self.target.protocol.body(&Profile::default(), &Functions::default(), &nobody, &[])?;
        match self.post(&body.bytes) {
            Answer::Accepted => Ok(()),
            Answer::Refused(cause) if cause.contains(NO_PROFILES) => Ok(()),
            Answer::Refused(cause) | Answer::TooLarge(cause) | Answer::HungUp(cause) => {
                bail!("{cause}: {MISDIRECTED_FIX}")
            }
            Answer::Later(cause, _) => bail!(cause),
        }
    }

    /// Asks Parca. One that cannot be asked, as behind a proxy that passes only writes, has nothing.
    fn has(&self, query: &str) -> Result<bool> {
        let url = self.target.url.to_string();
        let Some(folder) = url.strip_suffix("/writeraw") else { return Ok(false) };
        let response =
            self.with_headers(self.client.get(format!("{folder}/query_range?{query}"))).call()?;
        match response.status() {
            status if RETRIED_STATUSES.contains(&status.as_u16()) => bail!("{status}"),
            // For what it does not have, Parca answers with its web page.
            status => Ok(status.is_success() && has_type(&response, "application/json")),
        }
    }

    fn with_headers<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        self.target
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    fn post(&self, bytes: &[u8]) -> Answer {
        let protocol = self.target.protocol;
        let request = protocol
            .headers()
            .iter()
            .fold(self.client.post(&self.target.url), |it, &[name, value]| it.header(name, value));
        let mut response = match self.with_headers(request).send(bytes) {
            Ok(response) => response,
            Err(ureq::Error::Io(error)) if HANG_UPS.contains(&error.kind()) => {
                return Answer::HungUp(error.to_string());
            }
            Err(error) => return Answer::Later(error.to_string(), None),
        };
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .unwrap_or_default();
        let status = response.status();
        let cause = || {
            format!(
                "{status} {}",
                Text::from(body[..body.len().min(MAX_LOGGED_BYTES)].trim_ascii())
            )
            .trim_end()
            .to_owned()
        };
        let later = |cause: String, fix: &str| Answer::Later(format!("{cause}: {fix}"), None);
        match status {
            // A web page's server answers any path.
            _ if status.is_success() && has_type(&response, "text/html") => {
                later("a web page has answered".into(), MISDIRECTED_FIX)
            }
            _ if status.is_success() => otlp::rejection(&body)
                .filter(|_| protocol == Protocol::Otlp)
                .map_or(Answer::Accepted, Answer::Refused),
            _ if status.is_redirection() || MISDIRECTED_STATUSES.contains(&status.as_u16()) => {
                later(cause(), MISDIRECTED_FIX)
            }
            // Credentials expire, and the samples are as good when they have been renewed.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                later(cause(), "correct the file of push-headers, and send SIGHUP")
            }
            StatusCode::PAYLOAD_TOO_LARGE => Answer::TooLarge(cause()),
            _ if RETRIED_STATUSES.contains(&status.as_u16()) => {
                Answer::Later(cause(), asked_pause(&response))
            }
            _ => Answer::Refused(cause()),
        }
    }
}

fn has_type<B>(response: &Response<B>, wanted: &str) -> bool {
    response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(wanted.as_bytes()))
}

fn asked_pause<B>(response: &Response<B>) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
