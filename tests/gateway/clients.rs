//! The clients that a bot really uses, set up as a bot's are: by the environment alone.

use std::process::Command;

use super::fixture::Fixture;
use super::stand_in::Seen;

impl Fixture {
    /// Sends each request, `METHOD URL [HOST]`, with curl, urllib and httpx, following redirects.
    ///
    /// The allowed must end in 200. The denied must end in 403, with nothing but a redirecting
    /// page having been reached. Returns what the server saw of the allowed.
    #[track_caller]
    pub fn check(&self, allowed: &[&str], denied: &[&str]) -> Vec<Seen> {
        let mut seen = Vec::new();
        for client in ["curl", "urllib", "httpx"] {
            let statuses = self.send(client, &[denied, allowed].concat());
            let expected =
                denied.iter().map(|it| (it, "403")).chain(allowed.iter().map(|it| (it, "200")));
            assert_eq!(statuses.lines().count(), allowed.len() + denied.len());
            for ((request, expected), status) in expected.zip(statuses.lines()) {
                assert_eq!(status, expected, "{client}: {request}");
            }
            let mut arrived = self.server.take();
            arrived.retain(|request| request.head.uri.path() != "/redirect");
            assert_eq!(arrived.len(), allowed.len(), "{client}");
            seen.extend(arrived);
        }
        seen
    }

    fn send(&self, client: &str, requests: &[&str]) -> String {
        if client == "curl" {
            return requests.iter().map(|request| self.curl(request) + "\n").collect();
        }
        let python =
            std::env::var_os("SWARM_PYTHON").expect("SWARM_PYTHON names a Python with httpx");
        self.output(
            Command::new(python).args(["-c", include_str!("clients.py"), client]).args(requests),
        )
    }

    fn curl(&self, request: &str) -> String {
        let words: Vec<_> = request.split(' ').collect();
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "-sL",
            "--path-as-is",
            "-m60",
            "-o/dev/null",
            "-w%{http_connect} %{http_code}",
        ]);
        curl.args(["-X", words[0], words[1]])
            .args(words.get(2).map(|host| format!("-HHost:{host}")));
        let output = self.output(&mut curl);
        let (tunnel, reply) = output.split_once(' ').unwrap();
        if matches!(tunnel, "000" | "200") { reply } else { tunnel }.into()
    }

    fn output(&self, command: &mut Command) -> String {
        let proxy = format!("http://{}", self.address_of("ada"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(["http_proxy", "https_proxy"].map(|name| (name, &proxy)));
        command
            .envs(["SSL_CERT_FILE", "CURL_CA_BUNDLE"].map(|name| (name, self.path("trusted.pem"))));
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap()
    }
}
