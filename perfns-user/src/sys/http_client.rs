//! What every HTTP request of ours has in common.

use std::sync::Arc;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, TlsConfig};
use ureq::typestate::AgentScope;

/// It trusts the system's certificates, or those in SSL_CERT_FILE and SSL_CERT_DIR.
pub fn http_client() -> ConfigBuilder<AgentScope> {
    let roots = rustls_native_certs::load_native_certs().certs;
    #[expect(deprecated, reason = "rustls's other provider is a large C build")]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into());
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("perfns/", env!("CARGO_PKG_VERSION")))
}
