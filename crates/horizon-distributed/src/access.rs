//! Who may call a worker. A worker runs any plan it is sent, so every call carries a shared
//! secret, and the secret leaves the machine only under TLS.

use std::fmt;
use std::net::IpAddr;

use datafusion::common::{Result, config_datafusion_err, config_err};
use subtle::ConstantTimeEq;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::transport::Certificate;
use tonic::{Request, Status};
use url::{Host, Url};

/// The environment variable that [`Credentials::from_env`] reads.
pub const TOKEN_VARIABLE: &str = "HORIZON_TOKEN";

const TOKEN_HEADER: &str = "x-horizon-token";
const VERSION_HEADER: &str = "x-horizon-version";
/// Plans have no stable format, so only equal versions work together.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The cluster's shared secret, and the authority that vouches for its workers.
#[derive(Clone)]
pub struct Credentials {
    token: HeaderValue,
    pub(crate) authority: Option<Certificate>,
}

impl Credentials {
    /// Takes the secret from `HORIZON_TOKEN`.
    pub fn from_env() -> Result<Self> {
        Self::new(&std::env::var(TOKEN_VARIABLE).unwrap_or_default())
    }

    /// Uses `token` as the secret. Space around it is ignored.
    pub fn new(token: &str) -> Result<Self> {
        let remedy = format!(
            "set {TOKEN_VARIABLE} to the same value for every worker and caller, \
             such as the output of `openssl rand -hex 32`"
        );
        if token.trim().is_empty() {
            return config_err!("a cluster needs a shared secret: {remedy}");
        }
        let mut token = HeaderValue::from_str(token.trim()).map_err(|_| {
            config_datafusion_err!("the shared secret holds a control character: {remedy}")
        })?;
        token.set_sensitive(true);
        Ok(Self {
            token,
            authority: None,
        })
    }

    /// Trusts `https` workers whose certificates come from this authority, given in PEM.
    pub fn with_authority(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.authority = Some(Certificate::from_pem(pem));
        self
    }

    /// Refuses an address that the secret cannot safely be sent to.
    pub(crate) fn check_address(&self, url: &Url) -> Result<()> {
        let loopback = match url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => IpAddr::V6(ip).to_canonical().is_loopback(),
            Some(Host::Domain(name)) => name == "localhost",
            None => false,
        };
        match url.scheme() {
            "https" if self.authority.is_some() => Ok(()),
            "https" => config_err!(
                "worker {url} uses TLS: give the certificate of its authority with --tls-ca"
            ),
            "http" if loopback => Ok(()),
            "http" => config_err!(
                "worker {url} is not on loopback, so the shared secret would travel in clear: \
                 start it with --tls-cert and --tls-key, and call it with https://"
            ),
            _ => config_err!("'{url}' is not a worker's address: write https://host:port"),
        }
    }

    pub(crate) fn present(&self, headers: &mut HeaderMap) {
        headers.insert(TOKEN_HEADER, self.token.clone());
        headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    }

    /// Lets a call through if it has our secret and version, and takes the secret out of it.
    pub(crate) fn admit(&self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let token = request.metadata_mut().remove(TOKEN_HEADER);
        if !token.is_some_and(|token| token.as_encoded_bytes().ct_eq(self.token.as_bytes()).into())
        {
            return Err(Status::unauthenticated(format!(
                "the shared secret is wrong: {TOKEN_VARIABLE} must be the same on both sides"
            )));
        }
        let version = request.metadata().get(VERSION_HEADER);
        match version.and_then(|version| version.to_str().ok()) {
            Some(VERSION) => Ok(request),
            other => Err(Status::failed_precondition(format!(
                "it runs version {VERSION} and its caller {}: install one version everywhere",
                other.unwrap_or("an unknown one")
            ))),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
