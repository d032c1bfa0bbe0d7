//! A worker serves only callers that have its secret, and the secret never travels in clear.

use datafusion_distributed::GetWorkerInfoRequest;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use tonic::codegen::http::Request;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use super::*;

/// A certificate for loopback, its key and its authority, as files.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn issue() -> Self {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (authority.distinguished_name).push(rcgen::DnType::CommonName, "test authority");
        let signer = rcgen::KeyPair::generate().unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(authority, signer).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let worker = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let worker = worker.signed_by(&key, &authority).unwrap();

        let files = Self(tempfile::tempdir().unwrap());
        std::fs::write(files.path("ca"), authority.pem()).unwrap();
        std::fs::write(files.path("cert"), worker.pem()).unwrap();
        std::fs::write(files.path("key"), key.serialize_pem()).unwrap();
        files
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    pub fn worker(&self) -> Worker {
        let options = ["ca", "cert", "key"].map(|name| format!("--tls-{name}={}", self.path(name)));
        Worker::start(TOKEN, &options.each_ref().map(String::as_str))
    }

    pub fn credentials(&self) -> Credentials {
        credentials().with_authority(std::fs::read(self.path("ca")).unwrap())
    }
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_worker_needs_a_secret() {
    for token in ["", " \n"] {
        let error = refusal(horizon(token).args(["worker", "--listen", "127.0.0.1:0"]));
        assert!(error.contains("set HORIZON_TOKEN"), "{error}");
    }
}

#[test]
fn a_worker_needs_tls_beyond_loopback() {
    // This address is reserved for documentation, so no machine could listen on it anyway.
    let error = refusal(horizon(TOKEN).args(["worker", "--listen", "192.0.2.1:0"]));
    assert!(error.contains("give --tls-cert and --tls-key"), "{error}");
}

#[test]
fn addresses_are_checked_before_any_call() {
    let refused = [
        ("http://worker.invalid:7407", "would travel in clear"),
        ("http://127.0.0.1.invalid:7407", "would travel in clear"),
        ("http://localhost@worker.invalid", "would travel in clear"),
        ("https://worker.invalid:7407", "--tls-ca"),
        ("worker.invalid:7407", "write https://host:port"),
        ("", "write https://host:port"),
    ];
    for (address, cause) in refused {
        let error = Cluster::new([address], credentials()).unwrap_err();
        assert!(error.to_string().contains(cause), "{address}: {error}");
    }
    let accepted = ["http://localhost:1", "http://127.0.0.2:1", "http://[::1]:1"];
    let cluster = Cluster::new(accepted, credentials()).unwrap();
    assert!(!format!("{cluster:?}").contains(TOKEN));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_needs_the_secret_and_the_version() {
    let worker = Worker::start(TOKEN, &[]);
    let call = async |headers: Vec<(&'static str, &'static str)>| {
        let channel = Endpoint::from_shared(worker.url.clone()).unwrap();
        let channel = channel
            .connect_lazy()
            .map_request(move |mut call: Request<_>| {
                for (name, value) in &headers {
                    call.headers_mut().insert(*name, value.parse().unwrap());
                }
                call
            });
        let mut client = create_worker_client(BoxCloneSyncChannel::new(channel));
        let reply = client.get_worker_info(GetWorkerInfoRequest {}).await;
        reply.err().map(|error| error.to_string())
    };
    let (token, version) = ("x-horizon-token", "x-horizon-version");
    let ours = (version, env!("CARGO_PKG_VERSION"));
    assert_eq!(call(vec![(token, TOKEN), ours]).await, None);
    for headers in [vec![], vec![ours], vec![(token, &TOKEN[..5]), ours]] {
        let error = call(headers).await.unwrap();
        assert!(error.contains("the shared secret is wrong"), "{error}");
    }
    let error = call(vec![(token, TOKEN), (version, "0.0.1")])
        .await
        .unwrap();
    assert!(error.contains(ours.1) && error.contains("0.0.1"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_with_another_secret_is_named() {
    let other = "another-secret";
    let workers = [Worker::start(TOKEN, &[]), Worker::start(other, &[])];
    let ticks = Ticks::write(100).await;
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let error = answer(&ticks.register(ctx).await, MARKOUT)
        .await
        .unwrap_err();
    let error = format!("{error} {error:?}");
    assert!(error.contains(&workers[1].url), "{error}");
    assert!(error.contains("the shared secret is wrong"), "{error}");
    assert!(!error.contains(TOKEN) && !error.contains(other), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_from_another_authority_is_refused() {
    let workers = [Certificates::issue().worker()];
    let ticks = Ticks::write(100).await;
    let ctx = coordinator(&cluster(&workers, Certificates::issue().credentials())).await;
    let error = answer(&ticks.register(ctx).await, MARKOUT).await;
    let error = error.unwrap_err().to_string();
    let named = error.contains(&workers[0].url) && error.contains("certificate");
    assert!(named, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shell_runs_on_workers_over_tls() {
    let certificates = Certificates::issue();
    let workers = [certificates.worker(), certificates.worker()];
    let ticks = Ticks::write(100).await;
    let run = |options: &[&str], sql: &str| {
        let mut shell = horizon(TOKEN);
        shell.current_dir(ticks.folder()).args(options);
        shell.args([
            "--format=csv",
            "-t",
            "trades=trades/",
            "-t",
            "quotes=quotes/",
        ]);
        let output = shell.args(["-c", sql]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let urls = format!("--workers={},{}", workers[0].url, workers[1].url);
    let options = [
        &urls,
        "--tls-ca",
        &certificates.path("ca"),
        "-c",
        SMALL_TASKS,
    ];
    assert_eq!(run(&options, MARKOUT), run(&[], MARKOUT));
    let plan = run(&options, &format!("EXPLAIN ANALYZE {MARKOUT}"));
    for word in ["Stage 1", "HorizonSieveExec", "bytes_transferred"] {
        assert!(plan.contains(word), "{plan}");
    }
    assert!(!plan.contains(TOKEN));
}
